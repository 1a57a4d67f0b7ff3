"""Saving, moving and dropping baselines, and accepting a difference."""

from collections.abc import Callable
from functools import partial
from sqlite3 import Connection
from typing import Annotated, Literal

import fastapi
import structlog
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from proxy.monitor.admin.replies import json_reply, read_json
from proxy.monitor.monitor import Monitor
from proxy.store import baselines
from proxy.verdict.baseline import Acceptable, Baseline


class _Choice(Struct, kw_only=True, forbid_unknown_fields=True):
    model: str | None = None
    reference: str | None = None


class _Save(_Choice, kw_only=True):
    accept: list[Acceptable] = []


class _Accept(_Choice, kw_only=True):
    causes: Annotated[list[Acceptable], Meta(min_length=1)]


class _File(Struct):
    format: Literal[1]
    baselines: list[Baseline]


def routes(monitor: Monitor) -> fastapi.APIRouter:
    router, judges = fastapi.APIRouter(prefix="/api"), monitor.judges

    async def edit(change: Callable[[Connection], None]) -> None:
        await monitor.keeper.disk.use(change)
        judges.use(await monitor.keeper.disk.use(baselines.read))

    async def save(pairs: list[tuple[str, str]], accept: list[Acceptable], none: str) -> fastapi.Response:
        outcomes = judges.measure(pairs, accept)
        made = {names: each for names, each in outcomes.items() if isinstance(each, Baseline)}
        if not made:
            raise HTTPException(409, "; ".join(map(str, outcomes.values())) or none)
        await edit(partial(baselines.save, baselines=made.values()))
        for names, baseline in made.items():
            judges.of(names).recalibrate()
            log = structlog.get_logger().bind(model=names[0], reference=names[1])
            log.info("baseline saved", accepted=baseline.accepted)
        await monitor.write()
        listed = [
            {"model": names[0], "reference": names[1], "refused": None if names in made else str(each)}
            for names, each in outcomes.items()
        ]
        return json_reply({"pairs": listed})

    @router.post("/baseline")
    async def save_baseline(http: fastapi.Request) -> fastapi.Response:
        ask = await read_json(http, _Save)
        return await save(
            judges.matching(ask.model, ask.reference), ask.accept, "no such pair has had traffic"
        )

    @router.post("/accept")
    async def accept(http: fastapi.Request) -> fastapi.Response:
        """Unlike saving a baseline, it leaves alone the pairs that have no such drift."""
        ask, verdicts = await read_json(http, _Accept), judges.verdicts()
        chosen = judges.matching(ask.model, ask.reference)
        drifting = [names for names in chosen if set(ask.causes).intersection(verdicts[names].causes)]
        return await save(drifting, ask.causes, "no such pair has a drift with that cause")

    @router.delete("/baseline")
    async def drop_baseline(http: fastapi.Request) -> fastapi.Response:
        ask = await read_json(http, _Choice)
        in_use = (
            judges.by_pair[names].tolerances.baseline for names in judges.matching(ask.model, ask.reference)
        )
        if not (keys := {each.key for each in in_use if each}):
            raise HTTPException(404, "no such pair has a baseline")
        await edit(partial(baselines.delete, keys=keys))
        return await export()

    @router.get("/baselines")
    async def export() -> fastapi.Response:
        return json_reply(_File(1, list((await monitor.keeper.disk.use(baselines.read)).values())))

    @router.post("/baselines")
    async def load(http: fastapi.Request) -> fastapi.Response:
        await edit(partial(baselines.save, baselines=(await read_json(http, _File)).baselines))
        return await export()

    return router
