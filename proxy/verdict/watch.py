"""One pair's detectors: an alarm for each check, on all its traffic and on each part of it."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct, field

from backends.sampler import Floats
from proxy.evidence import Check, Evidence, Reading, Readings
from proxy.verdict import bets
from proxy.verdict.alarm import STALE_SECONDS, Alarm, one_off_credit, threshold
from proxy.verdict.baseline import Tolerances
from proxy.verdict.rules import FORWARD, MEANS, RULES

MAX_REPLICAS = 256
# A replica is gone once it has missed this many of its turns, and this many exchanges.
GONE_AFTER_TURNS, GONE_AFTER_EXCHANGES = 15, 50
REMEMBERED = 4096
BANDS = {512: "under 512 tokens", 4096: "512 to 4,095 tokens", 32768: "4,096 to 32,767 tokens"}
LONGEST_BAND = "32,768 tokens or more"
# How much less each further exchange counts that is from one chat, or drawn with one seed.
CHAT_DECAY, CHAT_FLOOR = 0.8, 0.25
SEED_DECAY = 0.93
# Corrupt answers are a fault of their own while they are rare. Two close together may be a broken model.
CORRUPT_MEMORY, CORRUPT_OFTEN = 0.85, 0.2
_APART = 1 << 62
_BY_HYPOTHESES = (Check.SAMPLER, Check.NOISE)


class Part(NamedTuple):
    dimension: Literal["all", "replica", "prompt_length", "delivery", "condition"]
    value: str = ""


ALL = Part("all")


class _Presence(NamedTuple):
    """When a part was seen, in exchanges."""

    first: int
    last: int
    times: int

    def is_over(self, now: int) -> bool:
        usual = (self.last - self.first + 1) / self.times
        return now - self.last > max(GONE_AFTER_TURNS * usual, GONE_AFTER_EXCHANGES)


def parts_of(evidence: Evidence) -> tuple[Part, ...]:
    band = next((name for limit, name in BANDS.items() if evidence.prompt_tokens < limit), LONGEST_BAND)
    delivery = "streamed" if evidence.streamed else "whole"
    parts = ALL, Part("replica", evidence.replica), Part("prompt_length", band), Part("delivery", delivery)
    return (*parts, Part("condition", evidence.condition)) if evidence.condition else parts


def is_within(evidence: Evidence, where: Mapping[str, Collection[str]]) -> bool:
    """`where` lists the parts of some dimensions."""
    return not where or all(
        part.value in where.get(part.dimension, [part.value]) for part in parts_of(evidence)
    )


def share_of_budget(part: Part, parts: int, pairs: int) -> float:
    """Of the one false alarm a year. The whole traffic has half of a check's, and its parts the rest."""
    return 1 / (pairs * len(Check) * 2 * (1 if part == ALL else parts - 1))


class Watch(Struct, kw_only=True):
    one_off: bool = False
    """The run has an end: its errors are bounded by run and not by time, and nothing clears."""
    alarms: dict[Check, dict[Part, Alarm]] = field(default_factory=lambda: {check: {} for check in Check})
    parts: dict[Part, _Presence] = {}
    observed: int = 0
    latest: float = -math.inf
    corrupt_share: float = 0.0
    healthy_since: float = 0.0
    """When the last fault that has cleared was last seen."""
    seen: dict[int, int] = {}
    """How often each identity and source has come, the most recent last."""

    def each(self) -> Iterator[tuple[Check, Part, Alarm]]:
        return ((check, *item) for check, alarms in self.alarms.items() for item in alarms.items())

    def suspects(self, check: Check) -> bool:
        return any(alarm.ringing or alarm.building for alarm in self._current(check, self.alarms[check]))

    def forget(self, checks: Iterable[Check]) -> None:
        for check in checks:
            self.alarms[check].clear()
        self.seen.clear()

    def observe(self, evidence: Evidence, readings: Readings, tolerances: Tolerances, pairs: int) -> Readings:
        """Returns the readings that nothing masked."""
        parts = self._admit(parts_of(evidence))
        untried = bool(evidence.draws and not evidence.draws.greedy and not evidence.draws.fits)
        # One that places no bet on the sampler must not use up the weight of those that do.
        weight, self.latest = self._weight(evidence, untried), max(self.latest, evidence.at)
        masked = set(FORWARD - {Check.LOGPROBS} if self._is_rare_corruption(readings) else ())
        for check, rule in RULES.items():
            if rule.masks and self.alarms[check]:
                passed = check in readings and check not in FORWARD and not readings[check].value
                masked |= rule.masks if not passed and self._masks(check, parts) else set()
        readings = {check: reading for check, reading in readings.items() if check not in masked}
        for check, reading in readings.items():
            if check in _BY_HYPOTHESES and untried:
                continue
            # An alarm that has seen nothing but passes is as good as none.
            if reading.value or check in MEANS or self.alarms[check]:
                is_fact = RULES[check].certain or reading.confirmed
                log_e = bets_on(check, reading, evidence, tolerances)
                for part in parts:
                    limit = threshold(share_of_budget(part, len(self.parts), pairs))
                    if self.one_off and RULES[check].decisive and reading.value and reading.confirmed:
                        limit = -math.inf
                    self._enter(check, part, log_e, evidence.at, limit, 1 if is_fact else weight)
        self.observed += 1
        return readings

    def _is_rare_corruption(self, readings: Readings) -> bool:
        if (reading := readings.get(Check.CORRUPTION)) is None:
            return False
        self.corrupt_share += (1 - CORRUPT_MEMORY) * (reading.value - self.corrupt_share)
        return bool(reading.value) and self.corrupt_share < CORRUPT_OFTEN

    def _masks(self, check: Check, parts: Iterable[Part]) -> bool:
        return any(
            each.ringing or (each.building and check not in FORWARD) for each in self._current(check, parts)
        )

    def _current(self, check: Check, parts: Iterable[Part]) -> Iterator[Alarm]:
        alarms = filter(None, map(self.alarms[check].get, parts))
        return (each for each in alarms if self.one_off or self.latest - each.last_at < STALE_SECONDS)

    def _enter(self, check: Check, part: Part, log_e: Floats, at: float, limit: float, weight: float) -> None:
        alarms = self.alarms[check]
        alarm = alarms.get(part) or alarms.setdefault(part, Alarm.on(len(log_e)))
        rang = any(each.ringing for each in alarms.values())
        alarm.observe(log_e, at, limit, weight, self.one_off and one_off_credit(self.observed))
        if alarm.ringing and not rang:
            for masked in RULES[check].masks:
                self.alarms[masked].clear()
        if alarm.cleared and not self.one_off:
            del alarms[part]
            self.healthy_since = max(self.healthy_since, alarm.peak_at)
            self._after_clearing(check, part)

    def _after_clearing(self, check: Check, part: Part) -> None:
        """Drop what the fault left behind in detectors that it did not set off."""
        for other, where, alarm in list(self.each()):
            related = other == check or {other, check} <= FORWARD
            if related and alarm.building and not alarm.ringing and part in (ALL, where):
                del self.alarms[other][where]
        self.seen.clear()

    def _admit(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        now = self.observed
        for part in parts:
            first, _, times = self.parts.pop(part, (now, now, 0))
            self.parts[part] = _Presence(first, now, times + 1)
        replicas = [part for part in self.parts if part.dimension == "replica"]
        if len(replicas) > MAX_REPLICAS or (len(replicas) > 1 and not now % len(replicas)):
            ringing = {part for _, part, alarm in self.each() if alarm.ringing}
            # Replacing a replica is a usual way to mend it, and the new one has another address.
            leaving = [part for part in replicas if part in ringing and self.parts[part].is_over(now)]
            if len(replicas) - len(leaving) > MAX_REPLICAS:
                leaving.append(min(replicas[:-1], key=lambda part: part in ringing))
            for part in leaving:
                del self.parts[part]
                for alarms in self.alarms.values():
                    alarms.pop(part, None)
        return parts

    def _weight(self, evidence: Evidence, apart: bool) -> float:
        if self._count(evidence.identity ^ apart * _APART):
            return 0  # Counted twice, a lucky draw would win more than it should.
        if evidence.source is None:
            return 1
        earlier = self._count(evidence.source ^ apart * _APART)
        return SEED_DECAY**earlier if evidence.seeded else max(CHAT_DECAY**earlier, CHAT_FLOOR)

    def _count(self, key: int) -> int:
        earlier = self.seen.pop(key, 0)
        self.seen[key] = min(earlier + 1, 1000)
        if len(self.seen) > REMEMBERED:
            del self.seen[next(iter(self.seen))]
        return earlier


def bets_on(check: Check, reading: Reading, evidence: Evidence, tolerances: Tolerances) -> Floats:
    tolerance = tolerances.limits[check]
    if check is Check.SAMPLER and evidence.draws:
        return bets.on_sampler(evidence.draws, tolerance, noisy="model" in tolerances.accepted)
    if check is Check.NOISE and evidence.draws:
        return bets.on_noise(evidence.draws, tolerance, tolerances.limits[Check.SAMPLER])
    if check is Check.MISSED_END:
        return bets.on_ratio(reading.value)
    return (bets.on_mean if check in MEANS else bets.on_rate)(reading.value, tolerance)
