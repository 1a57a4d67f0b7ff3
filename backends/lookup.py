"""Finding the engine behind a URL, by its name or by what it says of itself."""

import functools
import re

from msgspec import Struct

from backends.client import Client
from backends.dialect import Dialect
from backends.engines.llamacpp import LlamaCpp
from backends.engines.ollama import Ollama
from backends.engines.openai import OpenAIServer
from backends.engines.transformers import Transformers
from backends.engines.vllm import Vllm
from backends.errors import Rejected
from backends.protocol import Backend, ServedModel

ENGINES = {engine.dialect.name: engine for engine in (OpenAIServer, Vllm, LlamaCpp, Transformers, Ollama)}


class _Meta(Struct):
    n_ctx: int | None = None


class _Model(Struct):
    id: str
    owned_by: str | None = None
    root: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    meta: _Meta | None = None


class _Listing(Struct):
    data: list[_Model] = []


async def recognise(client: Client, engine: str | None = None) -> Backend:
    """Ask a server for its models and return the backend that speaks its dialect."""
    try:
        listed = (await client.get("/v1/models")).read(_Listing).data
    except Rejected:
        listed = []  # It is up, and has no such route.
    known = (name for name, candidate in ENGINES.items() if _is_listing_of(candidate.dialect, listed))
    models = {
        model.id: ServedModel(model.id, model.root, model.max_model_len or (model.meta or _Meta()).n_ctx)
        for model in listed
    }
    for model in listed:
        if model.parent != model.id and (base := models.get(model.parent or "")):
            models[model.id] = ServedModel(model.id, model.root, base.context, base)
    return ENGINES[engine or next(known, "openai")](client, models)


def _is_listing_of(dialect: Dialect, listed: list[_Model]) -> bool:
    if dialect.owned_by and any(model.owned_by == dialect.owned_by for model in listed):
        return True
    pattern = dialect.model_names
    return bool(pattern and listed and all(re.fullmatch(pattern, model.id) for model in listed))


@functools.lru_cache(maxsize=64)
def dialect_of(fingerprint: str) -> Dialect:
    """The dialect of a server that can only be overheard, from the `system_fingerprint` in an answer."""
    dialects = (engine.dialect for engine in ENGINES.values())
    matches = (d for d in dialects if d.fingerprint and re.fullmatch(d.fingerprint, fingerprint))
    return next(matches, OpenAIServer.dialect)
