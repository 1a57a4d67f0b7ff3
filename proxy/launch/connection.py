"""uvicorn's side of one client connection, with the limits that it lacks."""

import asyncio
import http
import time
from collections.abc import Callable
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from backends.errors import error_body
from proxy.relay.asgi import ClientLink

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 256
MAX_PIPELINED = 256
# A body earns time at this rate, so that a large upload on a slow line gets through and a trickle does not.
SLOWEST_BYTES_PER_SECOND = 16 * 1024
# The rest of a refused body is read for this long: many clients read no answer before they have sent all.
LINGER_SECONDS = 30


class _Refused(Exception):
    pass


class _Outlet:
    """What a response is written to. It can join a head to its body: each packet is a tenth of a request."""

    __slots__ = ("_held", "_link", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport, link: ClientLink, close: Callable[[], None]) -> None:
        self._transport, self._link, self._held = transport, link, b""
        self.close, self.is_closing = close, transport.is_closing

    def write(self, data: bytes) -> None:
        if self._link.body_follows:
            self._link.body_follows, self._held = False, data
        elif not self._link.left:
            self._transport.write(self._held + data)
            self._held = b""


class ClientConnection(HttpToolsProtocol):
    def __init__(self, most_connections: int, count_refusal: Callable[[str], None], **options: Any) -> None:
        super().__init__(**options)
        self._most_connections = most_connections
        self._count_refusal = count_refusal
        self.link = ClientLink()
        self.app_state = {"client": self.link}
        self._arriving_since: float | None = time.monotonic()
        self._arrived = 0
        self._unparsed = 0
        """Bytes since the last of the body. The parser holds a header or a trailer until it is whole."""
        self._in_head = True
        self._refused_at: float | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._outlet: Any = _Outlet(transport, self.link, self._close)
        if len(self.connections) > self._most_connections:
            self._refuse(503, "connections", f"a relay takes {self._most_connections:,} connections at most")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.link.leave()
        self._outlet = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self.link.stalled_since = time.monotonic()

    def resume_writing(self) -> None:
        super().resume_writing()
        self.link.stalled_since = None

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._arriving_since = self._arriving_since or time.monotonic()
        self._arrived += len(data)
        self._unparsed += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if not isinstance(error.__context__, _Refused):
                self._refuse(400, "invalid_http", f"not valid HTTP: {error}")
        else:
            if self._unparsed > MAX_HEAD_BYTES:
                self._refuse_head()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_headers_complete(self) -> None:
        headers, self._in_head = self.headers, False
        if len(headers) > MAX_HEADERS or (
            self._arrived > MAX_HEAD_BYTES and self._head_bytes() > MAX_HEAD_BYTES
        ):
            self._refuse_head()
            raise _Refused
        if len(self.pipeline) >= MAX_PIPELINED:
            self.transport.abort()
            raise _Refused
        self._unparsed = 0
        super().on_headers_complete()
        if not self.parser.should_upgrade():
            self.headers = []  # Trailers go here, and so not to the primary.
        if self.cycle:
            self.cycle.transport = self._outlet

    def on_message_complete(self) -> None:
        self._arriving_since, self._arrived, self._in_head, self._refused_at = None, 0, True, None
        self._unparsed = 0
        super().on_message_complete()
        if not self.pipeline:
            self.flow.resume_reading()  # It pauses on a large body, and would then not see the client leave.

    def on_response_complete(self) -> None:
        """uvicorn would set an idle timer after each answer. `end_if_slow` sets the few that are needed."""
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def end_if_slow(self, now: float, to_send: float, to_read: float) -> None:
        if self.transport.is_closing():  # That waits until the client has read all.
            self.link.stalled_since = self.link.stalled_since or now
        if self.link.stalled_since and now > self.link.stalled_since + to_read:
            self.transport.abort()
        answering = self.cycle is not None and not self.cycle.response_complete
        if self.pipeline or (answering and self._in_head) or self.transport.is_closing():
            self._arriving_since = self._arriving_since and now  # It is we who are not reading.
        elif self._arriving_since is None:
            if not answering and self.timeout_keep_alive_task is None:
                self.timeout_keep_alive_task = self.loop.call_later(
                    self.timeout_keep_alive, self.transport.close
                )
        elif not (self._in_head or answering):
            self._refused_at = self._refused_at or now
            if now > self._refused_at + LINGER_SECONDS:
                self.transport.close()
        elif now > self._arriving_since + to_send + self._arrived / SLOWEST_BYTES_PER_SECOND:
            has_begun = self.scope is not None and "method" not in self.scope
            if has_begun or not self._in_head:
                self._refuse(408, "slow_request", "the request is arriving too slowly")
            self.transport.close()

    def _refuse(self, status: int, code: str, message: str) -> None:
        """Where no application has been called, or it still waits for the body."""
        self._count_refusal(code)
        cycle = self.cycle
        if cycle and not cycle.response_complete and not cycle.more_body:  # An earlier, sound request.
            cycle.keep_alive = False
            return self.flow.pause_reading()
        if not (self.pipeline or (cycle and cycle.response_started and not self._in_head)):
            body = error_body(status, f"Driftline: {message}", code)
            head = f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(
                f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body
            )
        return self.transport.close()

    def _close(self) -> None:
        """Closing on a client that is still sending would reset the connection, and lose it the answer."""
        if self._in_head or self.transport.is_closing():
            self.transport.close()
        else:
            self.transport.write_eof()

    def _should_upgrade(self) -> bool:
        return True  # uvicorn then starts nothing for such a request, and it comes to `_decline_upgrade`.

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 on each plain connection, and the parser would drop its body."""
        if self.scope["method"] == "CONNECT":
            return self._refuse(405, "invalid_http", "CONNECT is not relayed")
        start = b"%s %s HTTP/%s" % (
            self.scope["method"].encode(),
            self.url,
            self.scope["http_version"].encode(),
        )
        lines = [start, *(b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")]
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _head_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _refuse_head(self) -> None:
        limits = f"{MAX_HEAD_BYTES >> 10} KiB or {MAX_HEADERS} headers"
        self._refuse(431, "headers", f"the request's head is over {limits}")
