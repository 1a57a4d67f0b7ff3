"""What a few answers to one request show. Too few for the detectors, so only plain faults are named."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from proxy.evidence import GRADED, Check, Evidence
from proxy.verdict.baseline import Tolerances
from proxy.verdict.exact import explain_check
from proxy.verdict.explanation import Explanation, Record
from proxy.verdict.forward import explain_draws
from proxy.verdict.rules import FORWARD, PROMPT, RULES
from proxy.verdict.watch import bets_on

# bfloat16 spaces large logits 0.125 apart, and its errors add up to about three such steps.
NEAR_TIE_NATS = 0.4
FAULT_TOLERANCES = 2.5
SURE_NATS = 9.0
# Gone past an end that was about 99% certain.
PAST_THE_END_NATS = 4.5


@dataclass
class Assessment:
    faults: list[Explanation] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What is odd, but within the reach of a healthy primary."""


def assess(evidence: Sequence[Evidence], widest_gap: float) -> Assessment:
    """`widest_gap` is that of the worst token in a greedy answer."""
    tolerances, assessment = Tolerances(), Assessment()
    distinct = {(each.identity, Check.LOGPROBS in each.readings): each for each in evidence}.values()
    # Another split of the same text is scored as it is, and hides nothing that comes after it.
    records = [
        Record(each, each.readings if Check.TOKENIZER in each.failed else tolerances.readings(each), True)
        for each in distinct
    ]
    ringing = _forward_faults(records, widest_gap, assessment.doubts)
    masked = set(RULES[Check.GAP].masks if ringing else ())
    for check, rule in RULES.items():
        failed = [r.readings[check] for r in records if check in r.readings and r.readings[check].value > 0]
        if check is Check.GAP and ringing:
            with_logprobs = [record for record in records if Check.LOGPROBS in record.readings]
            assessment.faults.append(explain_draws(with_logprobs or records, ringing, tolerances))
        if not failed or check in FORWARD | masked | {Check.PARAMETERS}:
            continue
        sure = rule.tolerance <= 0.01 or (
            check is not Check.TOOL_CALL and any(each.confirmed for each in failed)
        )
        if check in GRADED:
            sure = max(reading.value for reading in failed) >= PAST_THE_END_NATS
        if sure:
            assessment.faults.append(explain_check(check, records))
            masked |= set() if check in PROMPT else rule.masks
        elif check not in GRADED:
            assessment.doubts.append(f"it {rule.claim}, as a healthy model also does at times")
    # One answer seldom contradicts what an engine says of itself.
    if not assessment.faults and any(row.differs for each in evidence for row in each.parameters):
        assessment.faults.append(explain_check(Check.PARAMETERS, records))
    first_of_each = {fault.cause: fault for fault in reversed(assessment.faults)}
    assessment.faults = [fault for fault in assessment.faults if first_of_each[fault.cause] is fault]
    return assessment


def _forward_faults(records: Sequence[Record], widest_gap: float, doubts: list[str]) -> set[Check]:
    ringing = set()
    for check in (Check.LOGPROBS, Check.GAP):
        values = [record.readings[check].value for record in records if check in record.readings]
        if not values or (check is Check.GAP and widest_gap <= NEAR_TIE_NATS):
            continue
        if (mean := fmean(values)) >= FAULT_TOLERANCES * RULES[check].tolerance:
            ringing.add(check)
        elif mean > RULES[check].tolerance or check is Check.GAP:
            doubts.append(f"it {RULES[check].claim}, by more than rounding usually gives")
    sampled = [record for record in records if Check.SAMPLER in record.readings]
    return ringing | {Check.SAMPLER} if sampled and _is_another_sampler(sampled) else ringing


def _is_another_sampler(records: Sequence[Record]) -> bool:
    won = np.sum(
        [bets_on(Check.SAMPLER, r.readings[Check.SAMPLER], r.evidence, Tolerances()) for r in records], 0
    )
    draws = [record.evidence.draws for record in records if record.evidence.draws]
    chance = 5 * math.sqrt(sum(each.excess_variance for each in draws))
    far_off = (
        abs(sum(each.excess for each in draws))
        > chance + 0.5 * sum(each.tokens for each in draws) + SURE_NATS
    )
    return far_off or bool(np.logaddexp.reduce(won) - math.log(len(won)) >= SURE_NATS)
