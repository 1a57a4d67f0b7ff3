"""The local queue, relay side. Each relay keeps its own backlogs; the worker and the monitor call in.

A result returns through the relay that offered the exchange, and settling it is one step. So a shadow is
either in a backlog or in the next report, never both or neither, whichever process dies.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from proxy.messages import Control, Reason, Report
from proxy.metrics import Tally
from proxy.queue.backlog import Backlog, Taker
from proxy.queue.link import BROKEN, Hello, Link

MAX_UNREPORTED_RESULTS = 10_000
MAX_UNREPORTED_BYTES = 64 * 1024 * 1024
EXPIRY_INTERVAL_SECONDS = 10
_PASSED_ON = msgspec.Raw(msgspec.msgpack.encode(None))


class Hub:
    def __init__(
        self, path: Path, controls: Iterable[Control], tally: Tally, open_requests: Callable[[], int]
    ) -> None:
        self.backlogs = {control.pair: Backlog(control, tally) for control in controls}
        self._path = path
        self._tally = tally
        self._open_requests = open_requests
        self._results: list[Any] = []
        """As the worker encoded them. Reading them would take the relay's time."""
        self._result_bytes = 0

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        server = await asyncio.start_unix_server(self._accept, self._path)
        expiring = asyncio.create_task(self._expire())
        try:
            yield
        finally:
            expiring.cancel()
            server.close()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer)
        # Cancelled only when the process exits.
        with contextlib.closing(link), contextlib.suppress(*BROKEN, asyncio.CancelledError):
            hello: Hello = await link.receive(Hello)
            if hello.pair:
                await self._feed_worker(link, self.backlogs[hello.pair], hello.window)
            else:
                await self._answer_monitor(link)

    async def _feed_worker(self, link: Link, backlog: Backlog, window: int) -> None:
        taker = Taker(
            window, deliver=lambda *ticket_and_exchange: link.send(ticket_and_exchange), dismiss=link.close
        )
        backlog.attach(taker)
        try:
            while True:
                ticket, result = await link.receive(tuple[int, msgspec.Raw])
                if (exchange := backlog.settle(ticket)) and result != _PASSED_ON:
                    self._keep(result, exchange.model, backlog.control.pair.reference)
        finally:
            backlog.detach(taker)

    def _keep(self, result: msgspec.Raw, model: str, reference: str) -> None:
        if len(self._results) < MAX_UNREPORTED_RESULTS and self._result_bytes < MAX_UNREPORTED_BYTES:
            self._results.append(result)
            self._result_bytes += len(result)
        else:
            self._tally.count_shadow(model, reference, Reason.MONITOR_BEHIND)

    async def _answer_monitor(self, link: Link) -> None:
        while True:
            for control in await link.receive(list[Control]):
                self.backlogs[control.pair].steer(control)
            results, self._results, self._result_bytes = self._results, [], 0
            queues = [backlog.state() for backlog in self.backlogs.values()]
            link.send(Report(self._path.name, self._tally.take(), results, queues, self._open_requests()))

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(EXPIRY_INTERVAL_SECONDS)
            for backlog in self.backlogs.values():
                backlog.expire()
