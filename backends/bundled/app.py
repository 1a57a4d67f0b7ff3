"""The bundled engine's HTTP routes."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import fastapi
import msgspec
import transformers
from fastapi.responses import Response, StreamingResponse
from starlette.exceptions import HTTPException

from backends.bundled.engine import Engine
from backends.bundled.replies import Replier
from backends.engines.transformers import SCORE_PATH, Transformers, pack_scores
from backends.errors import BadRequest, error_body
from backends.request import PATHS, Endpoint, parse_request
from backends.scores import ScoreRequest, Scores

T = TypeVar("T")

MAX_BODY_BYTES = 16 * 1024 * 1024


def create_app(engine: Engine) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None)
    network = engine.network
    fingerprint = f"driftline-transformers-{transformers.__version__}-{network.device.type}-{network.dtype}"
    card = {
        "id": engine.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": Transformers.dialect.owned_by,
        "root": engine.name,
        "max_model_len": network.context,
    }

    def check_model(name: str) -> None:
        if name and name != engine.name:
            raise HTTPException(404, f"the model `{name}` does not exist; this server has `{engine.name}`")

    async def complete(endpoint: Endpoint, http: fastapi.Request) -> Response:
        request = parse_request(endpoint, await _read_body(http))
        check_model(request.model)
        job = await asyncio.to_thread(engine.prepare, request)
        replier = Replier(request, job, engine.name, fingerprint)
        if request.stream:
            return StreamingResponse(replier.events(engine.generate(job)), media_type="text/event-stream")
        return await _reply_unless_left(http, replier.whole(engine.generate(job)), _json)

    @app.post(PATHS["chat"])
    async def chat(http: fastapi.Request) -> Response:
        return await complete("chat", http)

    @app.post(PATHS["completions"])
    async def completions(http: fastapi.Request) -> Response:
        return await complete("completions", http)

    @app.post(SCORE_PATH)
    async def score(http: fastapi.Request) -> Response:
        ask = msgspec.json.decode(await _read_body(http), type=ScoreRequest)
        check_model(ask.model)
        return await _reply_unless_left(http, engine.score(ask), _packed)

    @app.post("/tokenize")
    async def tokenize(http: fastapi.Request) -> Response:
        body = await _read_body(http)
        request = parse_request(
            "chat" if "messages" in msgspec.json.decode(body, type=dict) else "completions", body
        )
        check_model(request.model)
        tokens = (await asyncio.to_thread(engine.files.prompt_ids, request))[0]
        return _json({"tokens": tokens, "count": len(tokens), "max_model_len": network.context})

    @app.get("/v1/models")
    async def models() -> Response:
        return _json({"object": "list", "data": [card]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        check_model(name)
        return _json(card)

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    for refusal in (BadRequest, msgspec.DecodeError, HTTPException):
        app.add_exception_handler(refusal, _refuse)
    return app


async def _read_body(http: fastapi.Request) -> bytes:
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the request is over {MAX_BODY_BYTES >> 20} MiB")
    return bytes(body)


async def _reply_unless_left(
    http: fastapi.Request, work: Coroutine[Any, Any, T], reply: Callable[[T], Response]
) -> Response:
    """Stop working for a client that has left. Starlette does that for streams only."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(http.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        return reply(working.result()) if working.done() else Response(status_code=499)
    finally:
        working.cancel()
        leaving.cancel()


def _refuse(_: fastapi.Request, error: Exception) -> Response:
    status, message = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, error)
    return Response(error_body(status, str(message)), status, media_type="application/json")


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


def _packed(scores: Scores) -> Response:
    return Response(pack_scores(scores), media_type="application/msgpack")
