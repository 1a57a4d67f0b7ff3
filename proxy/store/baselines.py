"""Baselines. They are written only when the operator asks."""

from collections.abc import Iterable
from pathlib import Path
from sqlite3 import Connection

from msgspec import msgpack

from proxy.store.database import FIGURES, opened
from proxy.verdict.baseline import Baseline

Key = tuple[str, str, str]


def read(store: Connection) -> dict[Key, Baseline]:
    rows = store.execute("SELECT baseline FROM baselines")
    return {each.key: each for each in (msgpack.decode(data, type=Baseline) for (data,) in rows)}


def save(store: Connection, baselines: Iterable[Baseline]) -> None:
    rows = ((*each.key, msgpack.encode(each)) for each in baselines)
    store.executemany("REPLACE INTO baselines VALUES (?, ?, ?, ?)", rows)


def delete(store: Connection, keys: Iterable[Key]) -> None:
    store.executemany("DELETE FROM baselines WHERE (model, primary_build, reference_build) = (?, ?, ?)", keys)


def read_from(data_dir: Path) -> dict[Key, Baseline]:
    """Without making a store where there is none."""
    if not (data_dir / FIGURES).exists():
        return {}
    with opened(data_dir) as store:
        return read(store)
