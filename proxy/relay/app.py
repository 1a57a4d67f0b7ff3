"""The ASGI callable that clients talk to."""

import functools
import os
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.request import Endpoint
from proxy import metrics
from proxy.config.settings import DEFAULT_ROUTE
from proxy.messages import Body, Exchange, Reason
from proxy.metrics import OTHER, PRIMARY, Tally
from proxy.relay.asgi import (
    MAX_BODY_BYTES,
    BodyTooLarge,
    ClientLeft,
    Receive,
    Scope,
    Send,
    header,
    read_body,
    send_error,
)
from proxy.relay.handoff import Recorder, Recording, Tap
from proxy.relay.models import ModelLabels, model_of
from proxy.relay.upstream import Passage, Upstream

ID_HEADER = b"x-driftline-id"


@dataclass(frozen=True)
class Destination:
    primary: Upstream
    taps: Sequence[Tap]


class Relay:
    def __init__(self, routes: Mapping[str, Destination], tally: Tally) -> None:
        self._routes = routes
        self._fallback = routes.get(DEFAULT_ROUTE) or next(iter(routes.values()))
        self._tally = tally
        self._labels = ModelLabels(routes)
        self._recorder = Recorder(tally, random.Random().random)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._tally.open_requests += 1
        try:
            await self._relay(scope, receive, send)
        finally:
            self._tally.open_requests -= 1

    async def _relay(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request_id = os.urandom(12).hex()
        added = [(ID_HEADER, request_id.encode())]
        try:
            body = await read_body(scope, receive)
        except ClientLeft:
            return None
        except BodyTooLarge:
            self._tally.count(metrics.REFUSALS, ("body",))
            message = f"Driftline: the request body is over {MAX_BODY_BYTES >> 20} MiB"
            return await send_error(
                send, 413, message, "request_too_large", *added, (b"connection", b"close")
            )

        read_at = time.perf_counter()
        request = Body(body, header(scope, b"content-encoding").decode("latin-1"))
        name = model_of(request)
        route = self._routes.get(name, self._fallback)
        endpoint = _completion_endpoint(scope)
        recording = Recording(self._recorder, route.taps if endpoint else (), request, name, scope["headers"])
        try:
            record = recording.add if recording.selected else None
            passage = await route.primary.forward(scope, body, receive, send, added, record)
        except BaseException:
            recording.finish(OTHER, Reason.INTERNAL_ERROR)
            raise

        model = self._labels.label(name, served=200 <= passage.status < 300)
        self._count(model, endpoint, passage, started)
        if passage.head_sent_at:
            self._tally.observe(metrics.ADDED, (), passage.head_sent_at - read_at - passage.waited)
        if endpoint:
            exchange = functools.partial(_exchange, request_id, model, endpoint, request, passage)
            recording.finish(model, _reason_to_skip(passage) or exchange)
        return None

    def _count(self, model: str, endpoint: Endpoint | None, passage: Passage, started: float) -> None:
        tally, labels = self._tally, (model, PRIMARY)
        tally.count(metrics.REQUESTS, (*labels, endpoint or OTHER))
        if error := _error(passage):
            tally.count(metrics.ERRORS, (*labels, error))
        elif endpoint:
            tally.observe(metrics.DURATION, labels, time.perf_counter() - started)
        if endpoint and passage.streamed and passage.first_byte_at:
            tally.observe(metrics.FIRST_TOKEN, labels, passage.first_byte_at - started)


def _completion_endpoint(scope: Scope) -> Endpoint | None:
    if scope["method"] != "POST":
        return None
    path = scope["path"]
    # Without /v1, /completions is llama.cpp's own route, in another format.
    return (
        "chat"
        if path.endswith("/chat/completions")
        else "completions"
        if path.endswith("/v1/completions")
        else None
    )


def _error(passage: Passage) -> str | None:
    if passage.status >= 400:
        return str(passage.status)
    # The official clients hang up on [DONE], without waiting for the end of the body.
    if passage.failure == "client_left" and b"[DONE]" in passage.last_chunk[-16:]:
        return None
    return passage.failure


def _reason_to_skip(passage: Passage) -> Reason | None:
    if passage.failure == "client_left" and passage.status < 300:
        # Whether the answer was complete by then is for the worker to find out.
        return None if passage.first_byte_at else Reason.CLIENT_LEFT
    return Reason.PRIMARY_ERROR if passage.failure or passage.status >= 300 else None


def _exchange(
    request_id: str, model: str, endpoint: Endpoint, request: Body, passage: Passage, answer: bytes
) -> Exchange:
    streaming_since = passage.first_byte_at if passage.streamed else None
    return Exchange(
        request_id,
        model,
        endpoint,
        request,
        Body(answer, passage.encoding),
        passage.streamed,
        time.time(),
        passage.replica,
        client_left=passage.failure == "client_left",
        streaming_seconds=streaming_since and time.perf_counter() - streaming_since,
    )
