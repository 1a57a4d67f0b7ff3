"""Finding the engine behind a URL, by its name or by what it says of itself."""

import functools
import importlib
import itertools
import re
from typing import Any, cast

from backends.client import Client
from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.errors import Rejected
from backends.listing import Listing, cards_of, models_of
from backends.protocol import Backend
from backends.spec import ENGINE_NAMES


def _load(name: str) -> type[OpenAIServer]:
    """Each file in `backends/engines` has a class whose dialect has the file's name."""
    module = importlib.import_module(f"backends.engines.{name.replace('-', '_')}")
    servers = (each for each in vars(module).values() if isinstance(each, type))
    return next(each for each in servers if issubclass(each, OpenAIServer) and each.dialect.name == name)


ENGINES = {name: _load(name) for name in ENGINE_NAMES}


async def recognise(client: Client, engine: str | None = None) -> Backend:
    """Ask a server for its models and return the backend that speaks its dialect."""
    try:
        cards = cards_of((await client.get("/v1/models")).read(cast(Any, Listing)))
    except Rejected:
        cards = []  # It is up, and has no such route.
    owners = {card.owned_by for card in cards} - {None}
    marked = (each for each in ENGINES.values() if each.dialect.owned_by in owners)
    alike = (each for each in ENGINES.values() if cards and each.recognises(cards))
    found = ENGINES[engine] if engine else next(itertools.chain(marked, alike), OpenAIServer)
    return await found(client, models_of(cards)).settle_in()


@functools.lru_cache(maxsize=64)
def dialect_of(fingerprint: str) -> Dialect:
    """The dialect of a server that can only be overheard, from the `system_fingerprint` in an answer."""
    dialects = (engine.dialect for engine in ENGINES.values())
    matches = (d for d in dialects if d.fingerprint and re.fullmatch(d.fingerprint, fingerprint))
    return next(matches, OpenAIServer.dialect)
