"""Passing one request to a server and its answer back, each chunk at once."""

import asyncio
import re
from collections.abc import Callable
from time import perf_counter
from typing import Literal, NoReturn

from msgspec import Struct

from backends.transport import BROKEN, Origin, Response, Unconnected
from proxy.relay import headers
from proxy.relay.asgi import ClientLink, Headers, Scope, Send, send_error

Failure = Literal["unreachable", "timeout", "broken", "client_left"]

MAX_REPLICA_NAME = 80
_UNFIT = re.compile(r"[^\w.:/@\[\]-]", re.ASCII)

_ERRORS: dict[Failure, tuple[int, str]] = {
    "unreachable": (502, "cannot be reached"),
    "broken": (502, "gave no valid answer"),
    "timeout": (504, "did not answer in time"),
}


class Passage(Struct, eq=False):
    """What becomes of one request. Times are by `perf_counter`."""

    task: "asyncio.Task[object] | None"
    client: ClientLink
    heard_at: float
    """When the server last sent anything."""
    status: int = 0
    streamed: bool = False
    encoding: str = ""
    replica: str = ""
    waited: float = 0
    head_sent_at: float | None = None
    first_byte_at: float | None = None
    said_done: bool = False
    failure: Failure | None = None

    def interrupt(self, failure: Failure = "client_left") -> None:
        if self.task and not self.failure:
            self.failure = failure
            self.task.cancel()


class Upstream:
    def __init__(self, name: str, origin: Origin, silence: float, replica_header: str | None = None) -> None:
        self._name = name
        self._origin = origin
        self._replica_header = replica_header
        self._open: set[Passage] = set()
        self._watching = asyncio.create_task(self._end_silences(silence))

    async def close(self) -> None:
        self._watching.cancel()
        await self._origin.close()

    async def forward(
        self,
        scope: Scope,
        body: bytes,
        send: Send,
        added: Headers,
        record: Callable[[bytes], None] | None = None,
    ) -> Passage:
        client: ClientLink = scope["state"]["client"]
        passage = Passage(asyncio.current_task(), client, perf_counter())
        if client.left:
            passage.failure = "client_left"
            return passage
        client.on_leave = passage.interrupt
        self._open.add(passage)
        try:
            sent = headers.for_primary(scope["headers"])
            response = await self._origin.send(scope["method"], _target(scope), sent, body)
            try:
                if record:
                    passage.replica = self._replica(response)
                await _copy(response, send, added, record, passage)
            finally:
                response.close()
            return passage
        except asyncio.CancelledError:
            if not (passage.failure and passage.task) or passage.task.uncancel():
                raise
        except BROKEN as error:
            passage.failure = passage.failure or (
                "unreachable" if isinstance(error, Unconnected) else "broken"
            )
        finally:
            self._open.remove(passage)
            client.on_leave = None

        if passage.failure in _ERRORS and not passage.status:
            status, problem = _ERRORS[passage.failure]
            message = f"Driftline: the {self._name} {problem}"
            await send_error(send, status, message, f"{self._name}_{passage.failure}", *added)
        # Otherwise the response stays unfinished. The server then closes the connection without a last
        # chunk, so that a stream that broke upstream looks broken downstream.
        return passage

    def _replica(self, response: Response) -> str:
        named = self._replica_header and response.headers.get(self._replica_header)
        # It will be a label and part of a sentence.
        return _UNFIT.sub("_", named[:MAX_REPLICA_NAME]) if named else response.peer

    async def _end_silences(self, silence: float) -> NoReturn:
        """One look at all of them costs less than a timer for each chunk."""
        while True:
            await asyncio.sleep(min(silence / 10, 5))
            cutoff = perf_counter() - silence
            for passage in self._open:
                if passage.heard_at < cutoff and not passage.client.stalled_since:
                    passage.interrupt("timeout")


def _target(scope: Scope) -> str:
    path, query = scope["raw_path"], scope["query_string"]
    target: str = (path + b"?" + query if query else path).decode(errors="replace")
    return target if target.startswith("/") else "/" + target


async def _copy(
    response: Response, send: Send, added: Headers, record: Callable[[bytes], None] | None, passage: Passage
) -> None:
    status, body = response.status, response.body
    if not 200 <= status < 600:
        raise ConnectionError
    passage.status, passage.streamed, passage.waited = status, response.streamed, response.waited
    passage.encoding = response.headers.get("Content-Encoding", "")
    sent = headers.for_client(status, response.raw_headers) + added
    passage.client.body_follows = body.is_eof() and not body.at_eof()
    await send({"type": "http.response.start", "status": status, "headers": sent})
    passage.head_sent_at = passage.heard_at = perf_counter()
    more = True
    while more:
        chunk = await body.readany()
        more = not body.at_eof()
        broken = not more and response.ended_by_reset
        if not more and passage.client.stalled_since:
            response.close()  # After the wait for the client, the connection would look fresher than it is.
        await send({"type": "http.response.body", "body": chunk, "more_body": more or broken})
        if chunk:
            passage.heard_at = perf_counter()
            passage.first_byte_at = passage.first_byte_at or passage.heard_at
            passage.said_done = b"[DONE]" in chunk[-16:]
            if record:
                record(chunk)
        if broken:
            raise ConnectionResetError
