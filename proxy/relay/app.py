"""The ASGI callable that clients talk to."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.request import Api
from proxy import metrics
from proxy.config.settings import DEFAULT_ROUTE
from proxy.messages import Body, Exchange, Reason
from proxy.metrics import OTHER, PRIMARY, Tally
from proxy.relay.asgi import Receive, Scope, Send, header
from proxy.relay.handoff import Recorder, Recording, Tap
from proxy.relay.intake import ClientLeft, Intake, OverLimit
from proxy.relay.models import ModelLabels, model_of
from proxy.relay.upstream import Passage, Upstream

ID_HEADER = b"x-driftline-id"
# Without /v1, /completions and /embeddings are llama.cpp's own routes, in other formats.
_SHADOWED: Sequence[tuple[str, Api]] = (
    ("/chat/completions", "chat"),
    ("/v1/completions", "completions"),
    ("/responses", "responses"),
    ("/v1/embeddings", "embeddings"),
)


@dataclass(frozen=True)
class Destination:
    primary: Upstream
    taps: Sequence[Tap]


class Relay:
    def __init__(self, routes: Mapping[str, Destination], intake: Intake, tally: Tally) -> None:
        self._routes = routes
        self._fallback = routes.get(DEFAULT_ROUTE) or next(iter(routes.values()))
        self._intake = intake
        self._tally = tally
        self._labels = ModelLabels(routes)
        self._random = random.Random()
        self._recorder = Recorder(tally, self._random.random)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        # The time comes first, so that the store's index of ids grows at its end.
        request_id = b"%024x" % (int(time.time()) << 64 | self._random.getrandbits(64))
        added = [(ID_HEADER, request_id)]
        try:
            body = await self._intake.take(scope, receive)
        except ClientLeft:
            return None
        except OverLimit as refusal:
            self._tally.count(metrics.REFUSALS, (refusal.limit,))
            return await refusal.answer(scope, send, added)

        read_at = time.perf_counter()
        request = Body(body, header(scope, b"content-encoding").decode("latin-1"))
        name = model_of(request)
        route = self._routes.get(name, self._fallback)
        endpoint = _completion_endpoint(scope)
        recording = Recording(self._recorder, route.taps if endpoint else (), request, name, scope["headers"])
        try:
            record = recording.add if recording.selected else None
            passage = await route.primary.forward(scope, body, send, added, record)
        except BaseException:
            recording.give_up(OTHER, Reason.INTERNAL_ERROR)
            raise
        finally:
            self._intake.release(body)

        model = self._labels.label(name, served=200 <= passage.status < 300)
        self._count(model, endpoint, passage, started, read_at)
        if reason := _reason_to_skip(passage):
            recording.give_up(model, reason)
        elif endpoint and recording.selected:
            recording.finish(_exchange(request_id.decode(), model, endpoint, request, passage))
        else:
            recording.end(model)
        return None

    def _count(
        self, model: str, endpoint: Api | None, passage: Passage, started: float, read_at: float
    ) -> None:
        tally, labels = self._tally, (model, PRIMARY)
        tally.count(metrics.REQUESTS, (model, PRIMARY, endpoint or OTHER))
        if error := _error(passage):
            tally.count(metrics.ERRORS, (model, PRIMARY, error))
        elif endpoint:
            tally.observe(metrics.DURATION, labels, passage.heard_at - started)
        if first_token_at := _first_token_at(endpoint, passage):
            tally.observe(metrics.FIRST_TOKEN, labels, first_token_at - started)
        if passage.head_sent_at:
            tally.observe(metrics.ADDED, (), passage.head_sent_at - read_at - passage.waited)


def _completion_endpoint(scope: Scope) -> Api | None:
    if scope["method"] != "POST":
        return None
    path = scope["path"]
    for suffix, endpoint in _SHADOWED:
        if path.endswith(suffix):
            return endpoint
    return None


def _first_token_at(endpoint: Api | None, passage: Passage) -> float | None:
    """A Responses stream opens before the model has read the prompt."""
    return passage.first_byte_at if passage.streamed and endpoint in ("chat", "completions") else None


def _error(passage: Passage) -> str | None:
    if passage.status >= 400:
        return str(passage.status)
    # The official clients hang up on [DONE], without waiting for the end of the body.
    if passage.failure == "client_left" and passage.said_done:
        return None
    return passage.failure


def _reason_to_skip(passage: Passage) -> Reason | None:
    if passage.failure == "client_left" and passage.status < 300:
        # Whether the answer was complete by then is for the worker to find out.
        return None if passage.first_byte_at else Reason.CLIENT_LEFT
    return Reason.PRIMARY_ERROR if passage.failure or passage.status >= 300 else None


def _exchange(request_id: str, model: str, endpoint: Api, request: Body, passage: Passage) -> Exchange:
    """Its answer is still in the recording."""
    streaming_since = _first_token_at(endpoint, passage)
    return Exchange(
        request_id,
        model,
        endpoint,
        request,
        Body(b"", passage.encoding),
        passage.streamed,
        time.time(),
        passage.replica,
        client_left=passage.failure == "client_left",
        streaming_seconds=streaming_since and passage.heard_at - streaming_since,
    )
