"""A Shiryaev-Roberts detector that runs on the clock, and the test that clears it again.

Each observation comes as e-values, one for each of a few bets: numbers whose mean is at most 1 while the
primary is within tolerance. The statistic is R = (R + seconds since the last observation) * e. Then R less
the time that has passed is a supermartingale, so reaching A takes A seconds on average, at any traffic rate.
"""

import math
from typing import Self

import numpy as np
from msgspec import Struct

from backends.sampler import Floats

YEAR_SECONDS = 365.25 * 24 * 3600
# A quiet spell is credited with no more, so that one odd answer after it cannot raise an alarm.
LONGEST_STEP_SECONDS = 60.0
# This close to its threshold, a detector keeps a verdict from being `ok`.
BUILDING_NATS = 7.0
QUIET_NATS = 3.0
# An alarm that has had no reading for this long says nothing about the present.
STALE_SECONDS = 1800
CLEARING_NATS = 8.0
CLEARING_STEP_NATS = 0.5
# The chance that a run with an end raises a false alarm, and the exchange by which half of it is spent.
ONE_OFF_ERROR, ONE_OFF_MIDDLE = 0.01, 50


def threshold(share: float) -> float:
    """In nats, for a detector that may use this share of one false alarm a year."""
    return math.log(YEAR_SECONDS / share)


def one_off_credit(earlier: int) -> float:
    """The seconds that an exchange stands for in such a run. However long it is, they sum to its error."""
    count = ONE_OFF_MIDDLE + earlier
    return YEAR_SECONDS * ONE_OFF_ERROR * ONE_OFF_MIDDLE / (count * (count + 1))


class Alarm(Struct, eq=False):
    log_r: Floats
    winnings: Floats
    winning_since: Floats
    best: int = 0
    fall: float = 0.0
    nats: float = -math.inf
    ringing: bool = False
    building: bool = False
    last_at: float = -math.inf
    peak_at: float = -math.inf
    """When the evidence for a fault was last at its height."""

    @classmethod
    def on(cls, bets: int) -> Self:
        return cls(np.full(bets, -np.inf), np.zeros(bets), np.zeros(bets))

    @property
    def onset(self) -> float:
        """When the best bet began to win."""
        return float(self.winning_since[self.best])

    @property
    def quiet(self) -> bool:
        return not self.ringing and self.winnings.max() < QUIET_NATS

    @property
    def cleared(self) -> bool:
        """The bet that suited the fault has lost for a while, which it hardly does while the fault lasts."""
        return self.ringing and self.fall >= CLEARING_NATS

    def observe(self, log_e: Floats, at: float, limit: float, weight: float = 1.0, credit: float = 0) -> None:
        """`weight` damps an observation that repeats earlier ones. It counts in full towards clearing."""
        step = credit or min(max(at - self.last_at, 1e-9), LONGEST_STEP_SECONDS)
        if self.ringing and at > self.last_at + STALE_SECONDS and log_e[self.best] < 0:
            self.fall = CLEARING_NATS
        self.last_at = max(at, self.last_at)
        won = log_e if weight == 1 else weight * log_e
        self.log_r = np.logaddexp(self.log_r, math.log(step)) + won
        self.winning_since[self.winnings <= 0] = at
        self.winnings = np.maximum(self.winnings + won, 0)
        if self.ringing:
            self.fall = max(self.fall + min(-log_e[self.best], CLEARING_STEP_NATS), 0.0)
        if not self.fall:
            self.best, self.peak_at = int(self.winnings.argmax()), self.last_at
        self.nats = float(np.logaddexp.reduce(self.log_r)) - math.log(len(log_e))
        self.ringing |= self.nats >= limit
        self.building = self.nats >= limit - BUILDING_NATS
