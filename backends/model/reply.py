"""The text that a model wrote, rebuilt through its chat template from the fields that a parser made of it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from backends.answer import Choice
from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.model.template import parsed_arguments
from backends.model.tools import function_of
from backends.request import MAX_DEPTH, Json

_OPENER, _CLOSER = "<think>", "</think>"
# JSON has other spellings for the rest, and a parser may have chosen another.
_UNESCAPED = re.compile(r"[ !#-\[\]-~]+")
# What is verbatim goes through the template between two of these, by which it is found again.
_MARK, _NUMBER = "~@dl@~", "~@dn@~"
_QUOTED_NUMBER = re.compile(rf"""(["']?){_NUMBER}(-?\d+){_NUMBER}\1""")


@dataclass(frozen=True)
class Reply:
    text: str
    verbatim: tuple[tuple[int, int], ...]
    """The ranges of its bytes that no parser changes. The rest is the frame, and only a guess."""


def rebuild_reply(files: ModelFiles, body: Json, choice: Choice) -> Reply | None:
    """None where the template cannot say how the model writes such an answer."""
    reasoning = _marked(choice.reasoning.strip()) if choice.reasoning else ""
    content = choice.content.lstrip() if reasoning else choice.content
    # Beside a call, the text may really have come after it. So its first word must be believed like a frame.
    opening, space, rest = content.rstrip().partition(" ") if choice.tool_calls else ("", "", content)
    content = opening + (_marked(space + rest) if rest else "")
    message = {"role": "assistant", "content": content, "tool_calls": [*_calls(body, choice)]}
    thought = {"reasoning": reasoning, "thinking": reasoning} if reasoning else {}
    try:
        prompt = files.render(body)
        chat = {"messages": [*body["messages"], message | thought], "add_generation_prompt": False}
        whole = files.render(body | chat)
    except BadRequest:
        return None
    if whole.startswith(prompt) and reasoning in (text := whole.removeprefix(prompt)):
        return _unmarked(_before_its_end(text, files), closed=bool(choice.tool_calls))
    if reasoning:  # Many templates drop reasoning, and nearly all such models mark it so.
        opener = "" if opens_reasoning(prompt) else f"{_OPENER}\n"
        return _unmarked(f"{opener}{reasoning}\n{_CLOSER}\n\n{content}", closed=False)
    return None


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith(_OPENER)


def closes_reasoning(text: str) -> bool:
    return _CLOSER in text


def _before_its_end(text: str, files: ModelFiles) -> str:
    for end in filter(None, map(files.vocabulary.piece, files.end_ids)):
        text = text.partition(end.decode(errors="replace"))[0]
    return text


def _calls(body: Json, choice: Choice) -> Iterator[Json]:
    # Then a grammar may have forced any value.
    strict = any(function_of(tool).get("strict") for tool in body.get("tools", ()))
    for at, call in enumerate(choice.tool_calls):
        arguments = parsed_arguments(call.arguments)
        if isinstance(arguments, dict) and not strict:
            arguments = _with_values_marked(arguments)
        function = {"name": _marked(call.name), "arguments": arguments}
        # Mistral's templates insist on an id of nine characters.
        yield {"id": f"call{at:05}", "type": "function", "function": function}


def _with_values_marked(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Not keys, which may have been sorted, nor fractions and truth values, which have several spellings."""
    if isinstance(value, dict) and depth:
        return {key: _with_values_marked(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list) and depth:
        return [_with_values_marked(inner, depth - 1) for inner in value]
    if isinstance(value, str):
        return _UNESCAPED.sub(lambda run: _marked(run[0]), value)
    return f"{_NUMBER}{value}{_NUMBER}" if type(value) is int else value


def _marked(text: str) -> str:
    return f"{_MARK}{text}{_MARK}"


def _unmarked(text: str, *, closed: bool) -> Reply | None:
    """Unless it is `closed`, it ends with its last field."""
    text = _QUOTED_NUMBER.sub(lambda number: _marked(number[2]), text)
    parts = [part.encode(errors="replace") for part in text.split(_MARK)]
    ends = list(itertools.accumulate(map(len, parts)))
    ranges = tuple((start, end) for start, end in zip(ends[::2], ends[1::2], strict=False) if start < end)
    if not ranges or not len(parts) % 2:
        return None
    return Reply(b"".join(parts)[: None if closed else ranges[-1][1]].decode(), ranges)
