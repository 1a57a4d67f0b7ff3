"""With two references, which of the three engines is the odd one out?"""

from collections.abc import Mapping

from msgspec.structs import replace

from proxy.evidence import Check
from proxy.verdict.assurance import MEASURES
from proxy.verdict.rules import MEANS
from proxy.verdict.verdict import Verdict


def with_second_opinion(own: Verdict, others: Mapping[str, Verdict]) -> Verdict:
    """`others` are on the same model, by their references' names. The verdict itself stays as it is."""
    if not (doubted := _measured_drift(own)):
        return own
    wanted = {MEASURES[Check.SAMPLER if check is Check.NOISE else check][0] for check in doubted}
    agreeing = [name for name, other in others.items() if _measured_drift(other)]
    # One that could not measure the same thing has no opinion.
    clearing = [name for name, other in others.items() if wanted <= other.ruled_out.keys()]
    if bool(agreeing) == bool(clearing):
        return own
    if agreeing:
        note = f"{agreeing[0]} finds a drift too, so the primary is the odd one out."
        return replace(own, odd_one_out="primary", notes=[note, *own.notes])
    note = f"{clearing[0]} finds the primary within tolerance, so this reference is the odd one out."
    return replace(own, odd_one_out="reference", notes=[note, *own.notes])


def _measured_drift(verdict: Verdict) -> set[Check]:
    """The other checks do not rest on a reference's numbers."""
    return {check for drift in verdict.drifts for check in drift.checks if check in MEANS}
