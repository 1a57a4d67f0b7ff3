"""The HTTP client session for every call to an engine, with all its conveniences switched off."""

import ssl
import time
from pathlib import Path

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

CONNECT_SECONDS = 10
# vLLM, SGLang and llama.cpp close a connection that has been idle for 5 s. Retiring ours well before
# that keeps a request from crossing their close on the wire.
IDLE_SECONDS = 2


class EngineResponse(aiohttp.ClientResponse):
    handler: ResponseHandler
    _address: object

    @property
    def peer(self) -> str:
        """The address that answered, which tells apart the servers behind one name."""
        return ":".join(map(str, self._address[:2])) if isinstance(self._address, tuple) else ""

    async def start(self, connection: Connection) -> "EngineResponse":
        assert connection.protocol is not None
        self.handler = connection.protocol
        self._address = connection.transport and connection.transport.get_extra_info("peername")
        sent_at = time.perf_counter()
        await super().start(connection)
        self.waited = time.perf_counter() - sent_at
        # llama.cpp promises keep-alive and then hangs up as soon as a stream has ended.
        if self.headers.get("Server") == "llama.cpp" and self.streamed:
            self.handler.force_close()
            if connection.closed:  # The whole stream was in the first read, so it is in the pool already.
                self.handler.close()
        return self

    @property
    def streamed(self) -> bool:
        return self.headers.get("Content-Type", "").lower().startswith("text/event-stream")

    @property
    def ended_by_reset(self) -> bool:
        """A body with no framing ends with its connection, and aiohttp takes a reset for such an end."""
        framed = "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        return not framed and isinstance(self.handler.exception(), aiohttp.ClientOSError)


def tcp_connector(ca_bundle: Path | None) -> aiohttp.BaseConnector:
    trust = ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
    return aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=trust)


def open_session(connector: aiohttp.BaseConnector, silence: float | None = None) -> aiohttp.ClientSession:
    """A session that adds no header, keeps no cookie, decompresses nothing and never sends twice."""
    session = aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=silence),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        response_class=EngineResponse,
        max_field_size=64 * 1024,
    )
    # aiohttp repeats a GET, PUT or DELETE whose connection broke, and has no public switch for that.
    session._retry_connection = False
    return session
