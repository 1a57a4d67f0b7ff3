"""The live controls, which hold across restarts for as long as the settings stay the same."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import msgpack

from proxy.messages import Control


def read(store: Connection, settings: int) -> list[Control] | None:
    row = store.execute("SELECT controls FROM controls WHERE settings = ?", (settings,)).fetchone()
    return msgpack.decode(row[0], type=list[Control]) if row else None


def save(store: Connection, settings: int, controls: Sequence[Control]) -> None:
    store.execute("REPLACE INTO controls VALUES (?, ?)", (settings, msgpack.encode(controls)))
