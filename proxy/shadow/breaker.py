"""Leaving a failing reference alone for a while, so that it can recover."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import structlog

from backends.errors import BackendError, Rejected
from proxy.messages import Reason
from proxy.shadow.skip import Skip

FAILURES_TO_OPEN = 10
FIRST_REST_SECONDS = 1.0
LONGEST_REST_SECONDS = 30.0


class Breaker:
    """Opens after failures in a row. After each rest one shadow may try, and its success closes it."""

    def __init__(self, reference: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._log = structlog.get_logger().bind(reference=reference)
        self._clock = clock
        self._failures = 0
        self._rest = 0.0
        self._open_until = -math.inf

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        if self._clock() < self._open_until:
            raise Skip(Reason.CIRCUIT_OPEN)
        trial = bool(self._rest)
        if trial:
            self._open_until = math.inf
        try:
            yield
        except BackendError as error:
            # A refusal is about the one request, and shows that the reference is up.
            self._close() if isinstance(error, Rejected) else self._fail(trial=trial)
            raise
        else:
            self._close()
        finally:
            if trial and self._open_until == math.inf:  # Nothing was asked, so the next one may try.
                self._open_until = -math.inf

    def _fail(self, *, trial: bool) -> None:
        self._failures += 1
        if self._failures == FAILURES_TO_OPEN:
            self._log.warning("circuit opened")
        elif not (trial and self._rest):
            return
        self._rest = min(2 * self._rest or FIRST_REST_SECONDS, LONGEST_REST_SECONDS)
        self._open_until = self._clock() + self._rest

    def _close(self) -> None:
        if self._rest:
            self._log.info("circuit closed")
        self._failures, self._rest, self._open_until = 0, 0.0, -math.inf
