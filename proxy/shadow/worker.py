"""The worker's main loop: a pipeline for each pair, fed from the queue."""

import asyncio
from collections.abc import Mapping

from backends.client import Client
from backends.spec import Child
from proxy.config.settings import BackendSettings, Settings
from proxy.messages import Pair
from proxy.metrics import PRIMARY
from proxy.queue.interface import Inbox
from proxy.shadow.contact import REFRESH_SECONDS, RETRY_SECONDS, Contact
from proxy.shadow.pipeline import Pipeline
from proxy.shadow.shelf import Shelf

# A child may have weights to download first.
CHILD_START_SECONDS = 900


async def work(settings: Settings, child_urls: Mapping[str, str], inbox: Inbox) -> None:
    def client(backend: BackendSettings) -> Client:
        return Client(backend.url(child_urls), backend.key, backend.ca_bundle)

    async with asyncio.TaskGroup() as tasks:
        for name, route in settings.routes.items():
            engine = route.primary.target.engine
            # The primary is asked for its models once a minute at most, and nothing waits for it.
            primary = Contact(
                PRIMARY, client(route.primary), engine, patience=0, restarts=False, rest=REFRESH_SECONDS
            )
            shelf = Shelf(route)
            for reference in route.references:
                child = isinstance(reference.target, Child)
                contact = Contact(
                    reference.name,
                    client(reference),
                    reference.target.engine,
                    patience=CHILD_START_SECONDS if child else reference.deadline,
                    restarts=child,
                    rest=RETRY_SECONDS,
                )
                pipeline = Pipeline(route, reference, primary, contact, shelf)
                tasks.create_task(pipeline.warm_up())
                # Twice the concurrency, so that the next exchange is here when a slot comes free.
                window = 2 * reference.concurrency
                tasks.create_task(inbox.serve(Pair(name, reference.name), pipeline.shadow, window))
