"""Keeping the store up to date with the judges and the journal, and the judges with the store."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from functools import partial
from sqlite3 import Connection

import structlog

from proxy import metrics
from proxy.config.settings import Settings
from proxy.metrics import Tally
from proxy.monitor.disk import Disk, Unavailable
from proxy.monitor.journal import Journal
from proxy.monitor.judges import Judges
from proxy.monitor.setups import Names, Setups
from proxy.queue.interface import Bookmark, Feed
from proxy.store import baselines, books, findings, history, judges
from proxy.store.claims import Claims
from proxy.store.content import Content

PRUNE_SECONDS = 300
CLAIM_SECONDS = 2
# The page tells of a failure for this long.
TROUBLE_SECONDS = 60


class Keeper:
    def __init__(self, settings: Settings, judged: Judges, tally: Tally, feed: Feed) -> None:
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
        self._feed = feed
        self._saved: dict[Names, tuple[int, bytes]] = {}
        """Of each judge that is ours to store: its records so far, and its memory."""
        self._turn = asyncio.Lock()
        self._pruned_at = -math.inf
        self._trouble = -math.inf, ""
        tally.count(metrics.STORE_ERRORS, (), 0)

    @property
    def trouble(self) -> str | None:
        at, cause = self._trouble
        return cause if time.monotonic() < at + TROUBLE_SECONDS else None

    async def open_books(self) -> None:
        """Go on counting where the last monitor of this fleet stopped, once that has let go."""
        if (key := self.setups.books) is None:
            return
        with self.tolerating():
            while not await self.disk.call(partial(self._claims.take, key)):
                structlog.get_logger().warning("waiting for another monitor of this fleet to stop")
                await asyncio.sleep(CLAIM_SECONDS)
            if stored := await self.disk.use(partial(books.read, queue=key), None):
                self._tally.add(stored[0])
                await self.disk.call(partial(self._feed.resume, stored[1]))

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
            with self.tolerating():
                await self._claim_judges()
            # All are taken at one moment, so that the books cover exactly what the judges have seen.
            journal, self.journal, now = self.journal, Journal(), time.time()
            snapshots, bookmark = self._changed_judges(), self._feed.bookmark()
            with self.tolerating():
                await self._save(snapshots, bookmark, now)
            with self.tolerating():
                for part in (journal.write_history, journal.write_findings) if journal else ():
                    await self.disk.use(part, None)
                if journal.captured:
                    expires_at = now + 3600 * self._settings.capture_hours
                    room = self._settings.capture_megabytes * 1_000_000
                    await self.disk.call(partial(self.content.add, journal.captured, expires_at, room), None)
                if journal.overflowed:
                    raise Unavailable("the disk cannot keep up")
            if bookmark:  # Also where it could not be stored: results may hold content.
                await bookmark.free()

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

    async def _save(self, snapshots: list[judges.Snapshot], bookmark: Bookmark | None, now: float) -> None:
        shadows = metrics.SHADOWS
        counts = {(shadows.name, labels): row[:] for labels, row in self._tally.rows(shadows)}

        def together(store: Connection) -> None:
            for snapshot in snapshots:
                judges.save(store, snapshot, now)
            if bookmark and self.setups.books is not None:
                books.save(store, self.setups.books, counts, bookmark.memory)

        if snapshots or bookmark:
            await self.disk.use(together, None)
        self._saved |= {each.names: (each.recorded, each.memory) for each in snapshots}

    async def _claim_judges(self) -> None:
        for names in self._judges.by_pair.keys() - self._saved if self.restored else ():
            if await self.disk.call(partial(self._claims.take, self.setups.pair(names))):
                self._saved[names] = 0, b""

    def _changed_judges(self) -> list[judges.Snapshot]:
        ours = ((names, judge) for names, judge in self._judges.by_pair.items() if names in self._saved)
        taken = (judges.snapshot(self.setups.pair(n), n, judge, self._saved[n][0]) for n, judge in ours)
        return [snapshot for snapshot in taken if snapshot.memory != self._saved[snapshot.names][1]]


def _prune(store: Connection, now: float) -> None:
    for part in (findings, history, judges):
        part.prune(store, now)
