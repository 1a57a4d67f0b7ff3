"""The SPEC that names a backend: `URL`, `ENGINE=URL`, `transformers:MODEL` or `vllm:MODEL`."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from yarl import URL

EngineName = Literal["openai", "vllm", "llamacpp", "ollama", "transformers"]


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
    if child := re.fullmatch(r"(transformers|vllm):(?!https?://)(.+)", spec):
        return Child(engine=child[1], model=child[2])
    remote = re.fullmatch(r"(?:([\w.-]+)=)?(https?://.+)", spec, re.IGNORECASE)
    if remote is None:
        raise ValueError("expected http(s)://HOST, ENGINE=URL, transformers:MODEL or vllm:MODEL")
    engine = remote[1] and remote[1].lower().replace(".", "")
    if engine and engine not in get_args(EngineName):
        raise ValueError(f"unknown engine {remote[1]!r}; known are {', '.join(get_args(EngineName))}")
    return Remote(_root(URL(remote[2])), engine)


def _root(url: URL) -> str:
    if not url.host:
        raise ValueError("the URL has no host")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("the URL may hold no credentials, query or fragment; name a key with key_env")
    return str(url).rstrip("/").removesuffix("/v1")
