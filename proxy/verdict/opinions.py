"""With two references, which of the three engines is the odd one out?"""

from collections.abc import Mapping

from msgspec.structs import replace

from proxy.evidence import Check
from proxy.verdict.assurance import MEASURES
from proxy.verdict.rules import MEANS
from proxy.verdict.verdict import Verdict


def with_second_opinion(own: Verdict, others: Mapping[str, Verdict]) -> Verdict:
    """`others` are on the same model, by their references' names. The verdict itself stays as it is."""
    if not _measured_drift(own):
        return own
    agreeing = [name for name, other in others.items() if _measured_drift(other)]
    clearing = [name for name, other in others.items() if _clears(other, own)]
    if bool(agreeing) == bool(clearing):
        return own
    if agreeing:
        note = f"{agreeing[0]} finds a drift too, so the primary is the odd one out."
        return replace(own, odd_one_out="primary", notes=[note, *own.notes])
    note = f"{clearing[0]} finds the primary within tolerance, so this reference is the odd one out."
    return replace(own, odd_one_out="reference", notes=[note, *own.notes])


def _clears(other: Verdict, own: Verdict) -> bool:
    """Only one that has measured the same thing, and as strictly. Bounds on sampled text are too wide."""
    wanted = {MEASURES[check][0] for check in _measured_drift(own) - {Check.SAMPLER, Check.NOISE}}
    as_strict = not other.accepted and other.calibrated >= own.calibrated
    return bool(wanted) and wanted <= other.ruled_out.keys() and as_strict


def _measured_drift(verdict: Verdict) -> set[Check]:
    """The other checks do not rest on a reference's numbers."""
    return {check for drift in verdict.drifts for check in drift.checks if check in MEANS}
