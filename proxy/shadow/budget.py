"""A limit on how much is done a minute."""

import time
from collections.abc import Callable

UNLIMITED = 1e12


class Budget:
    """A token bucket that holds one minute's allowance, unless it is told how much."""

    def __init__(
        self, per_minute: float, clock: Callable[[], float] = time.monotonic, most: float | None = None
    ) -> None:
        self._per_minute = per_minute
        self._most = self._left = most or per_minute
        self._clock = clock
        self._at = clock()

    def has_room(self) -> bool:
        now = self._clock()
        self._left = min(self._left + (now - self._at) * self._per_minute / 60, self._most)
        self._at = now
        return self._left >= 1

    def charge(self, amount: float) -> None:
        """It may run into debt. Otherwise long prompts would never fit, and their faults go unseen."""
        self._left -= amount

    def spend(self) -> bool:
        if room := self.has_room():
            self.charge(1)
        return room
