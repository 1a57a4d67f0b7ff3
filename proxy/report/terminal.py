"""Drawing a document in a terminal."""

from collections.abc import Iterator

import rich.table
from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from proxy.report.document import Chart, Line, Search, Section, Table, Tone, runs_of

STYLES: dict[Tone, str] = {
    "plain": "",
    "dim": "dim",
    "label": "dim",
    "code": "cyan",
    "strong": "bold",
    "likely": "green",
    "possible": "yellow",
    "unlikely": "red",
    "wrong": "bold reverse red",
    "ok": "bold green",
    "inconclusive": "bold yellow",
    "drift": "bold red",
}


def draw(document: Section) -> RenderableType:
    return Group(*_section(document, top=True))


def _section(section: Section, *, top: bool = False) -> Iterator[RenderableType]:
    title = _text(section.title)
    title.stylize("bold")
    if section.state:
        title.append(f"  {section.state}", STYLES[section.state])
    yield Padding(title, (0 if top else 1, 0, 0, 0), expand=False)
    for block in section.blocks:
        if isinstance(block, Section):
            yield from () if block.folded else _section(block)
        elif not isinstance(block, Chart | Search):
            yield Padding(_table(block) if isinstance(block, Table) else _text(block), (0, 0, 0, 2))


def _table(table: Table) -> rich.table.Table:
    wide = table.side_by_side
    drawn = rich.table.Table(
        box=box.MINIMAL if wide else None,
        show_header=bool(table.head),
        header_style="dim",
        show_edge=False,
        pad_edge=False,
        expand=wide,
    )
    for name in table.head or [""] * max(map(len, table.rows), default=0):
        drawn.add_column(_text(name), overflow="fold", ratio=1 if wide else None)
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(line: Line) -> Text:
    return Text.assemble(*((run.text, STYLES[run.tone]) for run in runs_of(line)))
