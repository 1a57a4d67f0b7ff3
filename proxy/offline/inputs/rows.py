"""A file as rows: JSON Lines, a JSON array, JSON values one after another, or lines of text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.errors import StartError

MAX_FILE_BYTES = 1024**3
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
# Prompts may begin with a bracket too: "[INST] ...", "{name} ...".
_LOOKS_LIKE_JSON = re.compile(r'\s*(\{\s*["\']|\[\s*[{\["\]])')
_SPACE = re.compile(r"[\s\ufeff]*")  # Files that were joined end to end have a BOM each.
_BETWEEN_ROWS = re.compile(r"[\s\ufeff,]*")


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    value: Any

    def error(self, cause: object) -> StartError:
        return StartError(f"{self.path}, line {self.line}: {cause}")


def read_rows(path: Path, *, text_too: bool = False) -> list[Row]:
    """With `text_too`, a file that is not JSON gives each of its lines as a string."""
    text = _read_text(path)
    if text_too and path.suffix.lower() not in _JSON_SUFFIXES and not _LOOKS_LIKE_JSON.match(text):
        lines = (line.strip("\ufeff").strip() for line in text.split("\n"))
        rows = [Row(path, number, line) for number, line in enumerate(lines, 1) if line]
    else:
        rows = list(_json_rows(path, text))
    if not rows:
        raise StartError(f"{path}: has no rows")
    return rows


def _read_text(path: Path) -> str:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        raise StartError(f"{path}: tables are not read; save it as JSON Lines")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise StartError(f"{path}: is over {MAX_FILE_BYTES >> 30} GiB; take a part of it")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Row(path, data.count(b"\n", 0, error.start) + 1, None).error("not UTF-8 text") from error
    return re.sub(r"\r\n?", "\n", text)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    decoder, line, counted = json.JSONDecoder(), 1, 0
    # A list of messages is a row of its own in JSON Lines, and is told apart by what follows it.
    array = text.startswith("[", at := _skip(_SPACE, text, 0)) and not re.search(r"\]\s*\n\[", text)
    at += array
    while (at := _skip(_BETWEEN_ROWS, text, at)) < len(text) and not (array and text[at] == "]"):
        line, counted = line + text.count("\n", counted, at), at
        row = Row(path, line, None)
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise row.error(f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})") from error
        except (RecursionError, ValueError) as error:
            raise row.error("nested too deeply, or has too long a number") from error
        yield Row(path, line, value)
    if array and text[at:].strip() != "]":
        last = Row(path, line + text.count("\n", counted, at), None)
        raise last.error("something follows the array" if text[at:] else "the array is never closed")


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at
