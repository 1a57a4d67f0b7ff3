"""The live controls. Each holds across restarts until the setting that it overrides is changed."""

from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import msgpack

from proxy.messages import Control


def resume(store: Connection, key: int, configured: Sequence[Control]) -> list[Control]:
    row = store.execute("SELECT configured, live FROM controls WHERE key = ?", (key,)).fetchone()
    if row is None:
        return list(configured)
    before, live = ({each.pair: each for each in msgpack.decode(data, type=list[Control])} for data in row)
    resumed = [_carried(live.get(each.pair, each), before.get(each.pair, each), each) for each in configured]
    if list(before.values()) != configured:
        save(store, key, configured, resumed)
    return resumed


def save(store: Connection, key: int, configured: Sequence[Control], live: Sequence[Control]) -> None:
    store.execute("REPLACE INTO controls VALUES (?, ?, ?)", (key, *map(msgpack.encode, (configured, live))))


def _carried(live: Control, before: Control, now: Control) -> Control:
    return Control(
        now.pair,
        sample=(live if before.sample == now.sample else now).sample,
        paused=live.paused,
        capture_until=(live if before.capture_until == now.capture_until else now).capture_until,
    )
