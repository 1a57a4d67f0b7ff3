"""The door of the admin port. It stands in the relay, so that readiness does not depend on the monitor."""

from collections.abc import Callable

from proxy.relay.admission import NO_TOKEN, Admission
from proxy.relay.asgi import Receive, Scope, Send, send_error, send_json
from proxy.relay.intake import ClientLeft, Intake, OverLimit
from proxy.relay.upstream import Upstream

MAX_OPEN_REQUESTS = 64
_FOR_BROWSERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"frame-ancestors 'none'"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
]
_CHALLENGES = [(b"www-authenticate", b'Basic realm="Driftline"'), (b"www-authenticate", b"Bearer")]


class AdminDoor:
    def __init__(self, behind: Upstream, is_ready: Callable[[], bool | None], admission: Admission) -> None:
        """Where `is_ready` gives None, the process behind the door is asked."""
        self._behind = behind
        self._is_ready = is_ready
        self._admission = admission
        self._intake = Intake(MAX_OPEN_REQUESTS, most_mebibytes=1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"]
        if path == b"/healthz":
            await send_json(send, 200, b'{"status":"ok"}', [])
        elif path == b"/readyz":
            if (ready := self._is_ready()) is None:
                await self._forward(scope, receive, send)
            else:
                body = b'{"status":"ready"}' if ready else b'{"status":"not ready"}'
                await send_json(send, 200 if ready else 503, body, [])
        elif refusal := self._admission.refusal(scope):
            headers = _FOR_BROWSERS + _CHALLENGES * (refusal is NO_TOKEN)
            await send_error(send, refusal.status, refusal.message, refusal.code, *headers)
        else:
            await self._forward(scope, receive, send)

    async def _forward(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await self._intake.take(scope, receive)
        except OverLimit as refusal:
            return await refusal.answer(scope, send, _FOR_BROWSERS)
        except ClientLeft:
            return None
        try:
            await self._behind.forward(scope, body, send, _FOR_BROWSERS)
        finally:
            self._intake.release(body)
        return None
