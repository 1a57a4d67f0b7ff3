"""Undoing a body's Content-Encoding, within a bound."""

import zlib

from proxy.messages import Body

MAX_SHADOWED_BYTES = 16 * 1024 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class TooLarge(ValueError):
    pass


def decompress(body: Body) -> bytes:
    """Raises ValueError for a body that is corrupt or in another encoding than gzip or deflate."""
    if body.encoding.lower() in ("", "identity"):
        return body.data
    try:
        data = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body.data, MAX_SHADOWED_BYTES + 1)
    except zlib.error as error:
        raise ValueError("not gzip or deflate") from error
    if len(data) > MAX_SHADOWED_BYTES:
        raise TooLarge
    return data
