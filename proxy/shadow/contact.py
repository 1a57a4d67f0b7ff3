"""Keeping in touch with one backend: recognising it, and waiting while it starts."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import structlog

from backends.errors import BackendError, TimedOut, Unreachable
from backends.protocol import Backend

RECOGNISE_SECONDS = 10
RETRY_SECONDS = 0.5
# Models come and go (adapters, a restart with other weights).
REFRESH_SECONDS = 60


class Contact:
    def __init__(
        self,
        name: str,
        find: Callable[[], Awaitable[Backend]],
        *,
        patience: float = 0,
        restarts: bool = False,
        rest: float = RETRY_SECONDS,
    ) -> None:
        """`patience` is how long a start may take, `restarts` whether someone starts the backend again
        when it dies, and `rest` how long a failure is believed before the backend is asked again."""
        self._log = structlog.get_logger().bind(backend=name)
        self._find = find
        self._patience = patience
        self._restarts = restarts
        self._rest = rest
        self._turn = asyncio.Lock()
        self._known: Backend | BackendError | None = None
        self._known_until = -math.inf
        self._waiting_until = time.monotonic() + patience

    async def backend(self) -> Backend:
        async with self._turn:
            if self._known is None or time.monotonic() > self._known_until:
                self._known = await self._look_patiently()
                failed = isinstance(self._known, BackendError)
                self._known_until = time.monotonic() + (self._rest if failed else REFRESH_SECONDS)
        if isinstance(self._known, BackendError):
            raise self._known.with_traceback(None)
        return self._known

    def forget(self) -> None:
        """The backend has stopped answering, or is not the one that it was."""
        if not isinstance(self._known, BackendError):
            self._known_until = -math.inf

    async def _look_patiently(self) -> Backend | BackendError:
        was_up = self._known is not None and not isinstance(self._known, BackendError)
        if was_up:
            self._waiting_until = time.monotonic() + self._patience * self._restarts
        while True:
            try:
                backend = await self._look()
            except BackendError as error:
                if isinstance(error, Unreachable | TimedOut) and time.monotonic() < self._waiting_until:
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                if str(error) != str(self._known):
                    self._log.warning("cannot ask backend", cause=str(error))
                return error
            if not was_up:
                self._log.info(
                    "backend recognised", engine=backend.dialect.name, models=[*backend.models][:8]
                )
            return backend

    async def _look(self) -> Backend:
        try:
            async with asyncio.timeout(RECOGNISE_SECONDS):
                return await self._find()
        except TimeoutError as error:
            raise TimedOut(f"no answer to /v1/models within {RECOGNISE_SECONDS} s") from error


def contact_with(backend: Backend | None) -> Contact:
    """With one that is known already, or with none."""

    async def find() -> Backend:
        if backend is None:
            raise Unreachable("there is none")
        return backend

    return Contact("", find)
