"""The local queue, worker and monitor side: a link to each relay's hub, made again whenever it breaks."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from proxy.messages import Control, Exchange, Pair, Report
from proxy.queue.interface import Handler
from proxy.queue.link import BROKEN, Hello, Link

RECONNECT_SECONDS = 0.1
COLLECT_SECONDS = 1.0


class LocalInbox:
    def __init__(self, hubs: Sequence[Path]) -> None:
        self._hubs = hubs
        self._salt = secrets.token_bytes()

    def pool(self, pair: Pair, kind: str) -> None:
        return None

    async def serve(self, pair: Pair, handle: Handler, window: int) -> NoReturn:
        await asyncio.gather(*(self._follow(hub, Hello(pair, window), handle) for hub in self._hubs))
        raise AssertionError("following a hub never ends")

    async def _follow(self, hub: Path, hello: Hello, handle: Handler) -> NoReturn:
        while True:
            try:
                with contextlib.closing(await Link.open(hub, hello)) as link:
                    await _handle_all(link, handle, self._salt)
            except* BROKEN:
                await asyncio.sleep(RECONNECT_SECONDS)


async def _handle_all(link: Link, handle: Handler, salt: bytes) -> None:
    async def settle(ticket: int, exchange: Exchange) -> None:
        exchange.salt = salt
        link.send((ticket, await handle(exchange)))

    async with asyncio.TaskGroup() as shadows:
        while True:
            shadows.create_task(settle(*await link.receive(tuple[int, Exchange])))


class LocalFeed:
    trouble = None

    def __init__(self, hubs: Sequence[Path]) -> None:
        self._hubs = hubs
        self._links: dict[Path, Link] = {}
        self._asking: dict[Path, asyncio.Task[Report]] = {}

    async def collect(self, controls: Sequence[Control]) -> list[Report]:
        for hub in self._hubs:
            if hub not in self._asking:
                self._asking[hub] = asyncio.create_task(self._ask(hub, controls))
        await asyncio.wait(self._asking.values(), timeout=COLLECT_SECONDS)
        return [self._asking.pop(hub).result() for hub in self._hubs if self._asking[hub].done()]

    def bookmark(self) -> None:
        return None

    def resume(self, memory: bytes) -> None:
        """A relay forgets what it has reported."""

    async def _ask(self, hub: Path, controls: Sequence[Control]) -> Report:
        try:
            if hub not in self._links:
                self._links[hub] = await Link.open(hub, Hello())
            self._links[hub].send(controls)
            report: Report = await self._links[hub].receive(Report)
        except BROKEN:
            if link := self._links.pop(hub, None):
                link.close()
            return Report(hub.name, lost=True)
        return report
