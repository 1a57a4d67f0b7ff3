"""A worker's side: a consumer in each pair's group, which also takes over from dead workers."""

import asyncio
import contextlib
import itertools
import secrets
import time
from dataclasses import dataclass, field
from typing import Any, NoReturn

import msgspec
import structlog
from msgspec import msgpack
from redis.exceptions import ResponseError

from proxy.messages import Exchange, Pair, Reason, Result
from proxy.metrics import Tally
from proxy.queue.fleet import layout, scripts
from proxy.queue.fleet.layout import GROUP, Steering, Ticket
from proxy.queue.fleet.server import RETRY_SECONDS, Down, Server
from proxy.queue.interface import ROOM, Handler, Pool

TEND_SECONDS = 1
# A worker touches what it holds each time that it tends, however long a reference takes.
ABANDONED_MS = 15_000
GONE_MS = 60 * 60 * 1000
MOST_DELIVERIES = 3
MOST_CLAIMS = 1024
# Behind a reference that cannot keep up, old exchanges give way to new ones.
STALE_MS = 120_000

_Entry = tuple[bytes, dict[bytes, bytes]]


@dataclass
class FleetInbox:
    server: Server
    name: str = field(default_factory=layout.unique_name)
    salt: bytes = field(default_factory=secrets.token_bytes)
    tally: Tally = field(default_factory=Tally)
    consumers: list["_Consumer"] = field(default_factory=list)

    async def serve(self, pair: Pair, handle: Handler, window: int) -> NoReturn:
        self.consumers.append(consumer := _Consumer(self, pair, handle, window))
        await consumer.run()

    def pool(self, pair: Pair, kind: str) -> Pool:
        script = self.server.redis.register_script(scripts.SPEND)

        async def spend(per_minute: float, amount: float) -> float | None:
            async with self.server.try_to_use():
                return float(await script([layout.budget_key(pair, kind)], [per_minute, amount]))
            return None

        return spend

    async def leave(self) -> None:
        """Once serving has been cancelled."""
        with contextlib.suppress(Down):
            for consumer in self.consumers:
                await consumer.hand_back()


class _Consumer:
    def __init__(self, inbox: FleetInbox, pair: Pair, handle: Handler, window: int) -> None:
        self.held: dict[bytes, int] = {}
        """Entries until their results are in Redis, each with how often it has been delivered."""
        self._inbox, self._pair, self._handle, self._window = inbox, pair, handle, window
        self._key = layout.exchanges_key(pair)
        self._settle = inbox.server.redis.register_script(scripts.SETTLE)
        self._tasks = asyncio.TaskGroup()
        self._ended: list[tuple[bytes, bytes, bytes]] = []
        self._has_ended, self._has_room = asyncio.Event(), asyncio.Event()
        self._paused, self._stale_before = False, 0

    async def run(self) -> NoReturn:
        async with self._tasks:
            self._tasks.create_task(self._settle_forever())
            while True:
                with contextlib.suppress(Down):
                    await self._join()
                    await self._take_forever()
                await asyncio.sleep(RETRY_SECONDS)

    async def hand_back(self) -> None:
        """So that another worker takes them at once, and nothing is held against them."""
        await self._flush()
        if self.held:
            async with self._inbox.server.use() as redis:
                await self._touch(redis, idle=ABANDONED_MS, retrycount=0)

    async def _join(self) -> None:
        write = self._inbox.server.write_though_full
        async with self._inbox.server.use() as redis:
            with contextlib.suppress(ResponseError):  # It exists. Any other cause shows at the next step.
                await write(args=["XGROUP", "CREATE", self._key, GROUP, 0, "MKSTREAM"])
            if shared := await write(args=["SET", layout.SALT, self._inbox.salt, "NX", "GET"]):
                self._inbox.salt = shared
            for other in await redis.xinfo_consumers(self._key, GROUP):
                if other["idle"] > GONE_MS and not other["pending"]:
                    await redis.xgroup_delconsumer(self._key, GROUP, other["name"])

    async def _take_forever(self) -> NoReturn:
        while True:
            async with self._inbox.server.use() as redis:
                await self._tend(redis)
                until = time.monotonic() + TEND_SECONDS
                while (left := until - time.monotonic()) > 0:
                    await self._take(redis, left)

    async def _take(self, redis: Any, seconds: float) -> None:
        if (room := self._window - len(self.held)) > 0:
            block = int(1000 * seconds) + 1
            for _, entries in await redis.xreadgroup(GROUP, self._inbox.name, {self._key: ">"}, room, block):
                self._start(entries, deliveries=1)
        else:
            self._has_room.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_room.wait(), seconds)

    async def _tend(self, redis: Any) -> None:
        if self.held:
            await self._touch(redis)
        reads = redis.pipeline(transaction=False).get(layout.CONTROLS).xlen(self._key).time()
        reads.xpending_range(self._key, GROUP, "-", "+", MOST_CLAIMS, idle=ABANDONED_MS)
        controls, length, (now, _), abandoned = await reads.execute()
        for steering in msgpack.decode(controls, type=list[Steering]) if controls else ():
            if steering.control.pair == self._pair:
                self._paused = steering.control.paused
        self._stale_before = 1000 * now - STALE_MS if length > ROOM else 0
        for each in abandoned:
            deliveries = each["times_delivered"] + 1
            # On its last try an exchange is the only suspect, so that none is blamed for another.
            crowded = deliveries == MOST_DELIVERIES and MOST_DELIVERIES in self.held.values()
            if len(self.held) < 2 * self._window and not crowded:
                claim = (self._key, GROUP, self._inbox.name, ABANDONED_MS, [each["message_id"]])
                self._start(await redis.xclaim(*claim), deliveries)

    async def _touch(self, redis: Any, **changes: int) -> None:
        await redis.xclaim(self._key, GROUP, self._inbox.name, 0, [*self.held], justid=True, **changes)

    def _start(self, entries: list[_Entry], deliveries: int) -> None:
        for entry_id, fields in entries:
            if entry_id not in self.held:
                self.held[entry_id] = deliveries
                self._tasks.create_task(self._end(entry_id, fields))

    async def _end(self, entry_id: bytes, fields: dict[bytes, bytes]) -> None:
        if result := await self._shadow(entry_id, fields):
            self._inbox.tally.count_shadow(result.model, result.reference, result.reason)
        self._ended.append((entry_id, fields.get(b"ticket", b""), msgpack.encode(result)))
        self._has_ended.set()

    async def _shadow(self, entry_id: bytes, fields: dict[bytes, bytes]) -> Result | None:
        """None for an entry that cannot be read. The monitor finds the gap that it leaves."""
        try:
            ticket = msgpack.decode(fields.get(b"ticket", b""), type=Ticket)
            if reason := self._reason_to_pass(entry_id):
                return Result(ticket.model, self._pair.reference, reason)
            exchange = msgpack.decode(fields.pop(b"exchange", b""), type=Exchange)
        except msgspec.DecodeError:
            return None
        exchange.salt = self._inbox.salt
        return await self._handle(exchange)

    def _reason_to_pass(self, entry_id: bytes) -> Reason | None:
        if self.held[entry_id] > MOST_DELIVERIES:
            structlog.get_logger().warning("exchange set aside", reference=self._pair.reference)
            return Reason.SET_ASIDE
        if self._paused:
            return Reason.PAUSED
        return Reason.REFERENCE_BUSY if layout.added_at(entry_id) < self._stale_before else None

    async def _settle_forever(self) -> NoReturn:
        while True:
            await self._has_ended.wait()
            try:
                await self._flush()
            except Down:
                await asyncio.sleep(RETRY_SECONDS)

    async def _flush(self) -> None:
        """It may be repeated: the monitor takes one result for each ticket."""
        ended = self._ended[:]
        async with self._inbox.server.use():
            await self._settle([layout.RESULTS, self._key], [*itertools.chain(*ended)])
        del self._ended[: len(ended)]
        for entry_id, *_ in ended:
            del self.held[entry_id]
        self._has_room.set()
        if not self._ended:
            self._has_ended.clear()
