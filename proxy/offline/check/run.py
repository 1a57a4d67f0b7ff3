"""Sending requests and shadowing them, until the evidence decides."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from backends import errors
from backends.request import Request
from proxy.evidence import Check, Reading
from proxy.messages import Exchange, Reason, Result
from proxy.offline.asking import Asked, OutOfBudget, exchange_of
from proxy.offline.check.contrasts import Contraster
from proxy.offline.check.mishaps import Mishaps
from proxy.offline.check.probes import LOADED, WARM, Group, Probe, in_turn
from proxy.offline.check.snapshot import Entry, Recorded, entry_of
from proxy.offline.check.tally import Tally
from proxy.offline.inputs.requests import Logged
from proxy.offline.pairing import Pairing
from proxy.offline.tasks import drain
from proxy.verdict.baseline import ENOUGH_TO_TIGHTEN

T = TypeVar("T")

# A hint of a fault is followed up with two more requests of its group, up to this many.
MOST_FOLLOW_UPS = 10
MOST_PROBES = 160
# Rows of a file differ more than probes of a group do, so `ok` waits for this many of them.
FEWEST_ROWS = 64
FROM_FILE = "the file's rows"


class _Decided(Exception):
    pass


async def _drain_within_budget(
    queue: deque[T], handle: Callable[[T], Awaitable[object]], at_once: int
) -> None:
    """When the budget runs out, the requests that it has paid for are still judged."""
    unpaid = []

    async def one(item: T) -> None:
        try:
            await handle(item)
        except OutOfBudget:
            unpaid.append(item)
            queue.clear()

    await drain(queue, one, at_once)
    if unpaid:
        raise OutOfBudget


@dataclass
class Run:
    pairing: Pairing
    tally: Tally
    progress: Callable[[str], None]
    parallel: int
    thorough: bool = False
    """Go on though a drift has been found."""
    chat: bool = True
    against: Recorded | None = None
    recording: list[Entry] | None = None
    contraster: Contraster | None = None
    mishaps: Mishaps = field(default_factory=Mishaps)
    cut_short: str | None = None

    @property
    def unfinished(self) -> str | None:
        """Why the run cannot end in `ok`, whatever the answers that it got."""
        return self.cut_short or self.mishaps.fatal or self.mishaps.doubt

    @property
    def known_failures(self) -> list[str]:
        return self.against.snapshot.failing if self.against else []

    async def within_limits(self, work: Awaitable[None]) -> None:
        try:
            await work
        except _Decided:
            pass
        except OutOfBudget:
            self.cut_short = "The budget ran out."

    async def probe(self, groups: list[Group], *, calibrating: bool) -> None:
        for loaded in (True, False):
            some = [group for group in groups if (group.condition in ("", LOADED)) == loaded]
            await self.send(in_turn(some, chat=self.chat), self.parallel if loaded else 1)
        await self.contrast()
        if self.pairing.reference or self.recording is not None:
            sent = self.tally.reasons
            while sent.total() < MOST_PROBES and (more := self._still_wanted(groups, calibrating)):
                turns = itertools.islice(itertools.cycle(more), self.parallel)
                await self.send([group.next(chat=self.chat) for group in turns], self.parallel)

    async def send_rows(self, requests: Sequence[Request]) -> None:
        await self._until_decided(deque(map(Probe, requests)), self._send)

    async def score_rows(self, rows: Sequence[Logged], model: str) -> None:
        async def score(row: Logged) -> None:
            self._enter(
                await self._shadow(exchange_of(row.request, row.answer, model, streamed=row.streamed)),
                FROM_FILE,
            )

        await self._until_decided(deque(rows), score)

    async def send(self, probes: Iterable[Probe], at_once: int) -> None:
        queue = deque(probes)

        async def follow_up(probe: Probe) -> None:
            result, group = await self._send(probe), probe.group
            hinted = result and result.evidence and self.tally.wants_more_like(result.evidence)
            if hinted and group and group.sent < group.count + MOST_FOLLOW_UPS:
                queue.extendleft(group.next(chat=self.chat) for _ in range(2))

        await _drain_within_budget(queue, follow_up, at_once)

    async def contrast(self) -> None:
        if (contraster := self.contraster) is None:
            return
        contraster.chat = self.chat
        await contraster.try_all(self.progress)
        for each in contraster.every:
            if (held := contraster.outcomes.get(each.subject)) is not None:
                self.tally.count(each.group, checked=True, failed=not held)
        failed = [each for each in contraster.failed if each.subject not in self.known_failures]
        for check in dict.fromkeys(each.check for each in failed):
            detail = ", ".join(each.complaint for each in failed if each.check is check)
            self.tally.enter_contrast(check, Reading(1, detail, confirmed=True))
        self._stop_if_alarming()

    def _still_wanted(self, groups: list[Group], calibrating: bool) -> list[Group]:
        """The groups to send more of."""
        tally, named = self.tally, {group.name: group for group in groups}
        greedy = [named["plain chats"]]
        sampled = [group for group in groups if not group.greedy] if tally.reasons[Reason.SCORED] else []
        if self.recording is not None:
            return greedy if len(self.recording) < FEWEST_ROWS else []
        if calibrating and sampled and sum(group.sent for group in sampled) < ENOUGH_TO_TIGHTEN + 2:
            return sampled
        if calibrating and tally.reasons.total() < 2 * ENOUGH_TO_TIGHTEN + 8:
            return greedy
        unverified = tally.judge.assurance().unverified
        if sampled and "sampled answers" in unverified and tally.verdict.verdict != "drift":
            return sampled + greedy * ("greedy answers" in unverified)
        return [] if tally.decided else greedy + sampled

    async def _until_decided(self, rows: deque[T], handle: Callable[[T], Awaitable[object]]) -> None:
        async def one(row: T) -> None:
            await handle(row)
            if not self.thorough and self.tally.reasons.total() >= FEWEST_ROWS and self.tally.decided:
                rows.clear()

        await _drain_within_budget(rows, one, self.parallel)

    async def _send(self, probe: Probe) -> Result | None:
        group = probe.group.name if probe.group else FROM_FILE
        if probe.request.has_side_effects:
            self._enter(Result(self.pairing.primary.model, "", Reason.SIDE_EFFECTS), group)
            return None
        try:
            asked = await self._ask(probe)
        except errors.BackendError as error:
            self.mishaps.unanswered(group, error)
            self._enter(Result(self.pairing.primary.model, "", Reason.PRIMARY_ERROR), group)
            return None
        result = await self._shadow(asked.exchange)
        if evidence := result.evidence:
            evidence.condition = probe.condition
            if self.against:
                if opening := self.against.opening(probe.request, asked.answer):
                    evidence.readings[Check.OPENING] = opening
                readings = evidence.readings.items()
                evidence.readings = {
                    check: each for check, each in readings if check not in self.known_failures
                }
        self._enter(result, group)
        return result

    async def _ask(self, probe: Probe) -> Asked:
        first = await self.pairing.primary.ask(probe.request, evidence=probe.evidence)
        if probe.condition != WARM and self.recording is None:
            return first
        second = await self.pairing.primary.ask(probe.request, evidence=probe.evidence)
        if self.recording is not None:
            self.recording.append(entry_of(probe.request, first, second))
        return second

    async def _shadow(self, exchange: Exchange) -> Result:
        result = await self.pairing.shadow(exchange)
        self.mishaps.shadowed(result.reason)
        return result

    def _enter(self, result: Result, group: str) -> None:
        tally = self.tally
        tally.enter(result, group)
        self.progress(
            f"Requests: {tally.reasons.total()}. Drift: {', '.join(tally.verdict.causes) or 'none so far'}."
        )
        if self.mishaps.fatal or tally.judge.self_test_problem:
            raise _Decided
        self._stop_if_alarming()

    def _stop_if_alarming(self) -> None:
        if self.tally.alarming and not self.thorough:
            raise _Decided
