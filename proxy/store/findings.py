"""Each shadow's figures, to be looked up by an id. Those that stood out are the findings."""

import heapq
import itertools
import re
from collections.abc import Collection, Iterable
from sqlite3 import Connection
from typing import Any, get_args

from msgspec import Struct, msgpack

from backends.parameters import Parameter
from proxy.evidence import Cause, Check, Evidence, Readings
from proxy.messages import Comparison, Reason
from proxy.store.history import KEPT_SECONDS
from proxy.verdict.verdict import Drift
from proxy.verdict.watch import is_within

MOST_ROWS = {"findings": 1_000_000, "others": 200_000}
# An id is shared by the references of one exchange, and by more only where an engine repeats its ids.
MOST_OF_ONE_ID = 16
MOST_COUNTED = 100_000
CAUSES: tuple[Cause, ...] = get_args(Cause)
NOT_FOUND = "no stored shadow has this id: the request was not shadowed, is still waiting, or is too old"
_COLUMNS = "at, id, completion_id, figures"


class Figures(Struct, omit_defaults=True):
    model: str
    reference: str
    reason: Reason
    measured: bool = False
    replica: str = ""
    prompt_tokens: int = 0
    streamed: bool = False
    comparison: Comparison | None = None
    readings: Readings = {}
    """Those that are not 0."""
    parameters: tuple[Parameter, ...] = ()
    """Those where the primary is known to differ from what was intended."""


class Entry(Struct):
    at: float
    id: str
    completion_id: str
    figures: Figures
    check: Check | None = None
    """The one that it stood out in."""
    cause: Cause | None = None
    drifting: bool = False
    """It is part of what a `drift` verdict was about."""


def add(store: Connection, entries: Iterable[tuple[int, Entry]]) -> None:
    rows: dict[str, list[tuple[object, ...]]] = {table: [] for table in MOST_ROWS}
    for pair, each in entries:
        row = (pair, each.at, each.id, each.completion_id, msgpack.encode(each.figures))
        if each.check:
            rows["findings"].append((*row, each.check, each.cause, each.drifting))
        else:
            rows["others"].append(row)
    for table, new in rows.items():
        if new:
            store.executemany(f"INSERT INTO {table} VALUES (NULL{', ?' * len(new[0])})", new)
            last = f"(SELECT max(number) FROM {table})"
            store.execute(f"DELETE FROM {table} WHERE number <= {last} - ?", (MOST_ROWS[table],))


def attribute(store: Connection, pair: int, drift: Drift) -> None:
    """A drift is named only after some of its findings have been stored."""

    def is_inside(data: bytes) -> bool:
        each = msgpack.decode(data, type=Figures)
        seen = Evidence(at=0, replica=each.replica, prompt_tokens=each.prompt_tokens, streamed=each.streamed)
        return is_within(seen, drift.where)

    store.create_function("is_inside", 1, is_inside)
    store.execute(
        f"UPDATE findings SET cause = ?, drifting = 1 WHERE pair = ? AND cause IN {_places(CAUSES)}"
        f" AND at >= ? AND odd_check IN {_places(drift.symptoms)}"
        " AND (NOT drifting OR cause = 'unexplained') AND is_inside(figures)",
        (drift.cause, pair, *CAUSES, drift.onset, *drift.symptoms),
    )


def look_up(store: Connection, either_id: str) -> list[Entry]:
    """The id may be pasted with its quotes, or as a whole header line."""
    either_id = re.sub(r"(?i)^\s*x-driftline-id:", "", either_id).strip().strip("\"',")
    return [
        _entry(*row)
        for table, more in (("findings", ", odd_check, cause, drifting"), ("others", ""))
        for column in ("id", "completion_id")
        for row in store.execute(
            f"SELECT {_COLUMNS}{more} FROM {table} WHERE {column} = ? ORDER BY number DESC LIMIT ?",
            (either_id, MOST_OF_ONE_ID if either_id else 0),
        )
    ][:MOST_OF_ONE_ID]


def latest(
    store: Connection, pairs: Iterable[int], causes: Collection[Cause], limit: int, before: float
) -> list[Entry]:
    newest = (
        "SELECT at, number FROM findings WHERE pair = ? AND cause = ? AND at < ? ORDER BY at DESC LIMIT ?"
    )
    rows = (store.execute(newest, (pair, cause, before, limit)) for pair in pairs for cause in causes)
    one = f"SELECT {_COLUMNS}, odd_check, cause, drifting FROM findings WHERE number = ?"
    best = heapq.nlargest(limit, itertools.chain.from_iterable(rows))
    return [_entry(*store.execute(one, (number,)).fetchone()) for _, number in best]


def count(store: Connection, pair: int, cause: Cause, since: float) -> int:
    """Up to MOST_COUNTED."""
    rows = "SELECT 1 FROM findings WHERE pair = ? AND cause = ? AND at >= ? LIMIT ?"
    return int(
        store.execute(f"SELECT count(*) FROM ({rows})", (pair, cause, since, MOST_COUNTED)).fetchone()[0]
    )


def prune(store: Connection, now: float) -> None:
    for table in MOST_ROWS:
        first_to_keep = f"SELECT number FROM {table} WHERE at >= ? ORDER BY number LIMIT 1"
        store.execute(
            f"DELETE FROM {table} WHERE number < coalesce(({first_to_keep}), 1 << 62)", (now - KEPT_SECONDS,)
        )


def _entry(at: float, request_id: str, completion_id: str, figures: bytes, *finding: Any) -> Entry:
    check, cause, drifting = finding or (None, None, False)
    decoded = msgpack.decode(figures, type=Figures)
    return Entry(at, request_id, completion_id, decoded, check and Check(check), cause, bool(drifting))


def _places(values: Collection[object]) -> str:
    return f"({', '.join('?' * len(values))})"
