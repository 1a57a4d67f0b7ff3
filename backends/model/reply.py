"""The text that a model wrote, rebuilt through its chat template from the fields that a parser made of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from backends.answer import Choice
from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.model.template import parsed_arguments
from backends.request import Json

_OPENER, _CLOSER = "<think>", "</think>"
# JSON has other spellings for the rest, and a parser may have chosen another.
_UNESCAPED = re.compile(r"[ !#-\[\]-~]+")


@dataclass(frozen=True)
class Reply:
    text: str
    verbatim: tuple[tuple[int, int], ...]
    """The ranges of its bytes that no parser changes. The rest is the frame, and only a guess."""


def rebuild_reply(files: ModelFiles, body: Json, choice: Choice) -> Reply | None:
    """None where the template cannot say how the model writes such an answer."""
    reasoning = choice.reasoning.strip()
    content = choice.content.lstrip() if reasoning else choice.content
    content = content.rstrip() if choice.tool_calls else content
    arguments = [parsed_arguments(call.arguments) for call in choice.tool_calls]
    calls = [
        # Mistral's templates insist on an id of nine characters.
        {
            "id": f"call{at:05}",
            "type": "function",
            "function": {"name": call.name, "arguments": arguments[at]},
        }
        for at, call in enumerate(choice.tool_calls)
    ]
    message = {"role": "assistant", "content": content, "tool_calls": calls}
    thought = {"reasoning": reasoning, "thinking": reasoning} if reasoning else {}
    try:
        prompt = files.render(body)
        chat = {"messages": [*body["messages"], message | thought], "add_generation_prompt": False}
        whole = files.render(body | chat)
    except BadRequest:
        return None
    if whole.startswith(prompt) and reasoning in (text := whole.removeprefix(prompt)):
        text = _before_its_end(text, files)
    elif reasoning:  # Many templates drop reasoning, and nearly all such models mark it so.
        text = f"{_OPENER}\n" * (not opens_reasoning(prompt)) + f"{reasoning}\n{_CLOSER}\n\n{content}"
    else:
        return None
    fields = [reasoning, content]
    for call, values in zip(choice.tool_calls, arguments, strict=True):
        fields += [call.name, *(_scalars(values) if isinstance(values, dict) else ())]
    ranges = tuple(_find_in_order(text.encode(), fields))
    if not ranges:
        return None
    return Reply(text if calls else text.encode()[: ranges[-1][1]].decode(), ranges)


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith(_OPENER)


def closes_reasoning(text: str) -> bool:
    return _CLOSER in text


def _before_its_end(text: str, files: ModelFiles) -> str:
    for end in filter(None, map(files.vocabulary.piece, files.end_ids)):
        text = text.partition(end.decode(errors="replace"))[0]
    return text


def _scalars(value: Any) -> Iterator[str]:
    """Keys may have been sorted, and other numbers and truth values respelled."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _scalars(inner)
    elif isinstance(value, str):
        yield from _UNESCAPED.findall(value)
    elif type(value) is int:
        yield str(value)


def _find_in_order(text: bytes, fields: list[str]) -> Iterator[tuple[int, int]]:
    end = 0
    for field in (each.encode() for each in fields if each):
        if (start := text.find(field, end)) < 0:
            return
        end = start + len(field)
        yield start, end
