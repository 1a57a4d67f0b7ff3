"""A record of how a known-good pair behaves, and the tolerances that follow from it."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta, Struct

from proxy.evidence import PASSED, Cause, Check, Evidence, Readings
from proxy.verdict.rules import FORWARD, MEANS, PROMPT, RULES

ANY_NAME = "*"
"""The model of a baseline from `check`, where clients may call the primary's one model what they like."""
# With fewer readings of a check, a baseline leaves its tolerance alone.
ENOUGH_TO_TIGHTEN = 30
HEADROOM = 3
ACCEPTED_HEADROOM = 1.5
# Below these, rounding and the mix of the traffic decide.
_FLOORS = {
    Check.GAP: 0.003,
    Check.LOGPROBS: 0.002,
    Check.NOISE: 0.0008,
    Check.SAMPLER: 0.04,
    Check.COSINE: 0.0005,
}
_RATE_FLOOR = 0.02
_SIGNED = (Check.NOISE, Check.SAMPLER)

# Not `sampling`: the way to accept that is to say what is intended, under `defaults`.
Acceptable = Literal[
    "template", "tokenizer", "truncation", "adapter", "model", "stop", "decoding", "structure", "unexplained"
]


class Level(Struct, frozen=True):
    count: Annotated[int, Meta(ge=1, le=10**9)]
    mean: Annotated[float, Meta(ge=-1e6, le=1e6)]
    error: Annotated[float, Meta(ge=0, le=1e6)]
    """The mean's standard error."""


class Baseline(Struct, frozen=True, kw_only=True):
    model: str
    primary: str
    """An engine and its version."""
    reference: str
    """The same, and its model."""
    saved_at: str
    levels: dict[Check, Level]
    accepted: tuple[Cause, ...] = ()
    template_signatures: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        return self.model, self.primary, self.reference


@dataclass(frozen=True)
class Tolerances:
    limits: Mapping[Check, float] = field(default_factory=lambda: {c: RULES[c].tolerance for c in Check})
    baseline: Baseline | None = None

    @property
    def accepted(self) -> tuple[Cause, ...]:
        return self.baseline.accepted if self.baseline else ()

    def readings(self, evidence: Evidence) -> Readings:
        """The readings that count. An exchange with the wrong prompt is charged with that alone."""
        readings = dict(evidence.readings)
        for check, reading in readings.items() if self.baseline else ():
            known = self.baseline and set(reading.signatures).issubset(self.baseline.template_signatures)
            if (self.limits[check] >= 1 and check not in MEANS) or (reading.signatures and known):
                readings[check] = PASSED
        if any(reading.value for check, reading in readings.items() if check in PROMPT):
            return {check: reading for check, reading in readings.items() if check in PROMPT}
        return readings


def measure(evidence: Sequence[Evidence]) -> dict[Check, Level]:
    levels = {}
    for check in Check:
        values = [each.readings[check].value for each in evidence if check in each.readings]
        if len(values) > 1:
            error = statistics.stdev(values) / math.sqrt(len(values))
            levels[check] = Level(len(values), statistics.fmean(values), error)
    return levels


def tolerances_of(baseline: Baseline) -> Tolerances:
    """Only an accepted cause loosens the defaults, so a faulty first day cannot become the norm."""
    limits = dict(Tolerances().limits)
    accepted = _checks_of(baseline.accepted)
    for check, level in baseline.levels.items():
        floor, size = (
            _FLOORS.get(check, _RATE_FLOOR),
            abs(level.mean) if check is Check.SAMPLER else level.mean,
        )
        if check is Check.TEMPLATE:
            continue  # It is accepted by signature.
        if check is Check.MISSED_END or (check in accepted and check in PROMPT):  # All or nothing.
            limits[check] = 1 if check in accepted and level.mean > 0 else limits[check]
        elif check in accepted:
            limits[check] = max(limits[check], ACCEPTED_HEADROOM * size + 2 * level.error)
        elif level.count >= ENOUGH_TO_TIGHTEN:
            if check in _SIGNED:  # Healthy, these are all sampling error, which is no reason to be lenient.
                size = max(size - 2 * level.error, 0)
            elif check not in MEANS:
                size += 1 / level.count
            limits[check] = min(limits[check], max(HEADROOM * size, floor))
    return Tolerances(limits, baseline)


def _checks_of(causes: Collection[Cause]) -> set[Check]:
    checks = {check for check, rule in RULES.items() if rule.cause in causes}
    if not {"adapter", "model", "unexplained"}.isdisjoint(causes):
        checks |= FORWARD | RULES[Check.GAP].masks
    return checks | ({Check.PROMPT_LENGTH} if checks & PROMPT else set())
