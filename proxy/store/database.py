"""Opening the store's files, and telling a disk that fails from a file that is not ours."""

import contextlib
import errno
import os
import sqlite3
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import msgspec

from proxy.errors import StartError

FORMAT = 1
FIGURES, CONTENT = "driftline.db", "content.db"
APPLICATION_ID = int.from_bytes(b"Drft")
BUSY_SECONDS = 5

FAILURES = (OSError, sqlite3.Error, msgspec.DecodeError, StartError)
"""How using the store can go wrong."""


def open_figures(data_dir: Path) -> sqlite3.Connection:
    connection = open_database(data_dir / FIGURES)
    # A commit then survives the death of the process without waiting for the disk.
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216"
    )
    return connection


@contextlib.contextmanager
def opened(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, for a command that a failure ends."""
    try:
        with contextlib.closing(open_figures(data_dir)) as connection, connection:
            yield connection
    except FAILURES as error:
        raise refusal(data_dir, error) from error


def prepare(data_dir: Path, *, required: bool) -> None:
    """Stops a start for what only the operator can mend. A full disk must not keep clients from answers."""
    try:
        open_figures(data_dir).close()
        if (data_dir / CONTENT).exists():
            with contextlib.suppress(sqlite3.Error):  # The monitor erases one that is damaged.
                open_database(data_dir / CONTENT).close()
    except FAILURES as error:
        if isinstance(error, StartError) or is_damage(error) or (required and not is_passing(error)):
            raise refusal(data_dir, error) from error


def open_database(path: Path, pragmas: str = "") -> sqlite3.Connection:
    """Makes the file if there is none, readable by its owner alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # Closing a descriptor would release the locks that SQLite holds on the file.
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    connection = sqlite3.connect(path, timeout=BUSY_SECONDS)
    try:
        connection.executescript(pragmas)
        if _is_new(connection, path):
            _create(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def refusal(data_dir: Path, error: Exception) -> StartError:
    if isinstance(error, StartError):
        return error
    if isinstance(error, OSError):
        return StartError(f"data_dir: {error.filename or data_dir}: {error.strerror}")
    advice = "; move it away to start afresh" * is_damage(error)
    return StartError(f"data_dir: {data_dir / FIGURES}: {error}{advice}")


def is_damage(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_passing(error: Exception) -> bool:
    """Whether it may mend with no change to a setting or to the file: the disk is full, failing or busy."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO)
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_new(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise StartError(f"data_dir: {path} is another program's database")
    if tables and version != FORMAT:
        raise StartError(f"data_dir: {path} is in format {version}, and this release reads {FORMAT}")
    return not tables


def _create(connection: sqlite3.Connection, path: Path) -> None:
    schema = resources.files(__package__).joinpath(f"{path.stem}.sql").read_text()
    marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
    try:
        connection.executescript(f"BEGIN IMMEDIATE; {schema} {marks} COMMIT")
    except sqlite3.OperationalError:
        connection.rollback()
        if _is_new(connection, path):  # Otherwise another Driftline was quicker.
            raise
