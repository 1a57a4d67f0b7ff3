"""The monitor's routes, which the admin port leads to."""

import asyncio
from typing import NoReturn

import fastapi
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from backends.request import Json
from proxy.monitor.exposition import LedgerCollector
from proxy.monitor.ledger import Ledger
from proxy.monitor.status import status
from proxy.queue.interface import Feed

COLLECT_INTERVAL_SECONDS = 0.25


class Monitor:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._ledger = Ledger()
        self._turn = asyncio.Lock()

    async def follow(self) -> NoReturn:
        while True:
            await self.catch_up()
            await asyncio.sleep(COLLECT_INTERVAL_SECONDS)

    async def catch_up(self) -> Ledger:
        """The ledger with everything that has happened up to now."""
        async with self._turn:
            for report in await self._feed.collect():
                self._ledger.enter(report)
        return self._ledger


def create_app(monitor: Monitor) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None)

    @app.get("/metrics")
    async def read_metrics() -> fastapi.Response:
        page = generate_latest(LedgerCollector(await monitor.catch_up()))
        return fastapi.Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/api/status")
    async def read_status() -> Json:
        return status(await monitor.catch_up())

    return app
