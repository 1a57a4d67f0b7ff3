"""The prompts and answers of captured findings, in a file of their own that may be removed at any time."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import msgpack

from proxy.finding import Finding
from proxy.store.database import CONTENT, open_database

PAGE_BYTES = 1024
MAX_FINDING_BYTES = 8 * 1024 * 1024
# No write-ahead log, which would hold a second copy.
_PRAGMAS = f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF"


class Content:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / CONTENT

    def add(self, findings: Iterable[tuple[str, str, Finding]], expires_at: float, most_bytes: int) -> None:
        """Each finding comes with its exchange's id and its reference. The oldest make room."""
        with self._opened() as store:
            for request_id, reference, finding in findings:
                if len(data := msgpack.encode(finding)) > min(MAX_FINDING_BYTES, most_bytes // 2):
                    continue
                # With a margin for the padding, the indexes and each page's own bytes.
                _shrink(store, most_bytes - int(1.01 * len(data)) - 8 * PAGE_BYTES)
                store.execute(
                    "INSERT INTO content VALUES (NULL, ?, ?, ?, zeroblob(?), ?)",
                    (request_id, reference, expires_at, PAGE_BYTES, data),
                )

    def find(self, request_id: str, reference: str, now: float) -> Finding | None:
        return next(self._select("AND id = ? AND reference = ?", now, request_id, reference), None)

    def latest(self, now: float, most_bytes: int) -> list[Finding]:
        newer = "sum(length(finding)) OVER (ORDER BY number DESC)"
        fitting = f"SELECT number FROM (SELECT number, {newer} AS size FROM content) WHERE size <= ?"
        return list(self._select(f"AND number IN ({fitting}) ORDER BY number DESC", now, most_bytes))

    def expire(self, now: float) -> None:
        if not self._path.exists():
            return
        try:
            with self._opened() as store:
                store.execute("DELETE FROM content WHERE expires_at <= ?", (now,))
                empty = not store.execute("SELECT 1 FROM content").fetchone()
        except sqlite3.Error as error:
            # Deleting rows takes room for a journal. Where there is none, all must go, so that these do.
            if getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY:
                self.erase()
            raise
        if empty:
            self.erase()

    def erase(self) -> None:
        for name in (CONTENT, f"{CONTENT}-journal"):
            self._path.with_name(name).unlink(missing_ok=True)

    def _select(self, condition: str, now: float, *values: object) -> Iterator[Finding]:
        if self._path.exists():
            with self._opened() as store:
                query = f"SELECT finding FROM content WHERE expires_at > ? {condition}"
                rows = store.execute(query, (now, *values)).fetchall()
            yield from (msgpack.decode(data, type=Finding) for (data,) in rows)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(open_database(self._path, _PRAGMAS)) as store, store:
            yield store


def _shrink(store: sqlite3.Connection, most_bytes: int) -> None:
    used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    oldest = "DELETE FROM content WHERE number = (SELECT min(number) FROM content)"
    while store.execute(used).fetchone()[0] * PAGE_BYTES > most_bytes and store.execute(oldest).rowcount:
        pass
