"""The bundled engine's HTTP routes."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

import fastapi
import msgspec
import transformers
from fastapi.responses import Response, StreamingResponse
from starlette.exceptions import HTTPException

from backends import embeddings
from backends.bundled.engine import Engine
from backends.bundled.replies import Replier
from backends.engines.transformers import SCORE_PATH, Transformers, pack_scores
from backends.errors import BadRequest, error_body
from backends.request import PATHS, Endpoint, Json, parse_request
from backends.scores import ScoreRequest, Scores

T = TypeVar("T")
Cards = Mapping[str, Json]
Embed = Callable[[embeddings.EmbedRequest], Coroutine[Any, Any, embeddings.Embeddings]]

MAX_BODY_BYTES = 16 * 1024 * 1024


def create_embedding_app(name: str, context: int, embed: Embed) -> fastapi.FastAPI:
    cards = _cards(name, context, {})
    app = _app_serving(cards)

    @app.post(embeddings.PATH)
    async def embed_inputs(http: fastapi.Request) -> Response:
        ask = embeddings.parse_embed_request(await _read_body(http))
        _check_model(ask.model, cards)
        return await _reply_unless_left(
            http, embed(ask), lambda made: _json(embeddings.embeddings_reply(made, name, ask.encoding_format))
        )

    return app


def create_app(engine: Engine) -> fastapi.FastAPI:
    network = engine.network
    cards = _cards(engine.name, network.context, network.adapters.paths)
    app = _app_serving(cards)
    fingerprint = f"driftline-transformers-{transformers.__version__}-{network.device.type}-{network.dtype}"

    async def complete(endpoint: Endpoint, http: fastapi.Request) -> Response:
        request = parse_request(endpoint, await _read_body(http))
        _check_model(request.model, cards)
        job = await asyncio.to_thread(engine.prepare, request)
        replier = Replier(request, job, request.model or engine.name, fingerprint)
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
        _check_model(ask.model, cards)
        return await _reply_unless_left(http, engine.score(ask), _packed)

    @app.post("/tokenize")
    async def tokenize(http: fastapi.Request) -> Response:
        body = await _read_body(http)
        request = parse_request(
            "chat" if "messages" in msgspec.json.decode(body, type=dict) else "completions", body
        )
        _check_model(request.model, cards)
        tokens = (await asyncio.to_thread(engine.files.prompt_ids, request))[0]
        return _json({"tokens": tokens, "count": len(tokens), "max_model_len": network.context})

    return app


def _app_serving(cards: Cards) -> fastapi.FastAPI:
    app = fastapi.FastAPI(openapi_url=None)

    @app.get("/v1/models")
    async def models() -> Response:
        return _json({"object": "list", "data": [*cards.values()]})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        _check_model(name, cards)
        return _json(cards.get(name))

    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok"})

    for refusal in (BadRequest, msgspec.DecodeError, HTTPException):
        app.add_exception_handler(refusal, _refuse)
    return app


def _cards(base: str, context: int, adapters: Mapping[str, str]) -> Cards:
    """As vLLM lists them."""
    shared = {"object": "model", "created": int(time.time()), "owned_by": Transformers.dialect.owned_by}
    cards = {base: {"id": base, "root": base, "max_model_len": context}}
    cards |= {name: {"id": name, "root": path, "parent": base} for name, path in adapters.items()}
    return {name: card | shared for name, card in cards.items()}


def _check_model(name: str, cards: Cards) -> None:
    if name and name not in cards:
        served = ", ".join(f"`{each}`" for each in cards)
        raise HTTPException(404, f"the model `{name}` does not exist; this server has {served}")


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
