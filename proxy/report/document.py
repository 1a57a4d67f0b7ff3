"""What a report is made of. All of it is text, whatever a prompt, an answer or an engine put into it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from proxy.verdict.verdict import State

Tone = Literal["plain", "dim", "strong", "likely", "possible", "unlikely", "wrong"] | State
# Controls, and the marks that turn the direction of the text around them.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


@dataclass(frozen=True)
class Run:
    text: str
    tone: Tone = "plain"
    hint: str = ""
    """Shown on hovering, where that can be done."""


Line = str | Sequence[Run]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Line]]
    side_by_side: bool = False
    """Its columns hold long texts, and share the width evenly."""


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Line | Table | Section"]
    state: State | None = None
    folded: bool = False
    """HTML opens it on a click, and a terminal leaves it out."""


def runs_of(line: Line) -> list[Run]:
    """With whatever could steer a terminal or disguise the text written out."""
    runs = [Run(line)] if isinstance(line, str) else line
    return [Run(_harmless(run.text), run.tone, _harmless(run.hint)) for run in runs]


def _harmless(text: str) -> str:
    return text if text.isprintable() else "".join(map(_shown, text))


def _shown(character: str) -> str:
    unsafe = unicodedata.category(character) in _UNSAFE or unicodedata.bidirectional(character) in _DIRECTIONS
    return ascii(character)[1:-1] if unsafe and character != "\n" else character
