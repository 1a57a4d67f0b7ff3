"""The SPEC that names a backend: `URL`, `ENGINE=URL` or `ENGINE:MODEL`."""

import pkgutil
import re
from dataclasses import dataclass

from yarl import URL

from backends import engines

ENGINE_NAMES = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(engines.__path__))
CHOOSERS = ("guidance", "lmql")
LIBRARIES = (*CHOOSERS, "neural-speed")
"""These have no server, and run in another interpreter."""
_CHILDREN = "|".join(("transformers", "vllm", *LIBRARIES))


@dataclass(frozen=True)
class Remote:
    """A server that is already running. `url` is its root, without `/v1`."""

    url: str
    engine: str | None = None


@dataclass(frozen=True)
class Child:
    """An engine for Driftline to start."""

    engine: str
    model: str


def parse_spec(spec: str) -> Remote | Child:
    if child := re.fullmatch(rf"({_CHILDREN}):(?!https?://)(.+)", spec):
        return Child(engine=child[1], model=child[2])
    remote = re.fullmatch(r"(?:([\w.-]+)=)?(https?://.+)", spec, re.IGNORECASE)
    if remote is None:
        raise ValueError("expected http(s)://HOST, ENGINE=URL or ENGINE:MODEL, such as transformers:MODEL")
    return Remote(_root(URL(remote[2])), remote[1] and _engine_called(remote[1]))


def _engine_called(written: str) -> str:
    for name in ENGINE_NAMES:
        if re.sub(r"[\W_]", "", written.lower()) == name.replace("-", ""):
            return name
    raise ValueError(f"unknown engine {written!r}; known are {', '.join(ENGINE_NAMES)}")


def _root(url: URL) -> str:
    if not url.host:
        raise ValueError("the URL has no host")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("the URL may hold no credentials, query or fragment; name a key with key_env")
    return str(url).rstrip("/").removesuffix("/v1")
