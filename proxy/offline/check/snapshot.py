"""A primary's greedy answers, kept so that they can later stand in for a reference."""

import json
import time
from pathlib import Path
from typing import Annotated

import msgspec

from backends.answer import Answer
from backends.engines.openai import OpenAIServer
from backends.errors import BadAnswer, BadRequest, ServerError
from backends.protocol import GenerateRequest, Generation, ServedModel
from backends.request import Json, Request, request_of
from backends.wire import parse_answer
from proxy.compare.generated import text_of
from proxy.errors import StartError
from proxy.evidence import Reading, SelfTest
from proxy.offline.asking import Asked
from proxy.offline.inputs.rows import read_rows
from proxy.shadow.selftest import SelfTester
from proxy.verdict.verdict import timestamp

FORMAT = 1
# About ten tokens: rounding seldom parts answers so early, and other weights mostly do.
OPENING_CHARACTERS = 40


class _Version(msgspec.Struct):
    format: int


class Entry(msgspec.Struct):
    request: Json
    response: str
    """As it was served."""
    streamed: bool
    steady: bool
    """A second answer opened in the same way."""


class Snapshot(_Version, kw_only=True):
    saved_at: str
    model: str
    failing: list[str]
    """The checks and contrasts that the primary failed even then, which are no change."""
    exchanges: Annotated[list[Entry], msgspec.Meta(min_length=1)]


def entry_of(request: Request, first: Asked, second: Asked) -> Entry:
    served = first.exchange.answer.data.decode()
    return Entry(
        request.body, served, first.exchange.streamed, _opening(first.answer) == _opening(second.answer)
    )


def snapshot_text(model: str, failing: list[str], entries: list[Entry]) -> str:
    now = timestamp(time.time())
    snapshot = Snapshot(FORMAT, saved_at=now, model=model, failing=failing, exchanges=entries)
    return json.dumps(msgspec.to_builtins(snapshot), indent=1) + "\n"


class Recorded(OpenAIServer):
    """A snapshot as a backend that generates."""

    def __init__(self, path: Path) -> None:
        self.models = {}
        self._entries: dict[bytes, tuple[Answer, bool]] = {}
        try:
            content = read_rows(path)[0].value
            if (version := msgspec.convert(content, _Version).format) != FORMAT:
                raise StartError(f"{path}: written in format {version}, and this release reads {FORMAT}")
            self.snapshot = msgspec.convert(content, Snapshot)
            self.requests = [request_of(entry.request) for entry in self.snapshot.exchanges]
            for request, entry in zip(self.requests, self.snapshot.exchanges, strict=True):
                answer = parse_answer(entry.response.encode(), streamed=entry.streamed)
                self._entries[_key(request)] = answer, entry.steady
        except (ValueError, BadRequest, BadAnswer, ServerError) as error:
            raise StartError(f"{path}: not a snapshot: {error}") from error

    def opening(self, request: Request, answer: Answer) -> Reading | None:
        recorded, steady = self._entries[_key(request)]
        return Reading(_opening(answer) != _opening(recorded)) if steady else None

    async def generate(self, ask: GenerateRequest) -> Generation:
        return Generation(self._entries[_key(ask.request)][0], None, 0.0)


class Untested(SelfTester):
    """A snapshot is the standard by definition."""

    async def result(self, model: ServedModel, run: object, *, doubt: bool) -> SelfTest:
        return SelfTest("snapshot")


def _key(request: Request) -> bytes:
    return msgspec.json.encode([request.prompting, request.sent, request.stream], order="sorted")


def _opening(answer: Answer) -> str:
    return text_of(answer.choices[0])[:OPENING_CHARACTERS]
