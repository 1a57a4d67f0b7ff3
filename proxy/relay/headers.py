"""Which headers cross the relay: all but those about one connection (RFC 9110, section 7.6.1)."""

from collections.abc import Iterable

from proxy.relay.asgi import Headers

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection te trailer transfer-encoding upgrade"
    b" proxy-authenticate proxy-authorization".split()
)
# The body is already here in full, and the HTTP client writes the primary's host and the true length.
_OURS_IN_A_REQUEST = frozenset({b"host", b"expect", b"content-length"})


def for_primary(headers: Headers) -> list[tuple[str, str]]:
    return [
        (name.decode(), value.decode(errors="replace"))
        for name, value in _end_to_end(headers)
        if name not in _OURS_IN_A_REQUEST
    ]


def for_client(status: int, headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    kept = _end_to_end([(name.lower(), value) for name, value in headers])
    if status in (204, 304):  # These have no body, and uvicorn would wait for one of the stated length.
        return [(name, value) for name, value in kept if name != b"content-length"]
    return kept


def _end_to_end(headers: Headers) -> Headers:
    local = _HOP_BY_HOP
    for name, value in headers:
        if name == b"connection":
            local = local | {token.strip() for token in value.lower().split(b",")}
    return [(name, value) for name, value in headers if name not in local]
