"""The monitor's routes, which the admin port leads to."""

import asyncio
from pathlib import Path
from typing import NoReturn

import fastapi
import msgspec
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from backends.errors import error_body
from proxy.errors import StartError
from proxy.monitor.baselines import BaselineFile
from proxy.monitor.exposition import LedgerCollector
from proxy.monitor.judges import Judges
from proxy.monitor.ledger import Ledger
from proxy.monitor.status import status
from proxy.monitor.verdict_gauges import VerdictCollector
from proxy.queue.interface import Feed
from proxy.verdict.baseline import Acceptable

COLLECT_INTERVAL_SECONDS = 0.25


class _BaselineRequest(msgspec.Struct, forbid_unknown_fields=True):
    model: str | None = None
    reference: str | None = None
    accept: list[Acceptable] = []


class Monitor:
    def __init__(self, feed: Feed, data_dir: Path) -> None:
        self.ledger = Ledger()
        self.judges = Judges(BaselineFile(data_dir))
        self._feed = feed
        self._turn = asyncio.Lock()

    async def follow(self) -> NoReturn:
        while True:
            await self.catch_up()
            self.judges.verdicts()  # So that a change is logged though nobody asks.
            await asyncio.sleep(COLLECT_INTERVAL_SECONDS)

    async def catch_up(self) -> None:
        """Take in everything that has happened up to now."""
        async with self._turn:
            for report in await self._feed.collect():
                self.ledger.enter(report)
                for result in report.results:
                    self.judges.enter(result)


def create_app(monitor: Monitor) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None, dependencies=[fastapi.Depends(monitor.catch_up)])

    @app.get("/metrics")
    async def read_metrics() -> fastapi.Response:
        page = generate_latest(LedgerCollector(monitor.ledger)) + generate_latest(
            VerdictCollector(monitor.judges)
        )
        return fastapi.Response(page, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/api/status")
    async def read_status() -> fastapi.Response:
        return _json(200, msgspec.json.encode(status(monitor.ledger, monitor.judges.verdicts())))

    @app.post("/api/baseline")
    async def save_baseline(http: fastapi.Request) -> fastapi.Response:
        # Browsers put an Origin on every POST, so no web page can do this in the operator's name.
        if "origin" in http.headers:
            return _refusal(403, "a web page may not save a baseline")
        try:
            ask = msgspec.json.decode(await http.body() or b"{}", type=_BaselineRequest)
            outcomes = monitor.judges.save_baselines(ask.model, ask.reference, ask.accept)
        except msgspec.DecodeError as error:
            return _refusal(400, str(error))
        except (OSError, StartError) as error:
            return _refusal(500, f"nothing was saved: {error}")
        if all(outcomes.values()):
            return _refusal(409, "; ".join(filter(None, outcomes.values())) or "no such pair has had traffic")
        pairs = [
            {"model": model, "reference": name, "refused": why} for (model, name), why in outcomes.items()
        ]
        return _json(200, msgspec.json.encode({"file": str(monitor.judges.file.path), "pairs": pairs}))

    return app


def _refusal(status: int, message: str) -> fastapi.Response:
    return _json(status, error_body(status, message))


def _json(status: int, body: bytes) -> fastapi.Response:
    return fastapi.Response(body, status, media_type="application/json")
