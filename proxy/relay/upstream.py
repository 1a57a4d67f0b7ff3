"""Passing one request to a server and its answer back, each chunk at once."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

import aiohttp
from yarl import URL

from backends.transport import EngineResponse, open_session
from proxy.relay import headers
from proxy.relay.asgi import Receive, Scope, Send, send_error

Failure = Literal["unreachable", "timeout", "broken", "client_left"]

MAX_REPLICA_NAME = 80
_UNFIT = re.compile(r"[^\w.:/@\[\]-]", re.ASCII)

_ERRORS: dict[Failure, tuple[int, str]] = {
    "unreachable": (502, "cannot be reached"),
    "broken": (502, "gave no valid answer"),
    "timeout": (504, "did not answer in time"),
}


@dataclass(slots=True)
class Passage:
    """What became of one request."""

    status: int = 0
    streamed: bool = False
    encoding: str = ""
    replica: str = ""
    waited: float = 0
    """Seconds from sending the request until the head of the answer had come."""
    head_sent_at: float | None = None
    first_byte_at: float | None = None
    last_chunk: bytes = b""
    failure: Failure | None = None


class Upstream:
    def __init__(
        self,
        name: str,
        url: str,
        connector: aiohttp.BaseConnector,
        silence: float,
        replica_header: str | None = None,
    ) -> None:
        self._name = name
        self._replica_header = replica_header
        self._url = URL(url)
        self._prefix = self._url.raw_path.rstrip("/")
        self._silence = silence
        self._session = open_session(connector, silence)

    async def close(self) -> None:
        await self._session.close()

    async def forward(
        self,
        scope: Scope,
        body: bytes,
        receive: Receive,
        send: Send,
        added: list[tuple[bytes, bytes]],
        record: Callable[[bytes], None] | None = None,
    ) -> Passage:
        passage = Passage()
        try:
            async with asyncio.timeout(self._silence) as limit:
                watching = asyncio.create_task(_end_when_client_leaves(receive, limit, passage))
                try:
                    async with self._request(scope, body) as response:
                        if not passage.failure:
                            limit.reschedule(None)  # From here on, each read has its own limit.
                        answering = cast(EngineResponse, response)
                        if record:
                            passage.replica = self._replica(answering)
                        await _copy(answering, send, added, record, passage)
                finally:
                    watching.cancel()
        except TimeoutError:
            passage.failure = passage.failure or "timeout"
        except aiohttp.ClientConnectorError:
            passage.failure = passage.failure or "unreachable"
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            passage.failure = passage.failure or "broken"

        if passage.failure is None:
            await send({"type": "http.response.body", "body": b""})
        elif passage.failure != "client_left" and not passage.status:
            status, problem = _ERRORS[passage.failure]
            message = f"Driftline: the {self._name} {problem}"
            await send_error(send, status, message, f"{self._name}_{passage.failure}", *added)
        # Otherwise the response stays unfinished. The server then closes the connection without a last
        # chunk, so that a stream that broke upstream looks broken downstream.
        return passage

    def _replica(self, response: EngineResponse) -> str:
        named = self._replica_header and response.headers.get(self._replica_header)
        # It will be a label and part of a sentence.
        return _UNFIT.sub("_", named[:MAX_REPLICA_NAME]) if named else response.peer

    def _request(self, scope: Scope, body: bytes) -> aiohttp.client._RequestContextManager:
        url = URL.build(
            scheme=self._url.scheme,
            authority=self._url.raw_authority,
            path=self._prefix + "/" + scope["raw_path"].decode().removeprefix("/"),
            query_string=scope["query_string"].decode(errors="replace"),
            encoded=True,
        )
        sent = headers.for_primary(scope["headers"])
        return self._session.request(
            scope["method"], url, headers=sent, data=body or None, allow_redirects=False
        )


async def _copy(
    response: EngineResponse,
    send: Send,
    added: list[tuple[bytes, bytes]],
    record: Callable[[bytes], None] | None,
    passage: Passage,
) -> None:
    if not 200 <= response.status < 600:
        raise aiohttp.ClientError
    passage.status = response.status
    passage.streamed = response.streamed
    passage.encoding = response.headers.get("Content-Encoding", "")
    sent = headers.for_client(response.status, response.raw_headers) + added
    await send({"type": "http.response.start", "status": response.status, "headers": sent})
    passage.waited, passage.head_sent_at = response.waited, time.perf_counter()
    while chunk := await response.content.readany():
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        passage.first_byte_at = passage.first_byte_at or time.perf_counter()
        passage.last_chunk = chunk
        if record:
            record(chunk)
    if response.ended_by_reset:
        raise ConnectionResetError


async def _end_when_client_leaves(receive: Receive, limit: asyncio.Timeout, passage: Passage) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    if not limit.expired():
        passage.failure = "client_left"
        limit.reschedule(0)
