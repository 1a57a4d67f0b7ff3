"""The cause behind embeddings that point elsewhere."""

from collections.abc import Sequence
from statistics import fmean

from proxy.evidence import Check
from proxy.verdict.explanation import Explanation, Record
from proxy.verdict.rules import RULES

SEVERE_DISTANCE = 0.05


def explain_distance(records: Sequence[Record], tolerance: float) -> Explanation:
    rule = RULES[Check.COSINE]
    distances = [each.readings[Check.COSINE].value for each in records if Check.COSINE in each.readings]
    beyond = [each for each in distances if each > tolerance]
    mean = fmean(beyond or [tolerance])
    return Explanation(
        rule.cause,
        f"{rule.claim}, by a cosine distance of {mean:.2g}",
        affected=len(beyond),
        severe=mean >= SEVERE_DISTANCE,
        advice="Check the weights, pooling, prefixes and the length limit. If intended, accept `model`.",
    )
