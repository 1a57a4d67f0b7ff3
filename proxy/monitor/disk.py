"""The monitor's way to the store: on a thread of its own, so that a slow or failing disk holds up nothing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import structlog

from proxy.store.database import FAILURES, open_figures, refusal

T = TypeVar("T")

PATIENCE_SECONDS = 5


class Unavailable(Exception):
    """The store cannot be used now. The message says why."""


class Disk:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")
        self._connection: Connection | None = None
        self._last_logged = ""

    async def use(self, work: Callable[[Connection], T], seconds: float | None = PATIENCE_SECONDS) -> T:
        """In one transaction."""
        return await self.call(lambda: self._transact(work), seconds)

    async def call(self, work: Callable[[], T], seconds: float | None = PATIENCE_SECONDS) -> T:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._thread.submit(work)), seconds)
        except FAILURES as error:
            late = isinstance(error, TimeoutError)
            cause = "the disk does not answer" if late else str(refusal(self.data_dir, error))
            if cause != self._last_logged:
                self._last_logged = cause
                structlog.get_logger().warning("cannot use the store", cause=cause)
            raise Unavailable(cause) from error

    def _transact(self, work: Callable[[Connection], T]) -> T:
        self._connection = self._connection or open_figures(self.data_dir)
        with self._connection as store:
            return work(store)
