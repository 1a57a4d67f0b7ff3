"""Each pair's detectors and evidence, so that its verdict outlives the process."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from sqlite3 import Connection
from typing import Any

import numpy as np
from msgspec import msgpack
from msgspec.structs import replace

from proxy.verdict.explanation import Record
from proxy.verdict.judge import Judge
from proxy.verdict.memory import Memory

# A model that has had no traffic for this long is taken to be retired.
RETIRED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Snapshot:
    """A judge at one moment. It shares nothing that changes, so another thread can write it."""

    pair: int
    names: tuple[str, str]
    memory: bytes
    recorded: int
    held: int
    new: list[Record]


def snapshot(pair: int, names: tuple[str, str], judge: Judge, saved: int) -> Snapshot:
    """`saved` is how many of its records, ever, the store has had."""
    memory, records = judge.memory, judge.records
    # `seen` is large, and holds hashes that would mean nothing under another salt.
    data = msgpack.encode(
        replace(memory, watch=replace(memory.watch, seen={})), enc_hook=methodcaller("tolist")
    )
    new = itertools.islice(records, max(len(records) - (memory.recorded - saved), 0), None)
    return Snapshot(pair, names, data, memory.recorded, len(records), list(new))


def save(store: Connection, judge: Snapshot, now: float) -> None:
    pair = judge.pair
    store.execute(
        "REPLACE INTO judges VALUES (?, ?, ?, ?, ?, ?)", (pair, *judge.names, now, judge.held, judge.memory)
    )
    numbered = enumerate(judge.new, judge.recorded - len(judge.new))
    store.executemany(
        "REPLACE INTO evidence VALUES (?, ?, ?)", ((pair, n, msgpack.encode(each)) for n, each in numbered)
    )
    store.execute(
        "DELETE FROM evidence WHERE pair = ?1 AND number < ?2 OR pair = ?1 AND number >= ?3",
        (pair, judge.recorded - judge.held, judge.recorded),
    )


def read(
    store: Connection, pair_of: Callable[[tuple[str, str]], int], now: float
) -> Iterator[tuple[tuple[str, str], Memory, list[Record]]]:
    """The judges that were saved under today's settings."""
    rows = store.execute(
        "SELECT pair, model, reference, records, memory FROM judges WHERE saved_at > ?",
        (now - RETIRED_SECONDS,),
    )
    for pair, model, reference, held, data in rows.fetchall():
        if pair == pair_of((model, reference)):
            memory = msgpack.decode(data, type=Memory, dec_hook=_array)
            records = store.execute(
                "SELECT record FROM evidence WHERE pair = ? AND number BETWEEN ? AND ? ORDER BY number",
                (pair, memory.recorded - held, memory.recorded - 1),
            )
            yield (model, reference), memory, [msgpack.decode(each, type=Record) for (each,) in records]


def prune(store: Connection, now: float) -> None:
    retired = "SELECT pair FROM judges WHERE saved_at < ?"
    for table in ("evidence", "judges"):
        store.execute(f"DELETE FROM {table} WHERE pair IN ({retired})", (now - RETIRED_SECONDS,))


def _array(_: type, values: Any) -> Any:
    return np.array(values, dtype=np.float64)
