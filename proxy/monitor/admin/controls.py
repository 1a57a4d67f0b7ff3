"""Changing what is shadowed and captured while Driftline runs."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import fastapi
import structlog
from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException

from backends.request import Json
from backends.sampling import Share
from proxy.messages import Control
from proxy.monitor.admin.replies import json_reply, read_json
from proxy.monitor.monitor import Monitor

LONGEST_CAPTURE_SECONDS = 24 * 3600


class _Choice(Struct, kw_only=True, forbid_unknown_fields=True):
    """Of pairs. With neither name, all."""

    route: str | None = None
    reference: str | None = None

    def covers(self, control: Control) -> bool:
        return self.route in (None, control.pair.route) and self.reference in (None, control.pair.reference)


class _Sample(_Choice, kw_only=True):
    sample: Share | None
    """None goes back to the setting."""


class _Capture(_Choice, kw_only=True):
    seconds: Annotated[float, Meta(ge=0, le=LONGEST_CAPTURE_SECONDS)]


def routes(monitor: Monitor) -> fastapi.APIRouter:
    router = fastapi.APIRouter(prefix="/api")
    configured = {control.pair: control for control in monitor.settings.controls()}

    async def change(choice: _Choice, edit: Callable[[Control], Control]) -> fastapi.Response:
        if not any(map(choice.covers, monitor.controls)):
            known = "; ".join(f"route {pair.route}, reference {pair.reference}" for pair in configured)
            raise HTTPException(404, f"no such route or reference; there are: {known}")
        await monitor.steer([edit(each) if choice.covers(each) else each for each in monitor.controls])
        structlog.get_logger().info("controls changed", controls=shown(monitor.controls))
        return json_reply({"controls": shown(monitor.controls)})

    def setting(**values: Any) -> Callable[[Control], Control]:
        return lambda control: replace(control, **values)

    @router.post("/pause")
    async def pause(http: fastapi.Request) -> fastapi.Response:
        return await change(await read_json(http, _Choice), setting(paused=True))

    @router.post("/resume")
    async def resume(http: fastapi.Request) -> fastapi.Response:
        return await change(await read_json(http, _Choice), setting(paused=False))

    @router.post("/sample")
    async def sample(http: fastapi.Request) -> fastapi.Response:
        ask = await read_json(http, _Sample)
        if ask.sample is None:
            return await change(ask, lambda each: replace(each, sample=configured[each.pair].sample))
        return await change(ask, setting(sample=ask.sample))

    @router.post("/capture")
    async def capture(http: fastapi.Request) -> fastapi.Response:
        ask = await read_json(http, _Capture)
        if not ask.seconds:
            monitor.keeper.content_from = time.time()
        return await change(ask, setting(capture_until=ask.seconds and time.time() + ask.seconds))

    return router


def shown(controls: Sequence[Control]) -> list[Json]:
    now = time.time()
    return [
        {
            "route": each.pair.route,
            "reference": each.pair.reference,
            "sample": each.sample,
            "paused": each.paused,
            "capturing": now < each.capture_until,
            "capture_until": each.capture_until if now < each.capture_until < math.inf else None,
        }
        for each in controls
    ]
