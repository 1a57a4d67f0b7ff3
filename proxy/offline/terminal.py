"""Running a command at a terminal: progress on standard error, the report on standard output."""

import asyncio
import contextlib
import io
import json
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, cast

import msgspec
import uvloop
from rich.console import Console
from rich.text import Text

from proxy import logs
from proxy.errors import StartError
from proxy.report import html
from proxy.report.document import Section, runs_of
from proxy.report.terminal import draw
from proxy.verdict.verdict import State

EXIT_STATUS: dict[State, int] = {"ok": 0, "drift": 1, "inconclusive": 3}
# Where there is no spinner, a line is written this often.
PLAIN_PROGRESS_SECONDS = 5
PLAIN_WIDTH = 120


class Terminal:
    def __init__(self) -> None:
        logs.configure(logging.ERROR)
        cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
        self.interrupted = False
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._spinner = self._console.status("Starting")
        self._said_at = time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(_plain(text))

    def progress(self, text: str) -> None:
        self._spinner.update(_plain(text))
        if not self._console.is_terminal and time.monotonic() > self._said_at + PLAIN_PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            self.say(text)

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Until the work is done, or Ctrl-C. The work keeps its results where the caller can read them."""

        async def watched() -> None:
            task = asyncio.ensure_future(work)

            def interrupt() -> None:
                if not self.interrupted:  # A second cancel would cut short the stopping of child engines.
                    self.interrupted = task.cancel()

            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, interrupt)
            with contextlib.suppress(asyncio.CancelledError):
                await task

        with self._spinner:
            uvloop.run(watched())

    def report(self, document: Section, data: object, *, as_json: bool, page: Path | None = None) -> None:
        if as_json:
            print(json.dumps(msgspec.to_builtins(data), indent=2))
        else:
            width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else PLAIN_WIDTH
            with (console := Console(width=width)).capture() as drawn:
                console.print(draw(document))
            print(re.sub(r" +$", "", drawn.get(), flags=re.MULTILINE), end="")
        if page:
            write(page, html.page(document))


def check_writable(*paths: Path | None) -> None:
    """Before the work, so that its result is not lost to a mistyped folder."""
    for path in filter(None, paths):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise StartError(f"{path}: cannot be written")


def write(path: Path, text: str, mode: str = "w") -> None:
    """Readable by its owner alone, since it may hold prompts and answers."""
    try:
        with open(
            path, mode, encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.write(text)
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from error


def _plain(text: str) -> Text:
    return Text(runs_of(text)[0].text)
