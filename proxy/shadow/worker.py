"""The worker's main loop: a pipeline for each pair, fed from the queue."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import partial

from backends.client import Client
from backends.lookup import recognise
from backends.spec import Child
from proxy.config.settings import BackendSettings, ReferenceSettings, Settings
from proxy.metrics import PRIMARY
from proxy.queue.interface import Inbox
from proxy.shadow.breaker import Breaker
from proxy.shadow.contact import REFRESH_SECONDS, Contact
from proxy.shadow.experiments import Experiments
from proxy.shadow.pipeline import Pipeline
from proxy.shadow.primary import Primary
from proxy.shadow.reference import Reference
from proxy.shadow.shelf import Shelf

# A child may have weights to download first.
CHILD_START_SECONDS = 900
WINDOW_WITHOUT_REFERENCE = 8


async def work(settings: Settings, child_urls: Mapping[str, str], inbox: Inbox) -> None:
    clients = contextlib.AsyncExitStack()

    def client(backend: BackendSettings) -> Client:
        made = Client(backend.url(child_urls), backend.key, backend.ca_bundle)
        clients.push_async_callback(made.close)
        return made

    primaries, shelves = {}, {}
    for name, route in settings.routes.items():
        own, engine = client(route.primary), route.primary.target.engine
        # The primary is asked for its models once a minute at most, and nothing waits for it.
        contact = Contact(PRIMARY, partial(recognise, own, engine), rest=REFRESH_SECONDS)
        primaries[name], shelves[name] = Primary(contact, own, route), Shelf(route)

    async with clients, asyncio.TaskGroup() as tasks:
        for pair, each in settings.pairs():
            reference = _reference(each, client(each)) if each else None
            name = pair.route
            pipeline = Pipeline(settings.routes[name], primaries[name], reference, shelves[name])
            tasks.create_task(pipeline.warm_up())
            # Twice the concurrency, so that the next exchange is here when a slot comes free.
            window = 2 * each.concurrency if each else WINDOW_WITHOUT_REFERENCE
            tasks.create_task(inbox.serve(pair, pipeline.shadow, window))


def _reference(settings: ReferenceSettings, client: Client) -> Reference:
    child = isinstance(settings.target, Child)
    patience = CHILD_START_SECONDS if child else settings.deadline
    find = partial(recognise, client, settings.target.engine)
    return Reference(
        settings,
        Contact(settings.name, find, patience=patience, restarts=child),
        experiments=Experiments(frugal=True),
        breaker=Breaker(settings.name),
    )
