"""A relay's side. It runs in a process of its own, so that nothing about Redis can hold up a client.

To the relays on its machine it is the worker and the monitor: it takes their exchanges and their reports.
"""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NoReturn

from msgspec import msgpack
from msgspec.structs import replace
from redis.exceptions import OutOfMemoryError

from proxy.ledger import Ledger
from proxy.messages import Control, Exchange, Pair, Reason
from proxy.metrics import Tally
from proxy.queue.fleet import layout, scripts
from proxy.queue.fleet.layout import Statement, Steering, Ticket
from proxy.queue.fleet.server import RETRY_SECONDS, Down, Server
from proxy.queue.interface import Feed, Inbox

WINDOW = 512
BATCH_BYTES = 4 * 1024 * 1024
BATCH_SECONDS = 0.01
STATEMENT_SECONDS = 0.2
IDLE_SECONDS = 1
LEAVING_SECONDS = 3

Stamp = Callable[[Pair, Exchange], None]
"""Writes on an exchange what a worker elsewhere must know of it."""


class Publisher:
    def __init__(
        self, server: Server, relay: str, inbox: Inbox, feed: Feed, controls: Sequence[Control], stamp: Stamp
    ) -> None:
        self.ledger = Ledger()
        self._server, self._inbox, self._feed = server, inbox, feed
        self._relay, self._name, self._started = relay, layout.unique_name(), time.time()
        self._own_samples = {control.pair: control.sample for control in controls}
        self._controls = {control.pair: control for control in controls}
        self._streams = {
            pair: _Stream(server, self._name, pair, self.ledger.tally, stamp) for pair in self._controls
        }
        self._numbers = itertools.count(1)
        self._turn = asyncio.Lock()

    @property
    def issued(self) -> dict[Pair, int]:
        return {pair: stream.issued for pair, stream in self._streams.items()}

    async def run(self) -> NoReturn:
        await self._state()  # No exchange is to leave before a pause is known.
        async with asyncio.TaskGroup() as tasks:
            for pair, stream in self._streams.items():
                tasks.create_task(self._inbox.serve(pair, stream.take, WINDOW))
                tasks.create_task(stream.run())
            while True:
                await self._hear()
                await self._state()
                await asyncio.sleep(STATEMENT_SECONDS)

    async def leave(self) -> None:
        """While it still runs, and the relays have stopped."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEAVING_SECONDS):
                await self._hear()
                while any(queue.pending for queue in self.ledger.queues()):
                    await asyncio.sleep(BATCH_SECONDS)
                    await self._hear()
        await self._state(leaving=True)

    async def _hear(self) -> None:
        async with self._turn:
            for report in await self._feed.collect([*self._controls.values()]):
                self.ledger.enter(report)

    async def _state(self, *, leaving: bool = False) -> None:
        ledger = self.ledger
        statement = Statement(
            self._relay,
            self._started,
            next(self._numbers),
            ledger.tally.so_far,
            self.issued,
            ledger.queues(),
            ledger.open_requests,
            ledger.relays,
            leaving,
        )
        encoded = msgpack.encode(statement)
        async with self._server.try_to_use() as redis:
            if steering := await redis.get(layout.CONTROLS):
                self._steer(msgpack.decode(steering, type=list[Steering]))
            await self._server.write_though_full(args=["HSET", layout.STATEMENTS, self._name, encoded])
            await redis.pexpire(layout.STATEMENTS, layout.MAX_AGE_MS)

    def _steer(self, steering: list[Steering]) -> None:
        for each in steering:
            if (own := self._own_samples.get((control := each.control).pair)) is not None:
                sample = control.sample if each.sample_changed else min(control.sample, own)
                self._controls[control.pair] = replace(control, sample=sample)


class _Stream:
    """One pair's exchanges on their way into Redis. While that is full, they wait and relays select less."""

    def __init__(self, server: Server, publisher: str, pair: Pair, tally: Tally, stamp: Stamp) -> None:
        self.issued = 0
        self._server, self._publisher, self._pair = server, publisher, pair
        self._tally, self._stamp = tally, stamp
        self._script = server.redis.register_script(scripts.PUBLISH)
        self._waiting: deque[tuple[Exchange, asyncio.Future[None]]] = deque()
        self._arrived = asyncio.Event()
        self._full = self._down = False

    async def take(self, exchange: Exchange) -> None:
        """Returns once the exchange has been counted here, or is the monitor's to account for."""
        if self._down:
            return self._drop(exchange)
        self._stamp(self._pair, exchange)
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((exchange, done))
        self._arrived.set()
        await done
        return None

    async def run(self) -> NoReturn:
        while True:
            if not self._waiting:
                self._arrived.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), IDLE_SECONDS)
            batch = [] if self._full else self._next_batch()
            await self._publish([exchange for exchange, _ in batch])
            for _, done in batch:
                if not done.done():
                    done.set_result(None)
            await asyncio.sleep(RETRY_SECONDS if self._down or self._full else BATCH_SECONDS)
            self._down = False

    def _next_batch(self) -> list[tuple[Exchange, asyncio.Future[None]]]:
        batch, size = [], 0
        while self._waiting and size < BATCH_BYTES:
            exchange, done = self._waiting.popleft()
            if not done.cancelled():  # Otherwise its relay has gone, and it is counted with that.
                batch.append((exchange, done))
                size += len(exchange.request.data) + len(exchange.answer.data)
        return batch

    async def _publish(self, batch: list[Exchange]) -> None:
        keys = (layout.exchanges_key(self._pair), layout.size_key(self._pair))
        numbered = enumerate(batch, self.issued + 1)
        entries = (
            (Ticket(self._publisher, self._pair, number, each.model), each) for number, each in numbered
        )
        sent = False
        try:
            async with self._server.use(for_content=True):
                sent = True
                length, size = await self._script(keys, [*map(msgpack.encode, itertools.chain(*entries))])
            self._full = length >= layout.MOST_EXCHANGES or size >= layout.MOST_BYTES
        except Down as error:
            self._down, self._full = True, False
            sent = sent and not isinstance(error.__cause__, OutOfMemoryError)
        # A batch that may have arrived is never sent again. If it did not, the monitor finds the gap.
        if sent:
            self.issued += len(batch)
        else:
            for exchange in batch:
                self._drop(exchange)

    def _drop(self, exchange: Exchange) -> None:
        self._tally.count_shadow(exchange.model, self._pair.reference, Reason.QUEUE_DOWN)
