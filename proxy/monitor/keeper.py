"""Keeping the store up to date with the judges and the journal, and the judges with the store."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from functools import partial
from sqlite3 import Connection

from proxy import metrics
from proxy.config.settings import Settings
from proxy.metrics import Tally
from proxy.monitor.disk import Disk, Unavailable
from proxy.monitor.journal import Journal
from proxy.monitor.judges import Judges
from proxy.monitor.setups import Names, Setups
from proxy.store import baselines, findings, history, judges
from proxy.store.claims import Claims
from proxy.store.content import Content

PRUNE_SECONDS = 300
# The page tells of a failure for this long.
TROUBLE_SECONDS = 60


class Keeper:
    def __init__(self, settings: Settings, judged: Judges, tally: Tally) -> None:
        self.disk = Disk(settings.data_dir)
        self.content = Content(settings.data_dir)
        self.setups = Setups(settings)
        self.journal = Journal()
        self.content_from = 0.0
        """Exchanges from before an erase may still be on their way, and must not bring content back."""
        self._settings = settings
        self._claims = Claims(settings.data_dir)
        self.restored = False
        self._judges = judged
        self._tally = tally
        self._saved: dict[Names, tuple[int, bytes]] = {}
        self._turn = asyncio.Lock()
        self._pruned_at = -math.inf
        self._trouble = -math.inf, ""
        tally.count(metrics.STORE_ERRORS, (), 0)

    @property
    def trouble(self) -> str | None:
        at, cause = self._trouble
        return cause if time.monotonic() < at + TROUBLE_SECONDS else None

    async def restore(self) -> dict[Names, history.Change]:
        """Give the judges what they knew, and return the last change of each verdict.

        If the store could not be read at first, a judge that has reached a verdict since then keeps it.
        """
        self._judges.use(await self.disk.use(baselines.read))
        stored = await self.disk.use(
            lambda store: list(judges.read(store, self.setups.pair, time.time())), None
        )
        last, live = {}, self._judges.verdicts()
        decided = {names for names, verdict in live.items() if verdict.verdict != "inconclusive"}
        for names, *_ in stored:
            for change in await self.disk.use(
                partial(history.changes, pair=self.setups.pair(names), limit=1)
            ):
                last[names] = change
        for names, memory, records in stored:
            if names not in decided:
                self._judges.of(names).resume(memory, records)
        self.restored = True
        return {names: change for names, change in last.items() if names not in live}

    async def write(self) -> None:
        """The verdicts go first, so that a disk that is nearly full costs findings before it costs them."""
        async with self._turn:
            journal, self.journal, now = self.journal, Journal(), time.time()
            with self.tolerating():
                await self._save_judges(now)
            with self.tolerating():
                for part in (journal.write_history, journal.write_findings) if journal else ():
                    await self.disk.use(part, None)
                if journal.captured:
                    expires_at = now + 3600 * self._settings.capture_hours
                    room = self._settings.capture_megabytes * 1_000_000
                    await self.disk.call(partial(self.content.add, journal.captured, expires_at, room), None)
                if journal.overflowed:
                    raise Unavailable("the disk cannot keep up")

    async def tidy(self) -> None:
        now = time.time()
        with self.tolerating():
            await self.disk.call(partial(self.content.expire, now))
        with self.tolerating():
            self._judges.use(await self.disk.use(baselines.read))  # `driftline check` may have saved one.
            if time.monotonic() > self._pruned_at + PRUNE_SECONDS:
                self._pruned_at = time.monotonic()
                await self.disk.use(partial(_prune, now=now), None)

    @contextlib.contextmanager
    def tolerating(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as error:
            self._tally.count(metrics.STORE_ERRORS, ())
            self._trouble = time.monotonic(), str(error)

    async def _save_judges(self, now: float) -> None:
        for names, judge in list(self._judges.by_pair.items() if self.restored else ()):
            if names not in self._saved and not await self.disk.call(
                partial(self._claims.take, self.setups.pair(names))
            ):
                continue
            recorded, memory = self._saved.get(names, (0, b""))
            snapshot = judges.snapshot(self.setups.pair(names), names, judge, recorded)
            if snapshot.memory != memory:
                await self.disk.use(partial(judges.save, judge=snapshot, now=now), None)
                self._saved[names] = snapshot.recorded, snapshot.memory


def _prune(store: Connection, now: float) -> None:
    for part in (findings, history, judges):
        part.prune(store, now)
