"""A limit on how much is done a minute."""

import time
from collections.abc import Callable

from proxy.queue.interface import Pool

UNLIMITED = 1e12


class Budget:
    """A token bucket that holds one minute's allowance, unless it is told how much."""

    def __init__(
        self,
        per_minute: float,
        clock: Callable[[], float] = time.monotonic,
        most: float | None = None,
        pool: Pool | None = None,
    ) -> None:
        self._per_minute = per_minute
        self._most = self._left = most or per_minute
        self._clock = clock
        self._at = clock()
        self._pool = pool if 0 < per_minute < UNLIMITED else None
        self._untold = 0.0

    async def share(self) -> None:
        """Tell the other workers what was spent here, and learn what they have left."""
        if self._pool:
            told, self._untold = self._untold, 0
            if (left := await self._pool(self._per_minute, told)) is None:
                self._untold += told
            else:
                self._left, self._at = left - self._untold, self._clock()

    def has_room(self) -> bool:
        now = self._clock()
        self._left = min(self._left + (now - self._at) * self._per_minute / 60, self._most)
        self._at = now
        return self._left >= 1

    def charge(self, amount: float) -> None:
        """It may run into debt. Otherwise long prompts would never fit, and their faults go unseen."""
        self._left -= amount
        self._untold += amount

    def spend(self) -> bool:
        if room := self.has_room():
            self.charge(1)
        return room
