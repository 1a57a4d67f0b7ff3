"""The monitor's main loop: reports in, verdicts out, and the store kept up to date."""

import asyncio
import contextlib
import time
from functools import partial
from typing import NoReturn

import structlog

from proxy import metrics
from proxy.config.settings import Settings
from proxy.ledger import Ledger
from proxy.messages import Control, Report
from proxy.monitor.judges import Judges
from proxy.monitor.keeper import Keeper
from proxy.monitor.setups import Names
from proxy.monitor.splits import Splits
from proxy.queue.interface import Feed
from proxy.store import controls
from proxy.store.history import Change
from proxy.verdict.verdict import Verdict

COLLECT_SECONDS = 0.25
MANY_RESULTS = 1000
KEEP_SECONDS = 1.0


class Monitor:
    def __init__(self, settings: Settings, feed: Feed) -> None:
        self.settings = settings
        self.controls = settings.controls()
        self.ledger = Ledger()
        self.splits = Splits()
        self.judges = Judges(self._note_verdict)
        self.keeper = Keeper(settings, self.judges, self.ledger.tally, feed)
        self.feed = feed
        self._turn = asyncio.Lock()
        self._last_changes: dict[Names, Change] = {}
        self._attributed: dict[Names, object] = {}
        self._writing: asyncio.Task[None] | None = None

    async def restore(self) -> None:
        keeper, configured = self.keeper, self.settings.controls()
        with keeper.tolerating():
            stored = await keeper.disk.use(
                partial(controls.resume, key=keeper.setups.controls, configured=configured)
            )
            if self.controls == configured != stored:
                self.controls = stored
                structlog.get_logger().warning("live controls from before the restart apply")
            self._last_changes |= await keeper.restore()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep())
            while True:
                behind = await self._collect() >= MANY_RESULTS
                await asyncio.sleep(0 if behind else COLLECT_SECONDS)

    async def catch_up(self) -> None:
        """Take in all that has happened. What must outlive a crash is stored before it is shown."""
        await self._collect()
        self.judges.verdicts()
        journal = self.keeper.journal
        if (
            journal.changes
            or (self.settings.queue and journal)
            or (self._writing and not self._writing.done())
        ):
            await self.write()

    async def write(self) -> None:
        """Waits only so long for the disk."""
        for _ in range(1 + bool(self._writing and not self._writing.done())):
            if not self._writing or self._writing.done():
                self._writing = asyncio.create_task(self.keeper.write())
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._writing), KEEP_SECONDS)

    async def steer(self, changed: list[Control]) -> None:
        """The controls apply though they cannot be stored."""
        self.controls, keeper = changed, self.keeper
        await self._collect()
        with keeper.tolerating():
            await keeper.disk.use(
                partial(
                    controls.save,
                    key=keeper.setups.controls,
                    configured=self.settings.controls(),
                    live=changed,
                )
            )

    async def _keep(self) -> NoReturn:
        while True:
            if not self.keeper.restored:
                await self.restore()
            self.judges.verdicts()  # So that a change is logged though nobody asks.
            await self.write()
            await self.keeper.tidy()
            await asyncio.sleep(KEEP_SECONDS)

    async def _collect(self) -> int:
        """Gives how many results came."""
        async with self._turn:
            reports = await self.feed.collect(self.controls)
            for report in reports:
                self._enter(report)
        return sum(len(report.results) for report in reports)

    def _enter(self, report: Report) -> None:
        journal, pair_of, now = self.keeper.journal, self.keeper.setups.pair, time.time()
        for (name, labels), row in report.counts.items():
            if name == metrics.SHADOWS.name:
                journal.add(pair_of((labels[0], labels[1])), now, labels[-1], times=row[0])
        self.ledger.enter(report)
        for result in report.results:
            names = result.model, result.reference
            standing = self.judges.enter(result)
            if result.evidence and result.evidence.at < self.keeper.content_from:
                result.finding = None
            journal.enter(pair_of(names), result, standing, now)
            if result.evidence:
                self.splits.enter(names, result.evidence, is_finding=standing.check is not None)
            if standing.check:
                self.ledger.tally.count(metrics.FINDINGS, (*names, standing.check.value))

    def _note_verdict(self, names: Names, verdict: Verdict) -> None:
        journal, pair = self.keeper.journal, self.keeper.setups.pair(names)
        last = self._last_changes.get(names)
        if last is None or (last.verdict, last.causes) != (verdict.verdict, verdict.causes):
            since = min((drift.onset for drift in verdict.drifts), default=None)
            self._last_changes[names] = Change(
                time.time(), verdict.verdict, verdict.causes, verdict.summary, since
            )
            journal.changes.append((pair, self._last_changes[names]))
            log = structlog.get_logger().bind(model=names[0], reference=names[1])
            say = log.warning if verdict.verdict == "drift" else log.info
            say("verdict", verdict=verdict.verdict, causes=verdict.causes, summary=verdict.summary)
        if (named := [(each.cause, each.checks) for each in verdict.drifts]) != self._attributed.get(names):
            self._attributed[names] = named
            journal.drifts += ((pair, drift) for drift in verdict.drifts)
