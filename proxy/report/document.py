"""What a report is made of. All of it is text, whatever a prompt, an answer or an engine put into it."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from proxy.verdict.verdict import State

Tone = Literal["plain", "dim", "label", "code", "strong", "likely", "possible", "unlikely", "wrong"] | State
# Controls, and the marks that turn the direction of the text around them.
_UNSAFE = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


@dataclass(frozen=True)
class Run:
    text: str
    tone: Tone = "plain"
    hint: str = ""
    """Shown on hovering, where that can be done."""
    link: str = ""


Line = str | Sequence[Run]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Line]]
    side_by_side: bool = False
    """Its columns hold long texts, and share the width evenly."""

    @classmethod
    def of_facts(cls, facts: Mapping[str, Line]) -> Self:
        return cls((), [[[Run(name, "label")], value] for name, value in facts.items() if value])


@dataclass(frozen=True)
class Chart:
    """Values over time. Like the next, it is for HTML only."""

    title: str
    points: Sequence[tuple[float, float]]
    period: tuple[float, float]
    tolerated: tuple[float, float] | None
    marked: Sequence[tuple[float, float]]
    """The periods of drift."""
    shape: str = "{:.2g}"


@dataclass(frozen=True)
class Search:
    address: str
    field: str
    hint: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    state: State | None = None
    folded: bool = False
    """HTML opens it on a click, and a terminal leaves it out."""


Block = Line | Table | Chart | Search | Section


def runs_of(line: Line) -> list[Run]:
    """With whatever could steer a terminal or disguise the text written out."""
    runs = [Run(line)] if isinstance(line, str) else line
    return [Run(_harmless(run.text), run.tone, _harmless(run.hint), run.link) for run in runs]


def _harmless(text: str) -> str:
    return text if text.isprintable() else "".join(map(_shown, text))


def _shown(character: str) -> str:
    unsafe = unicodedata.category(character) in _UNSAFE or unicodedata.bidirectional(character) in _DIRECTIONS
    return ascii(character)[1:-1] if unsafe and character != "\n" else character
