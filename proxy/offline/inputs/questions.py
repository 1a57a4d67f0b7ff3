"""Multiple-choice questions: HellaSwag's rows, or rows of `context`, `choices` and `label`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.offline.inputs.rows import Row, read_rows


@dataclass(frozen=True)
class Question:
    line: int
    context: str
    endings: tuple[str, ...]
    """Each with the space that joins it to the context, since a token takes the space before it."""
    label: int

    @property
    def solved(self) -> str:
        return self.context + self.endings[self.label]


def read_questions(path: Path) -> list[Question]:
    return [_question(row) for row in read_rows(path)]


def _question(row: Row) -> Question:
    fields = row.value if isinstance(row.value, dict) else {}
    context, choices = fields.get("context", fields.get("ctx")), fields.get("choices", fields.get("endings"))
    if not isinstance(context, str) or not context.strip():
        raise row.error("expected the question's text as `context`, or HellaSwag's `ctx`")
    if not isinstance(choices, list) or len(choices) < 2:
        raise row.error("expected a list of two or more `choices`, or HellaSwag's `endings`")
    if not all(isinstance(each, str | int | float) and str(each).strip() for each in choices):
        raise row.error("each choice must be some text")
    if activity := fields.get("activity_label"):
        context = f"{activity}: {context}"
    texts, bare = list(map(str, choices)), context.rstrip()
    if re.search("[\ud800-\udfff]", context + "".join(texts)):
        raise row.error("the text holds half of a surrogate pair")
    endings = (each if each[0].isspace() else (context[len(bare) :] or " ") + each for each in texts)
    return Question(row.line, bare, tuple(endings), _label(row, fields.get("label"), texts))


def _label(row: Row, label: Any, choices: list[str]) -> int:
    """A position from 0, however it is typed, or a letter, or the right choice itself."""
    written = str(label).strip()
    meanings = {at for at, each in enumerate(choices) if isinstance(label, str) and each.strip() == written}
    if re.fullmatch(r"[0-9]{1,6}(\.0*)?", written) and int(float(written)) < len(choices):
        meanings.add(int(float(written)))
    elif (
        not meanings
        and re.fullmatch("[A-Za-z]", written)
        and (at := ord(written.upper()) - ord("A")) < len(choices)
    ):
        meanings.add(at)
    if len(meanings) > 1:
        raise row.error(f"`label` {label!r} could mean several choices; give a position, as a number")
    if not meanings:
        raise row.error(f"`label` is {label!r}; expected a position from 0 to {len(choices) - 1}")
    return meanings.pop()
