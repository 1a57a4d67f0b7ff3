"""Server-sent events, as the HTML standard defines them."""

from codecs import BOM_UTF8
from collections.abc import Iterator


def event_data(stream: bytes) -> Iterator[bytes]:
    """The data of each finished event. An event that the stream broke off in is left out."""
    data: list[bytes] = []
    # Bytes, not text: str.splitlines would also split at U+2028 and its kin, inside the JSON.
    for line in stream.removeprefix(BOM_UTF8).splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif not line:
            if payload := b"\n".join(data):
                yield payload
            data = []
