"""Figures over time, and the changes of each verdict."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from msgspec import Struct, msgpack

from proxy.evidence import Cause
from proxy.verdict.verdict import State


class Span(NamedTuple):
    words: str
    seconds: int
    step: int


# Each has sums of its own, so that reading a month costs no more than reading an hour.
SPANS = {
    "5m": Span("5 minutes", 300, 5),
    "1h": Span("hour", 3600, 60),
    "24h": Span("24 hours", 24 * 3600, 900),
    "30d": Span("30 days", 30 * 24 * 3600, 6 * 3600),
}
FINEST_STEP = SPANS["5m"].step
KEPT_SECONDS = SPANS["30d"].seconds


class Sum(NamedTuple):
    start: int
    times: int
    total: float


class Change(Struct, frozen=True):
    at: float
    verdict: State
    causes: list[Cause]
    summary: str
    since: float | None = None
    """When the drift began, which is before it was found."""


Sums = Mapping[tuple[int, int, str], list[float]]
"""A count and a total, by pair, start and name."""


def add(store: Connection, sums: Sums) -> None:
    store.executemany(
        "INSERT INTO sums VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET count = count + excluded.count, total = total + excluded.total",
        (
            (span.step, pair, start - start % span.step, name, *values)
            for (pair, start, name), values in sums.items()
            for span in SPANS.values()
        ),
    )


def series(store: Connection, pair: int, span: Span, now: float) -> dict[str, list[Sum]]:
    found = defaultdict(list)
    for name, *values in store.execute(
        "SELECT name, start, count, total FROM sums WHERE step = ? AND pair = ? AND start > ? ORDER BY start",
        (span.step, pair, now - span.seconds - span.step),
    ):
        found[name].append(Sum(*values))
    return dict(found)


def add_changes(store: Connection, changes: Iterable[tuple[int, Change]]) -> None:
    rows = ((pair, change.at, msgpack.encode(change)) for pair, change in changes)
    store.executemany("INSERT INTO changes VALUES (?, ?, ?)", rows)


def changes(store: Connection, pair: int, limit: int) -> list[Change]:
    """The latest first."""
    rows = store.execute("SELECT change FROM changes WHERE pair = ? ORDER BY at DESC LIMIT ?", (pair, limit))
    return [msgpack.decode(data, type=Change) for (data,) in rows]


def prune(store: Connection, now: float) -> None:
    old = [(span.step, now - span.seconds - span.step) for span in SPANS.values()]
    store.executemany("DELETE FROM sums WHERE step = ? AND start < ?", old)
    store.execute("DELETE FROM changes WHERE at < ?", (now - KEPT_SECONDS,))
