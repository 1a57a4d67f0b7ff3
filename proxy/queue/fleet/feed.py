"""The monitor's side: it reads the statements and the results, and frees them once they are stored."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog
from msgspec import msgpack
from redis.exceptions import OutOfMemoryError

from proxy.messages import Control, Pair, Report, Result
from proxy.metrics import Tally
from proxy.queue.fleet import layout, scripts
from proxy.queue.fleet.books import SILENT_MS, Books
from proxy.queue.fleet.layout import Statement, Ticket
from proxy.queue.fleet.server import Down, Server
from proxy.queue.interface import Bookmark

COLLECT_SECONDS = 1.0
RESULTS_AT_ONCE = 2000


@dataclass(frozen=True)
class _View:
    """Redis at one moment."""

    now: int
    statements: dict[bytes, bytes]
    results: list[tuple[bytes, dict[bytes, bytes]]]
    oldest: dict[Pair, bytes | None]
    sizes: dict[Pair, bytes | None]


class FleetFeed:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._books = Books()
        self._read_to = b"0-0"
        self._looked_at = 0
        self._looking: asyncio.Task[_View | None] | None = None
        self._gone: list[str] = []
        self._strangers: set[Pair] = set()

    @property
    def trouble(self) -> str | None:
        return self._server.trouble

    async def collect(self, controls: Sequence[Control]) -> list[Report]:
        self._looking = self._looking or asyncio.create_task(self._look(controls))
        if not (await asyncio.wait([self._looking], timeout=COLLECT_SECONDS))[0]:
            return []
        view, self._looking = self._looking.result(), None
        reports = self._enter(view) if view else []
        for pair in self._books.pairs - self._strangers - {control.pair for control in controls}:
            self._strangers.add(pair)
            structlog.get_logger().warning(
                "a relay has other settings", route=pair.route, reference=pair.reference
            )
        return reports

    def bookmark(self) -> Bookmark:
        read_to, gone, self._gone = self._read_to, self._gone, []

        async def free() -> None:
            time, _, sequence = read_to.partition(b"-")
            with contextlib.suppress(Down):
                async with self._server.use() as redis:
                    await redis.xtrim(
                        layout.RESULTS, minid=b"%s-%d" % (time, int(sequence) + 1), approximate=False
                    )
                    if gone:
                        await redis.hdel(layout.STATEMENTS, *gone)

        return Bookmark(msgpack.encode(self._books), free)

    def resume(self, memory: bytes) -> None:
        self._books = msgpack.decode(memory, type=Books)

    async def _look(self, controls: Sequence[Control]) -> _View | None:
        pairs = [*self._books.pairs]
        with contextlib.suppress(Down):
            async with self._server.use() as redis:
                reads = redis.pipeline(transaction=True).time().hgetall(layout.STATEMENTS)
                reads.xrange(layout.RESULTS, b"(" + self._read_to, count=RESULTS_AT_ONCE)
                for pair in pairs:
                    reads.eval_ro(scripts.OLDEST, 1, layout.exchanges_key(pair)).get(layout.size_key(pair))
                await _hand_out(redis, controls)
                (seconds, micros), statements, results, *heads = await reads.execute()
            oldest, sizes = (dict(zip(pairs, heads[at::2], strict=True)) for at in range(2))
            return _View(1000 * seconds + micros // 1000, statements, results, oldest, sizes)
        return None

    def _enter(self, view: _View) -> list[Report]:
        books, now, news, results = self._books, view.now, Tally(), []
        if now > self._looked_at + SILENT_MS / 3:
            books.excuse_silence(now)
        self._looked_at = now
        for relay, statement in view.statements.items():
            with contextlib.suppress(msgspec.DecodeError):
                books.enter_statement(relay.decode(), msgpack.decode(statement, type=Statement), now, news)
        for self._read_to, fields in view.results:
            with contextlib.suppress(msgspec.DecodeError, KeyError):
                result = msgpack.decode(fields[b"result"], type=Result)
                if books.enter_result(msgpack.decode(fields[b"ticket"], type=Ticket), result, now):
                    results.append(result)
        for pair, oldest in view.oldest.items() if len(view.results) < RESULTS_AT_ONCE else ():
            books.write_off(pair, layout.added_at(oldest) if oldest else None, now, news)
        queues = books.outstanding(now)
        for queue in queues:
            queue.bytes = int(view.sizes.get(queue.pair) or 0) * bool(queue.pending)
        relays = list(books.roll_call(now))
        self._gone += (report.relay for report in relays if report.lost)
        return [Report("", news.take(), results, queues, relays=0), *relays]


async def _hand_out(redis: Any, controls: Sequence[Control]) -> None:
    """A full Redis refuses this, and must still be read, or it would stay full."""
    with contextlib.suppress(OutOfMemoryError):
        await redis.set(layout.CONTROLS, msgpack.encode(controls))
