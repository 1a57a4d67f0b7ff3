"""A limit on how often something is done."""

import time


class Budget:
    """A token bucket that holds one minute's allowance."""

    def __init__(self, per_minute: float) -> None:
        self._per_minute = self._left = per_minute
        self._at = time.monotonic()

    def spend(self) -> bool:
        now = time.monotonic()
        self._left = min(self._left + (now - self._at) * self._per_minute / 60, self._per_minute)
        self._at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True
