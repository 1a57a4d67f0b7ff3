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


class ClientLink:
    """What ASGI can say only to a task that waits for it, or not at all. It is in each scope's `state`."""

    __slots__ = ("body_follows", "left", "on_leave", "stalled_since")

    def __init__(self) -> None:
        self.left = False
        self.body_follows = False
        """The head that is sent next may wait for its body, which is already here."""
        self.on_leave: Callable[[], None] | None = None
        self.stalled_since: float | None = None
        """Since when the client has not been reading what it is sent."""

    def leave(self) -> None:
        self.left = True
        if self.on_leave:
            self.on_leave()


def header(scope: Scope, wanted: bytes) -> bytes:
    headers: Headers = scope["headers"]
    for name, value in headers:
        if name == wanted:
            return value
    return b""


async def send_json(send: Send, status: int, body: bytes, headers: Headers) -> None:
    framing = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": framing + headers})
    await send({"type": "http.response.body", "body": body})


async def send_error(send: Send, status: int, message: str, code: str, *headers: tuple[bytes, bytes]) -> None:
    await send_json(send, status, error_body(status, message, code), list(headers))
