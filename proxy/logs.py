"""Logging that never blocks its caller and never shows what an exception says."""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
import time
import traceback
from pathlib import Path

import structlog
from structlog.typing import EventDict

MAX_WAITING_LINES = 10_000
# Waking the thread for each line would cost more than writing it.
PAUSE_SECONDS = 0.02
_STDERR = 2


def configure(level: int = logging.INFO) -> None:
    """One line an event on standard error: JSON, unless that is a terminal."""
    terminal = sys.stderr.isatty()
    writer = _Writer()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
            _locate_exception,
            structlog.dev.ConsoleRenderer(sort_keys=False, repr_native_str=True, pad_event_to=0)
            if terminal
            else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: writer,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryHandler(logging.WARNING)], force=True)
    logging.captureWarnings(True)


class _Writer:
    """Writes from a thread, and drops lines rather than wait for a pipe that nobody reads."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str | None] = queue.Queue(MAX_WAITING_LINES)
        self._thread = threading.Thread(target=self._drain, name="log", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def _put(self, line: str | None) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(line)

    debug = info = warning = error = critical = _put

    def _drain(self) -> None:
        while (line := self._lines.get()) is not None:
            with contextlib.suppress(OSError):
                os.write(_STDERR, line.encode(errors="replace") + b"\n")
            if self._lines.empty():
                time.sleep(PAUSE_SECONDS)

    def _finish(self) -> None:
        self._put(None)
        self._thread.join(timeout=1)


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().partition("\n")[0]
        # The relay breaks a response on purpose when the primary did, and counts that itself.
        if "without completing response" not in message:
            error = record.exc_info[1] if record.exc_info else None
            level = logging.ERROR if record.levelno > logging.WARNING else logging.WARNING
            structlog.get_logger().log(level, message, logger=record.name, exc_info=error)


def _locate_exception(_logger: object, _level: str, event: EventDict) -> EventDict:
    """Give an exception's type and place. Its message may quote a prompt."""
    if isinstance(error := event.pop("exc_info", None), BaseException):
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        frames = traceback.extract_tb(error.__traceback__)[-6:]
        event["exception"] = type(error).__name__
        event["at"] = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    return event
