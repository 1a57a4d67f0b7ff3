"""A Shiryaev-Roberts detector that runs on the clock, and the test that clears it again.

Each observation comes as e-values, one for each of a few bets: numbers whose mean is at most 1 while the
primary is within tolerance. The statistic is R = (R + seconds since the last observation) * e. Then R less
the time that has passed is a supermartingale, so reaching A takes A seconds on average, at any traffic rate.
"""

import math

import numpy as np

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


class Alarm:
    def __init__(self, bets: int) -> None:
        self.nats = -math.inf
        self.ringing = False
        self.building = False
        self.last_at = -math.inf
        self.peak_at = -math.inf
        """When the evidence for a fault was last at its height."""
        self._log_r = np.full(bets, -np.inf)
        self._winnings = np.zeros(bets)
        self._winning_since = np.zeros(bets)
        self._best = 0
        self._fall = 0.0

    @property
    def onset(self) -> float:
        """When the best bet began to win."""
        return float(self._winning_since[self._best])

    @property
    def quiet(self) -> bool:
        return not self.ringing and self._winnings.max() < QUIET_NATS

    @property
    def cleared(self) -> bool:
        """The bet that suited the fault has lost for a while, which it hardly does while the fault lasts."""
        return self.ringing and self._fall >= CLEARING_NATS

    def observe(self, log_e: Floats, at: float, limit: float, weight: float = 1.0, credit: float = 0) -> None:
        """`weight` damps an observation that repeats earlier ones. It counts in full towards clearing."""
        step = credit or min(max(at - self.last_at, 1e-9), LONGEST_STEP_SECONDS)
        if self.ringing and at > self.last_at + STALE_SECONDS and log_e[self._best] < 0:
            self._fall = CLEARING_NATS
        self.last_at = max(at, self.last_at)
        self._log_r = np.logaddexp(self._log_r, math.log(step)) + weight * log_e
        self._winning_since[self._winnings <= 0] = at
        self._winnings = np.maximum(self._winnings + weight * log_e, 0)
        if self.ringing:
            self._fall = max(self._fall + min(-log_e[self._best], CLEARING_STEP_NATS), 0.0)
        if not self._fall:
            self._best, self.peak_at = int(self._winnings.argmax()), self.last_at
        self.nats = float(np.logaddexp.reduce(self._log_r)) - math.log(len(log_e))
        self.ringing |= self.nats >= limit
        self.building = self.nats >= limit - BUILDING_NATS
