"""HTTP to one engine, on aiohttp's connector, writer and parser.

Its session is left out. That is where headers are added, cookies kept, redirects followed and requests
repeated, none of which a relay may do, and it takes as long as all the rest.
"""

import asyncio
import functools
import re
import ssl
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

CONNECTING = aiohttp.ClientTimeout(connect=10)
# vLLM, SGLang and llama.cpp close a connection that has been idle for 5 s. Retiring ours well before
# that keeps a request from crossing their close on the wire.
IDLE_SECONDS = 2
MAX_HEADER_BYTES = 64 * 1024
# Reading stops at twice this, so that a slow client holds its engine back.
BUFFER_BYTES = 32 * 1024

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)
"""All that a connection raises. One that could not be made raises `Unconnected`."""


class Unconnected(aiohttp.ClientError):
    """Nothing was sent."""


class _Handler(ResponseHandler):
    peer = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        address = transport.get_extra_info("peername")
        self.peer = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else ""

    def set_exception(self, exc: BaseException, *cause: Any) -> None:
        super().set_exception(exc, *cause)
        # After a malformed chunk, aiohttp leaves whoever reads the body waiting.
        if self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(exc)


class Response:
    """It must be closed. The connection is used again if the whole body has arrived by then."""

    __slots__ = ("_connection", "_handler", "body", "headers", "raw_headers", "status", "streamed", "waited")

    def __init__(
        self, connection: Connection, head: RawResponseMessage, body: aiohttp.StreamReader, waited: float
    ) -> None:
        assert connection.protocol is not None
        self._connection, self._handler = connection, connection.protocol
        self.status, self.headers, self.raw_headers = head.code, head.headers, head.raw_headers
        self.body = body
        self.waited = waited
        """Seconds from sending the request until this head had come."""
        self.streamed = head.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        # llama.cpp promises keep-alive and then hangs up as soon as a stream has ended.
        if self.streamed and head.headers.get("Server") == "llama.cpp":
            self._handler.force_close()

    @property
    def peer(self) -> str:
        """The address that answered, which tells apart the servers behind one name."""
        return cast(_Handler, self._handler).peer

    @property
    def ended_by_reset(self) -> bool:
        """A body with no framing ends with its connection, and aiohttp takes a reset for such an end."""
        if not isinstance(self._handler.exception(), aiohttp.ClientOSError):
            return False
        return "Content-Length" not in self.headers and "Transfer-Encoding" not in self.headers

    def close(self) -> None:
        transport = self._connection.transport
        if transport and (transport.get_write_buffer_size() or not self.body.is_eof()):
            _drop(self._connection)
        else:
            self._connection.release()


class Origin:
    def __init__(self, url: str, ca_bundle: Path | None = None, *, socket: str | None = None) -> None:
        """With `socket`, it is reached through that Unix socket."""
        root = URL(url)
        self._prefix = root.raw_path.rstrip("/")
        # Some hosted APIs have their version earlier in the path.
        self._implied = "/v1" if re.search(r"/v\d\w*/openai$", self._prefix) else ""
        self._host = root.host_port_subcomponent or ""
        self._loop = asyncio.get_running_loop()
        self._address = aiohttp.ClientRequest("GET", root, loop=self._loop)
        trust = ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
        self._connector = (
            aiohttp.UnixConnector(socket, force_close=True)
            if socket
            else aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=trust)
        )
        self._connector._factory = functools.partial(cast(Any, _Handler), loop=self._loop)

    async def close(self) -> None:
        await self._connector.close()

    async def send(
        self, method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes
    ) -> Response:
        """Sends it once, as it is given, with a Host and a Content-Length."""
        fields = CIMultiDict([("Host", self._host), *headers])
        if body or method in ("POST", "PUT", "PATCH"):
            fields["Content-Length"] = str(len(body))
        try:
            connection = await self._connector.connect(self._address, [], CONNECTING)
            # What came while it was idle would be taken for this answer, and each answer for the next.
            while connection.protocol is not None and len(connection.protocol):
                _drop(connection)
                connection = await self._connector.connect(self._address, [], CONNECTING)
        except BROKEN as error:
            raise Unconnected(str(error) or f"no connection within {CONNECTING.connect:g} s") from error
        handler = connection.protocol
        try:
            if handler is None or handler.transport is None:
                raise Unconnected("the connection was closed at once")
            handler.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_bufsize=BUFFER_BYTES,
                max_field_size=MAX_HEADER_BYTES,
            )
            writer = StreamWriter(handler, self._loop)
            path = self._prefix + target.removeprefix(self._implied)
            await writer.write_headers(f"{method} {path} HTTP/1.1", fields)
            # With no wait, since an engine may refuse the body before it has read it all.
            await writer.write(body, drain=False)
            writer.send_headers()
            sent_at = time.perf_counter()
            head, content = await handler.read()
            while 100 <= head.code < 200 and head.code != 101:
                head, content = await handler.read()
        except BaseException:
            _drop(connection)
            raise
        return Response(connection, head, content, time.perf_counter() - sent_at)


def _drop(connection: Connection) -> None:
    if transport := connection.transport:
        transport.abort()  # A close would wait for the engine to read the rest of the request.
    connection.close()
