"""Reading request bodies, within the limits on what all open requests may hold."""

from proxy.relay.asgi import Headers, Receive, Scope, Send, header, send_error

MEBIBYTE = 1024 * 1024
BODIES_IN_MEMORY = 4


class ClientLeft(Exception):
    pass


class OverLimit(Exception):
    def __init__(self, status: int, limit: str, message: str) -> None:
        self.status, self.limit, self.message = status, limit, message

    async def answer(self, scope: Scope, send: Send, added: Headers) -> None:
        retry = [(b"retry-after", b"1")] * (self.status == 503)
        # Such a client will not send the body that the connection now waits for.
        close = [(b"connection", b"close")] * bool(header(scope, b"expect"))
        await send_error(send, self.status, f"Driftline: {self.message}", self.limit, *added, *retry, *close)


class Intake:
    def __init__(self, most_requests: int, most_mebibytes: int) -> None:
        self.open_requests = 0
        self._most_requests = most_requests
        self._most_bytes = most_mebibytes * MEBIBYTE
        self._free_bytes = BODIES_IN_MEMORY * self._most_bytes

    async def take(self, scope: Scope, receive: Receive) -> bytes:
        """The request is open until `release` is called with its body."""
        if self.open_requests >= self._most_requests:
            raise OverLimit(503, "open_requests", f"{self._most_requests:,} requests are open already")
        if int(header(scope, b"content-length") or 0) > self._most_bytes:
            raise self._too_large()
        self.open_requests += 1
        body: bytes | bytearray = b""
        try:
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientLeft
                chunk, more = message["body"], message["more_body"]
                self._free_bytes -= len(chunk)
                if body:
                    body += chunk
                else:  # Most arrive in one piece, and need no copy.
                    body = bytearray(chunk) if more else chunk
                if len(body) > self._most_bytes:
                    raise self._too_large()
                # Small requests still get through while large ones fill the memory.
                if self._free_bytes < 0 and len(body) > MEBIBYTE // 16:
                    raise OverLimit(503, "memory", "the open requests hold too much memory to take this one")
                if not more:
                    return bytes(body)
        except BaseException:
            self.release(body)
            raise

    def release(self, body: bytes | bytearray) -> None:
        self.open_requests -= 1
        self._free_bytes += len(body)

    def _too_large(self) -> OverLimit:
        return OverLimit(
            413, "request_too_large", f"the request body is over {self._most_bytes // MEBIBYTE} MiB"
        )
