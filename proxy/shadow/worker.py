"""The worker's main loop: a pipeline for each pair, fed from the queue."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from functools import partial

from backends.client import Client
from backends.errors import BackendError
from backends.lookup import recognise
from backends.spec import Child
from proxy.config.settings import ReferenceSettings, Route, Settings
from proxy.messages import Exchange, Pair, Result
from proxy.metrics import PRIMARY
from proxy.queue.interface import Inbox, Pool
from proxy.shadow.breaker import Breaker
from proxy.shadow.contact import Contact
from proxy.shadow.experiments import Experiments
from proxy.shadow.pipeline import Pipeline
from proxy.shadow.primaries import Primaries
from proxy.shadow.primary import replay_budget
from proxy.shadow.reference import Reference
from proxy.shadow.shelf import Shelf

# A child may have weights to download first.
CHILD_START_SECONDS = 900
WINDOW_WITHOUT_REFERENCE = 8


async def work(settings: Settings, child_urls: Mapping[str, str], inbox: Inbox) -> None:
    async with contextlib.AsyncExitStack() as clients, asyncio.TaskGroup() as tasks:
        for name, route in settings.routes.items():
            replays = replay_budget(route, inbox.pool(Pair(name, PRIMARY), "replays"))
            primaries, shelf = Primaries(route, child_urls, replays), Shelf(route)
            clients.push_async_callback(primaries.close)
            for pair, each in (each for each in settings.pairs() if each[0].route == name):
                reference, window = None, WINDOW_WITHOUT_REFERENCE
                if each:
                    client = Client(each.url(child_urls), each.key, each.ca_bundle)
                    clients.push_async_callback(client.close)
                    reference = _reference(each, client, partial(inbox.pool, pair))
                    window = 2 * each.concurrency  # So that the next exchange is here when a slot comes free.
                    tasks.create_task(_warm_up(reference, shelf))
                tasks.create_task(
                    inbox.serve(pair, partial(_shadow, route, primaries, reference, shelf), window)
                )


async def _shadow(
    route: Route, primaries: Primaries, reference: Reference | None, shelf: Shelf, exchange: Exchange
) -> Result:
    return await Pipeline(route, primaries.of(exchange), reference, shelf).shadow(exchange)


async def _warm_up(reference: Reference, shelf: Shelf) -> None:
    """Meet the reference and load the model's files before the first exchange needs them."""
    with contextlib.suppress(BackendError):
        models = (await reference.contact.backend()).models.values()
        await shelf.find([model.files for model in models][:1])


def _reference(settings: ReferenceSettings, client: Client, pool: Callable[[str], Pool | None]) -> Reference:
    child = isinstance(settings.target, Child)
    patience = CHILD_START_SECONDS if child else settings.deadline
    find = partial(recognise, client, settings.target.engine)
    return Reference(
        settings,
        Contact(settings.name, find, patience=patience, restarts=child),
        experiments=Experiments(frugal=True),
        breaker=Breaker(settings.name),
        pool=pool,
    )
