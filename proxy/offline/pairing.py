"""A primary and a reference, joined by the same pipeline that `serve` runs."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from backends.client import Client
from backends.model.files import ModelFiles
from backends.protocol import ServedModel
from proxy.config.settings import DEFAULT_ROUTE, NO_PRIMARY, BackendSettings, Route, Settings
from proxy.config.sources import load_settings
from proxy.errors import StartError
from proxy.messages import Exchange, Reason, Result
from proxy.metrics import PRIMARY
from proxy.offline.asking import Asker
from proxy.offline.sides import reach
from proxy.shadow.contact import contact_with
from proxy.shadow.matching import match_model
from proxy.shadow.pipeline import Pipeline
from proxy.shadow.primary import Primary, replay_budget
from proxy.shadow.reference import Reference
from proxy.shadow.shelf import Shelf


@dataclass(frozen=True)
class Pairing:
    pipeline: Pipeline
    asker: Asker | None
    reference: Asker | None
    files: ModelFiles | None

    @property
    def primary(self) -> Asker:
        """For work that cannot be done on logged answers."""
        assert self.asker is not None
        return self.asker

    @property
    def second(self) -> Asker:
        """The reference, for work that cannot be done without one."""
        assert self.reference is not None
        return self.reference

    async def shadow(self, exchange: Exchange) -> Result:
        result = await self.pipeline.shadow(exchange)
        if self.reference and result.reason is Reason.UNAUTHORIZED:
            raise self.reference.side.error("the key is missing or wrong; name its variable with key_env")
        return result

    async def greet(self) -> bool:
        """True if the primary can chat."""
        if self.reference:
            await self.reference.greet()
        return await self.asker.greet() if self.asker else True


def load_route(
    flags: Mapping[str, Any], environment: Mapping[str, str], *, logged: bool = False
) -> tuple[Settings, Route]:
    """The settings of `serve`, and the one route that a command works on."""
    flags = dict(flags)
    name, flags["references"] = flags.pop("route", None), flags.pop("reference", None)
    settings = load_settings(
        flags | ({"primary": NO_PRIMARY} if logged and name is None else {}), environment
    )
    routes = settings.routes
    if name is None and (DEFAULT_ROUTE in routes or len(routes) == 1):
        name = DEFAULT_ROUTE if DEFAULT_ROUTE in routes else next(iter(routes))
    if name not in routes:
        raise StartError(f"--route: name one of {', '.join(routes)}")
    return settings, routes[name].model_copy(
        update={"primary": BackendSettings(spec=NO_PRIMARY)} if logged else {}
    )


@contextlib.asynccontextmanager
async def paired(route: Route, named: str = "", budget: int | None = None) -> AsyncIterator[Pairing]:
    """With the route's first reference. `named` is the model that the requests name, if any."""
    present = route.primary.spec != NO_PRIMARY
    wanted: list[tuple[str, BackendSettings]] = [(PRIMARY, route.primary)] if present else []
    wanted += [("reference", each) for each in route.references[:1]]
    shelf = Shelf(route)
    if route.model and not await shelf.find([]):
        problem = shelf.problem or "its files took too long to load"
        raise StartError(f"--model: {problem} (a served name goes after its SPEC, as model=NAME)")
    async with reach(wanted) as sides, contextlib.AsyncExitStack() as stack:
        if present:
            side = sides[0]
            served = side.model(lambda models: models.get(named) or models.get(route.model or ""))
            asker, models = Asker(side, served, budget), side.backend.models
            primary = Primary(contact_with(side.backend), side.client, route, replay_budget(route))
        else:
            asker, served, models, unused = None, ServedModel(named), {}, Client(NO_PRIMARY)
            stack.push_async_callback(unused.close)
            primary = Primary(contact_with(None), unused, route, replay_budget(route), present=False)
        pipeline, other = Pipeline(route, primary, None, shelf, quoting=True), None
        if route.references:
            side, settings = sides[-1], route.references[0]
            other = Asker(side, side.model(lambda theirs: match_model(served.name, models, theirs, settings)))
            pinned = settings.model_copy(
                update={
                    "model": other.model,
                    "models": {served.name: other.model},
                    "tokens_per_minute": None,
                    "requests_per_minute": None,
                }
            )
            pipeline.reference = Reference(pinned, contact_with(side.backend))
        files = await pipeline.shelf.find([other.served.files if other else None, served.files])
        yield Pairing(pipeline, asker, other, files)
