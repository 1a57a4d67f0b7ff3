"""Tokens that do not fit, though the model may have written the right ones: the way out has changed them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from proxy.evidence import Check
from proxy.verdict.baseline import Tolerances
from proxy.verdict.explanation import Explanation, Record
from proxy.verdict.oddity import odd_readings

# Faulty weights move tokens by a little, anywhere. Few of the answers that they spoil look like this.
FEWEST_CALLS, SHARE_IN_CALLS = 3, 0.8
_MISFITS = (Check.GAP, Check.SAMPLER, Check.CORRUPTION)


def as_rewritten(
    explanation: Explanation,
    checks: Collection[Check],
    records: Sequence[Record],
    dimensions: Collection[str],
    tolerances: Tolerances,
) -> Explanation:
    """`checks` are those that ring, and `dimensions` those in which the drift is confined."""
    if explanation.cause == "sampling":
        return explanation
    rivals_remain = explanation.cause == "adapter" or "template" in explanation.rivals
    if not rivals_remain and Check.LOGPROBS not in checks and _lies_in_calls(records, tolerances):
        claim = "changes the arguments of tool calls: they have values that the model would not write"
        return replace(explanation, cause="structure", claim=claim, confirmed=False, rivals=(), advice="")
    if "delivery" in dimensions and Check.CORRUPTION not in checks:
        # Engines generate alike for streams and whole answers. Only the way to text differs.
        claim = "changes the text on its way out: it does not fit the reference"
        return replace(explanation, cause="decoding", claim=claim, confirmed=False, rivals=())
    return explanation


def _lies_in_calls(records: Sequence[Record], tolerances: Tolerances) -> bool:
    in_calls: list[float] = []
    elsewhere: list[float] = []
    for evidence in (record.evidence for record in records):
        odd = odd_readings(evidence.readings, tolerances)
        if misfit := max((odd[check].value for check in _MISFITS if check in odd), default=0):
            (in_calls if evidence.draws and evidence.draws.altered_call else elsewhere).append(misfit)
    return len(in_calls) >= FEWEST_CALLS and sum(in_calls) >= SHARE_IN_CALLS * sum(in_calls + elsewhere)
