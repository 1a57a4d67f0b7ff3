"""The door of the admin port. It stands in the relay, so that readiness does not depend on the monitor."""

import hmac
from collections.abc import Callable

from proxy.relay.asgi import (
    BodyTooLarge,
    ClientLeft,
    Receive,
    Scope,
    Send,
    header,
    read_body,
    send_error,
    send_json,
)
from proxy.relay.upstream import Upstream

MAX_BODY_BYTES = 64 * 1024


class AdminDoor:
    def __init__(
        self, monitor: Upstream, is_ready: Callable[[], bool], token: str | None, *, exposed: bool
    ) -> None:
        self._monitor = monitor
        self._is_ready = is_ready
        self._token = token
        self._locked = exposed or bool(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"]
        if path == b"/healthz":
            await send_json(send, 200, b'{"status":"ok"}', [])
        elif path == b"/readyz":
            status, body = (
                (200, b'{"status":"ready"}') if self._is_ready() else (503, b'{"status":"not ready"}')
            )
            await send_json(send, status, body, [])
        elif path == b"/metrics" or not self._locked or self._has_token(scope):
            await self._forward(scope, receive, send)
        else:
            message = "send the token in DRIFTLINE_ADMIN_TOKEN as `Authorization: Bearer ...`"
            await send_error(send, 401, message, "admin_token_required", (b"www-authenticate", b"Bearer"))

    async def _forward(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await read_body(scope, receive, MAX_BODY_BYTES)
        except BodyTooLarge:
            await send_error(send, 413, f"the body is over {MAX_BODY_BYTES >> 10} KiB", "request_too_large")
        except ClientLeft:
            pass
        else:
            await self._monitor.forward(scope, body, receive, send, [])

    def _has_token(self, scope: Scope) -> bool:
        scheme, _, given = header(scope, b"authorization").partition(b" ")
        token = (self._token or "").encode()
        return bool(token) and scheme.lower() == b"bearer" and hmac.compare_digest(given, token)
