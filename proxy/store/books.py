"""A fleet's count of shadows, with what the monitor needs to go on from there."""

from sqlite3 import Connection

from msgspec import msgpack

from proxy.messages import Series

Counts = dict[Series, list[float]]


def save(store: Connection, queue: int, counts: Counts, memory: bytes) -> None:
    store.execute("REPLACE INTO books VALUES (?, ?, ?)", (queue, msgpack.encode(counts), memory))


def read(store: Connection, queue: int) -> tuple[Counts, bytes] | None:
    row = store.execute("SELECT counts, memory FROM books WHERE queue = ?", (queue,)).fetchone()
    return (msgpack.decode(row[0], type=Counts), row[1]) if row else None
