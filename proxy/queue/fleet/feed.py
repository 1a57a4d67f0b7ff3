"""The monitor's side: it reads the statements and the results, and frees them once they are stored."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import msgpack

from proxy.messages import Control, Pair, Report, Result
from proxy.metrics import Tally
from proxy.queue.fleet import layout, scripts
from proxy.queue.fleet.books import SILENT_MS, Books
from proxy.queue.fleet.layout import Statement, Steering, Ticket
from proxy.queue.fleet.server import Server
from proxy.queue.interface import Bookmark

COLLECT_SECONDS = 1.0
RESULTS_AT_ONCE = 2000


class _View(NamedTuple):
    """Redis at one moment. Hashes and entries are as Lua gives them: names and values in turn."""

    now: int
    statements: list[bytes]
    results: list[tuple[bytes, list[bytes]]]
    heads: dict[Pair, tuple[bytes | None, bytes | None]]
    """The id of each pair's oldest exchange, and the size of them all."""


class FleetFeed:
    def __init__(self, server: Server, configured: Sequence[Control]) -> None:
        self._server = server
        self._samples = {control.pair: control.sample for control in configured}
        self._view = server.redis.register_script(scripts.VIEW)
        self._books = Books()
        self._read_to = b"0-0"
        self._looked_at = 0
        self._looking: asyncio.Task[_View | None] | None = None
        self._gone: list[str] = []
        self._stranger: Pair | None = None

    @property
    def trouble(self) -> str | None:
        if self._stranger and not self._server.trouble:
            route, reference = self._stranger.route, self._stranger.reference
            return f"a relay has the route {route} with the reference {reference}, and the monitor has not"
        return self._server.trouble

    async def collect(self, controls: Sequence[Control]) -> list[Report]:
        self._looking = self._looking or asyncio.create_task(self._look(controls))
        if not (await asyncio.wait([self._looking], timeout=COLLECT_SECONDS))[0]:
            return []
        view, self._looking = self._looking.result(), None
        return self._enter(view) if view else []

    def bookmark(self) -> Bookmark:
        time, _, sequence = self._read_to.partition(b"-")
        unread, gone = b"%s-%d" % (time, int(sequence) + 1), self._gone

        async def free() -> None:
            async with self._server.try_to_use() as redis:
                await redis.xtrim(layout.RESULTS, minid=unread, approximate=False)
                if gone:
                    await redis.hdel(layout.STATEMENTS, *gone)

        return Bookmark(msgpack.encode(self._books), free)

    def resume(self, memory: bytes) -> None:
        self._books = msgpack.decode(memory, type=Books)

    async def _look(self, controls: Sequence[Control]) -> _View | None:
        pairs, keys = [*self._books.pairs], [layout.STATEMENTS, layout.RESULTS]
        keys += (key(pair) for pair in pairs for key in (layout.exchanges_key, layout.size_key))
        steering = [Steering(each, each.sample != self._samples[each.pair]) for each in controls]
        async with self._server.try_to_use():
            await self._server.write_though_full(args=["SET", layout.CONTROLS, msgpack.encode(steering)])
            now, statements, results, heads = await self._view(keys, [b"(" + self._read_to, RESULTS_AT_ONCE])
            return _View(now, statements, results, dict(zip(pairs, heads, strict=True)))
        return None

    def _enter(self, view: _View) -> list[Report]:
        books, now, news, results = self._books, view.now, Tally(), []
        if now > self._looked_at + SILENT_MS / 3:
            books.excuse_silence(now)
        self._looked_at = now
        statements = dict(zip(map(bytes.decode, view.statements[::2]), view.statements[1::2], strict=True))
        for name, statement in statements.items():
            with contextlib.suppress(msgspec.DecodeError):
                books.enter_statement(name, msgpack.decode(statement, type=Statement), now, news)
        for entry_id, fields in view.results:
            self._read_to = entry_id
            with contextlib.suppress(msgspec.DecodeError):
                ticket = msgpack.decode(fields[1], type=Ticket)
                result = msgpack.decode(fields[-1], type=Result)
                if books.enter_result(ticket, result, now):
                    results.append(result)
        if len(view.results) < RESULTS_AT_ONCE:
            for pair, (oldest, _) in view.heads.items():
                books.write_off(pair, layout.added_at(oldest) if oldest else None, now, news)
        books.prune(now)
        queues, relays = books.outstanding(now), list(books.roll_call(now))
        for queue in queues:
            oldest, size = view.heads.get(queue.pair, (None, None))
            queue.bytes = int(size or 0) if oldest else 0
        self._gone = [name for name in statements if books.is_gone(name)]
        heard = (queue.pair for report in relays for queue in report.queues)
        self._stranger = next((pair for pair in heard if pair not in self._samples), None)
        return [Report("", news.take(), results, queues, relays=0), *relays]
