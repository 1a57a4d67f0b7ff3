"""Which headers cross the relay: all but those about one connection (RFC 9110, section 7.6.1)."""

from collections.abc import Iterable

from proxy.relay.asgi import Headers

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection te trailer transfer-encoding upgrade"
    b" proxy-authenticate proxy-authorization".split()
)
# The body is already here in full, and the HTTP client writes the primary's host and the true length.
_NOT_FOR_THE_PRIMARY = _HOP_BY_HOP | {b"host", b"expect", b"content-length"}
# These statuses have no body, and uvicorn would wait for one of the stated length.
_NOT_WITHOUT_A_BODY = _HOP_BY_HOP | {b"content-length"}


def for_primary(headers: Headers) -> list[tuple[str, str]]:
    local = _with_those_named(headers, _NOT_FOR_THE_PRIMARY)
    return [(name.decode(), value.decode(errors="replace")) for name, value in headers if name not in local]


def for_client(status: int, headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    local = _with_those_named(lowered, _NOT_WITHOUT_A_BODY if status in (204, 304) else _HOP_BY_HOP)
    return [header for header in lowered if header[0] not in local]


def _with_those_named(headers: Headers, local: frozenset[bytes]) -> frozenset[bytes]:
    for name, value in headers:
        if name == b"connection" and value != b"keep-alive":
            local = local | {token.strip() for token in value.lower().split(b",")}
    return local
