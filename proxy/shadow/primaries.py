"""Which primary to ask about an exchange. In a fleet, that is the one beside the relay that sent it."""

import asyncio
import socket
from collections.abc import Mapping
from functools import partial

from backends.client import Client
from backends.lookup import recognise
from backends.spec import Remote, parse_spec
from proxy.config.settings import NO_PRIMARY, Route
from proxy.messages import Exchange
from proxy.metrics import PRIMARY
from proxy.shadow.budget import Budget
from proxy.shadow.contact import REFRESH_SECONDS, Contact, contact_with
from proxy.shadow.primary import Primary

MOST_PRIMARIES = 512


class Primaries:
    """Of one route."""

    def __init__(self, route: Route, child_urls: Mapping[str, str], replays: Budget) -> None:
        self._route, self._child_urls, self._replays = route, child_urls, replays
        self._known: dict[tuple[str, str], tuple[Primary, Client]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, exchange: Exchange) -> Primary:
        key = exchange.primary, exchange.only_from
        self._known[key] = known = self._known.pop(key, None) or self._meet(*key)
        if len(self._known) > MOST_PRIMARIES:
            _, oldest = self._known.pop(next(iter(self._known)))
            self._closing.add(closing := asyncio.create_task(oldest.close()))
            closing.add_done_callback(self._closing.discard)
        return known[0]

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(client.close() for _, client in self._known.values()))

    def _meet(self, spec: str, only_from: str) -> tuple[Primary, Client]:
        own = settings = self._route.primary
        if spec:
            # The key was given for one address, and an address from the queue does not get it.
            key_env = own.key_env if _url_of(spec) == _url_of(own.spec) else None
            settings = own.model_copy(update={"spec": spec, "key_env": key_env})
        present = only_from in ("", socket.gethostname())
        client = Client(
            settings.url(self._child_urls) if present else NO_PRIMARY, settings.key, own.ca_bundle
        )
        # It is asked for its models once a minute at most, and nothing waits for it.
        contact = Contact(PRIMARY, partial(recognise, client, settings.target.engine), rest=REFRESH_SECONDS)
        route = self._route.model_copy(update={"primary": settings})
        primary = Primary(
            contact if present else contact_with(None), client, route, self._replays, present=present
        )
        return primary, client


def _url_of(spec: str) -> str | None:
    return target.url if isinstance(target := parse_spec(spec), Remote) else None
