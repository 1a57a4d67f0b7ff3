"""The monitor's account of every publisher, by which each shadow is counted once. No I/O.

Statements and results may come twice, late or never. Times are in milliseconds, by Redis's clock.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from proxy.messages import Pair, QueueState, Reason, Report, Result
from proxy.metrics import METRICS, OTHER, SHADOWS, Tally
from proxy.queue.fleet.layout import MAX_AGE_MS, Statement, Ticket

SILENT_MS = 30_000
FORGOTTEN_MS = 7 * 24 * 3600 * 1000
# Each relay bounds its own, but relays come and go.
MOST_MODELS = 1024
_BY_MODEL = frozenset(metric.name for metric in METRICS if metric.labels[:1] == ("model",))


class _Batch(Struct, array_like=True):
    """Consecutive numbers, all of which had been sent to Redis by the time `at`."""

    first: int
    last: int
    at: int
    ended: set[int] = set()

    @property
    def open(self) -> int:
        return self.last - self.first + 1 - len(self.ended)


class _Line(Struct, array_like=True):
    """One publisher's exchanges for one pair."""

    issued: int = 0
    batches: list[_Batch] = []

    def issue(self, up_to: int, now: int) -> None:
        if up_to > self.issued:
            self.batches.append(_Batch(self.issued + 1, up_to, now))
            self.issued = up_to

    def close(self, number: int) -> bool:
        """Whether it was still open."""
        at = bisect_left(self.batches, number, key=attrgetter("last"))
        if at == len(self.batches) or number < (batch := self.batches[at]).first or number in batch.ended:
            return False
        batch.ended.add(number)
        if not batch.open:
            del self.batches[at]
        return True


class _Account(Struct):
    heard_at: int
    statement: Statement | None = None
    lines: dict[Pair, _Line] = {}
    gone: bool = False
    written_off: dict[str, float] = {}
    """By reference: what it held when it fell silent. Should it come back, it has dropped those too."""

    def close(self, held: list[QueueState]) -> None:
        written_off = Counter[str]()
        for queue in held:
            written_off[queue.pair.reference] += queue.pending
        self.gone, self.written_off = True, dict(written_off)

    def unpublished(self) -> list[QueueState]:
        """What it last said that it holds, less what has turned up since."""
        said = self.statement
        if said is None:
            return []
        since = {pair: self.lines[pair].issued - issued for pair, issued in said.issued.items()}
        return [replace(each, pending=max(each.pending - since.get(each.pair, 0), 0)) for each in said.queues]


class Books(Struct):
    accounts: dict[str, _Account] = {}
    models: set[str] = set()

    @property
    def pairs(self) -> set[Pair]:
        return {pair for account in self.accounts.values() for pair in account.lines}

    def enter_statement(self, publisher: str, statement: Statement, now: int, news: Tally) -> None:
        """Adds to `news` what it has counted since its last one."""
        account = self.accounts.setdefault(publisher, _Account(now))
        if (last := account.statement) and (statement.number <= last.number or last.leaving):
            return
        account.statement, account.heard_at, account.gone = statement, now, False
        written_off, account.written_off = account.written_off, {}
        for pair, issued in statement.issued.items():
            account.lines.setdefault(pair, _Line()).issue(issued, now)
        for (name, labels), row in statement.counts.items():
            before = last.counts.get((name, labels)) if last else None
            added = [a - b for a, b in zip(row, before, strict=True)] if before else row[:]
            if name == SHADOWS.name and labels[-1] == Reason.QUEUE_DOWN:
                known = min(written_off.get(labels[1], 0), added[0])
                written_off[labels[1]] = written_off.get(labels[1], 0) - known
                added[0] -= known
            if any(added):
                news.add(
                    {(name, (self._label(labels[0]), *labels[1:]) if name in _BY_MODEL else labels): added}
                )

    def enter_result(self, ticket: Ticket, result: Result, now: int) -> bool:
        """Whether it is the one to count."""
        account = self.accounts.setdefault(ticket.publisher, _Account(now))
        line = account.lines.setdefault(ticket.pair, _Line())
        line.issue(ticket.number, now)
        result.model = self._label(result.model)
        return line.close(ticket.number)

    def write_off(self, pair: Pair, oldest: int | None, now: int, news: Tally) -> None:
        """With every result read, what is older than the stream's oldest entry is in Redis no more."""
        for line in (account.lines[pair] for account in self.accounts.values() if pair in account.lines):
            while line.batches and (oldest is None or line.batches[0].at < oldest):
                batch = line.batches.pop(0)
                reason = Reason.EXPIRED if now - batch.at > MAX_AGE_MS - SILENT_MS else Reason.QUEUE_LOST
                news.count_shadow(OTHER, pair.reference, reason, batch.open)

    def outstanding(self, now: int) -> list[QueueState]:
        counts, since = Counter[Pair](), dict[Pair, int]()
        for account in self.accounts.values():
            for pair, line in account.lines.items():
                counts[pair] += sum(batch.open for batch in line.batches)
                since[pair] = min([since.get(pair, now), *(batch.at for batch in line.batches[:1])])
        return [QueueState(pair, count, 0, (now - since[pair]) / 1000) for pair, count in counts.items()]

    def excuse_silence(self, now: int) -> None:
        """After a time in which no relay could have been heard."""
        for account in self.accounts.values():
            if account.statement and not account.gone:
                account.heard_at = now

    def roll_call(self, now: int) -> Iterator[Report]:
        """What each relay now holds, and which have gone."""
        said_by_all = (account.statement for account in self.accounts.values() if account.statement)
        latest = {said.relay: said for said in sorted(said_by_all, key=attrgetter("started"))}
        for name, account in self.accounts.items():
            if (said := account.statement) and not account.gone:
                succeeded = latest[said.relay] is not said  # What its relay holds is the successor's now.
                held = [] if succeeded else account.unpublished()
                yield Report(name, queues=held, open_requests=said.open_requests, relays=said.processes)
                if succeeded or said.leaving or now - account.heard_at > SILENT_MS:
                    account.close(held)
                    yield Report(name, lost=True)

    def prune(self, now: int) -> None:
        """Of a relay that will not be back, only the counts of shadows are kept, and in the end nothing."""
        for name, account in list(self.accounts.items()):
            said, silence = account.statement, now - account.heard_at
            if silence > FORGOTTEN_MS:
                del self.accounts[name]
            elif said and account.gone and (said.leaving or silence > MAX_AGE_MS):
                said.counts = {key: row for key, row in said.counts.items() if key[0] == SHADOWS.name}

    def is_gone(self, publisher: str) -> bool:
        return publisher not in self.accounts or self.accounts[publisher].gone

    def _label(self, model: str) -> str:
        if len(self.models) < MOST_MODELS:
            self.models.add(model)
        return model if model in self.models else OTHER
