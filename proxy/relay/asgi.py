"""The little of ASGI that the relay speaks."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from backends.errors import error_body

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

MAX_BODY_BYTES = 256 * 1024 * 1024


class ClientLeft(Exception):
    pass


class BodyTooLarge(Exception):
    pass


def header(scope: Scope, wanted: bytes) -> bytes:
    headers: Headers = scope["headers"]
    for name, value in headers:
        if name == wanted:
            return value
    return b""


async def read_body(scope: Scope, receive: Receive, limit: int = MAX_BODY_BYTES) -> bytes:
    if int(header(scope, b"content-length") or 0) > limit:
        raise BodyTooLarge
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(message["body"])
        size += len(message["body"])
        if size > limit:
            raise BodyTooLarge
        if not message["more_body"]:
            return b"".join(chunks)


async def send_json(send: Send, status: int, body: bytes, headers: Headers) -> None:
    framing = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": framing + headers})
    await send({"type": "http.response.body", "body": body})


async def send_error(send: Send, status: int, message: str, code: str, *headers: tuple[bytes, bytes]) -> None:
    await send_json(send, status, error_body(status, message, code), list(headers))
