"""The monitor's routes, which the admin port leads to."""

import time
from functools import partial
from typing import Annotated

import fastapi
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from proxy.monitor.admin import baselines, controls, findings, overview
from proxy.monitor.admin.replies import error_reply, json_reply
from proxy.monitor.control_gauges import ControlCollector
from proxy.monitor.disk import Unavailable
from proxy.monitor.exposition import LedgerCollector
from proxy.monitor.monitor import Monitor
from proxy.monitor.status import status
from proxy.monitor.verdict_gauges import VerdictCollector
from proxy.report import html
from proxy.report.document import Section
from proxy.store import history
from proxy.store.findings import NOT_FOUND

REFRESH_SECONDS = 30
MOST_CHANGES = 1000

Span = Annotated[str | None, fastapi.Query(pattern=f"^({'|'.join(history.SPANS)})$")]
Wanted = Annotated[findings.Wanted, fastapi.Query()]


def create_app(monitor: Monitor) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None, redirect_slashes=False)
    app.router.dependencies.append(fastapi.Depends(monitor.catch_up))
    app.include_router(controls.routes(monitor))
    app.include_router(baselines.routes(monitor))
    _add_reading(app, monitor)
    _add_pages(app, monitor)
    for error in (HTTPException, RequestValidationError, Unavailable):
        app.add_exception_handler(error, _refuse)
    return app


def _add_reading(app: fastapi.FastAPI, monitor: Monitor) -> None:
    @app.get("/readyz")
    async def say_ready() -> fastapi.Response:
        return json_reply({"status": "ready"})

    @app.get("/metrics")
    async def read_metrics() -> fastapi.Response:
        collectors = (
            LedgerCollector(monitor.ledger, queue_up=not monitor.feed.trouble),
            VerdictCollector(monitor.judges),
            ControlCollector(monitor.controls),
            monitor.splits,
        )
        return fastapi.Response(
            b"".join(map(generate_latest, collectors)), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    @app.get("/api/status")
    async def read_status() -> fastapi.Response:
        troubles = {"store_error": monitor.keeper.trouble, "queue_error": monitor.feed.trouble}
        more = {"controls": controls.shown(monitor.controls), **troubles}
        return json_reply(status(monitor.ledger, monitor.judges.verdicts()) | more)

    @app.get("/api/history")
    async def read_history() -> fastapi.Response:
        keeper, pairs = monitor.keeper, []
        for names in list(monitor.judges.by_pair):
            read = partial(history.changes, pair=keeper.setups.pair(names), limit=MOST_CHANGES)
            pairs.append({"model": names[0], "reference": names[1], "changes": await keeper.disk.use(read)})
        return json_reply({"pairs": pairs})

    @app.get("/api/findings")
    async def list_findings(wanted: Wanted) -> fastapi.Response:
        return json_reply({"findings": await findings.latest(monitor, wanted)})

    @app.get("/api/findings/{either_id:path}")
    async def look_up(either_id: str) -> fastapi.Response:
        if not (found := await findings.look_up(monitor, either_id)):
            raise HTTPException(404, NOT_FOUND)
        return json_reply(found.as_json())

    @app.get("/api/captures")
    async def list_captures() -> fastapi.Response:
        return json_reply({"findings": await findings.captured(monitor)})

    @app.delete("/api/captures")
    async def erase_captures() -> fastapi.Response:
        monitor.keeper.content_from = time.time()
        await monitor.write()
        await monitor.keeper.disk.call(monitor.keeper.content.erase)
        return json_reply({"findings": []})


def _add_pages(app: fastapi.FastAPI, monitor: Monitor) -> None:
    """All are at the top level and link by relative addresses, so that they work under any prefix."""

    @app.get("/")
    async def show_overview(
        model: str | None = None, reference: str | None = None, span: Span = None
    ) -> fastapi.Response:
        return HTMLResponse(html.page(await overview.page(monitor, model, reference, span), REFRESH_SECONDS))

    @app.get("/findings")
    async def show_findings(wanted: Wanted) -> fastapi.Response:
        return HTMLResponse(html.page(findings.list_page(await findings.latest(monitor, wanted), wanted)))

    @app.get("/finding")
    async def show_finding(either_id: Annotated[str, fastapi.Query(alias="id")] = "") -> fastapi.Response:
        found = await findings.look_up(monitor, either_id)
        return HTMLResponse(html.page(findings.one_page(found, either_id)), 200 if found else 404)


def _refuse(http: fastapi.Request, error: Exception) -> fastapi.Response:
    if isinstance(error, HTTPException):
        code, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        code, message = 400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    else:
        code, message = 503, f"the store cannot be used: {error}"
    if "text/html" in http.headers.get("accept", ""):
        return HTMLResponse(html.page(Section("Driftline", [message, findings.HOME])), code)
    return error_reply(code, message)
