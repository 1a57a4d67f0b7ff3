"""A Responses request, as a chat request that gives the same prompt and the same draw."""

from typing import Any

import msgspec
from msgspec import Struct

from backends.errors import BadRequest
from backends.request import UNTRANSLATED, Json, Request, read_fields, request_from, without_nulls

# The prompt is then partly the server's, or the answer comes later.
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background", "previous_input_messages")
# Some engines honour these here too, and others ignore them.
_CHAT_ONLY = {
    "max_tokens", "max_completion_tokens", "n_predict", "min_tokens", "n", "use_beam_search",
    "response_format", "reasoning_effort",
    "add_generation_prompt", "continue_final_message", "add_special_tokens",
}  # fmt: skip
_TEXT_PARTS = ("input_text", "output_text", "text")


class _Item(Struct):
    type: str = "message"
    role: str = "user"
    content: str | list[Json] | None = None
    status: str | None = None
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: Any = ""
    output: Any = None

    @property
    def is_plain(self) -> bool:
        """Engines differ in how they join an assistant's parts, and some go on with an unfinished message."""
        parts = len(self.content) if isinstance(self.content, list) else 1
        plain = {
            "message": self.role != "assistant" or parts <= 1,
            "reasoning": bool(self.content) and parts == 1,
            "function_call": not self.namespace,
            "function_call_output": isinstance(self.output, str),
        }
        return plain.get(self.type, False) and self.status in (None, "completed")


class _Text(Struct):
    format: Json | None = None


class _Reasoning(Struct):
    effort: str | None = None


class _Own(Struct):
    """The fields that a chat spells otherwise."""

    input: str | list[_Item] = ""
    instructions: str = ""
    max_output_tokens: int | None = None
    include: list[str] = []
    top_logprobs: int = 0
    text: _Text | None = None
    reasoning: _Reasoning | None = None
    tools: list[Json] = []
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None


def parse_as_chat(raw: bytes) -> Request:
    fields = read_fields(raw)
    try:
        own = msgspec.convert(fields, _Own, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(str(error)) from error
    items = [_Item(content=own.input)] if isinstance(own.input, str) else own.input
    system = [_Item(role="system", content=own.instructions)] if own.instructions else []
    wants_logprobs = "message.output_text.logprobs" in own.include
    untranslated = [
        *(item.type for item in items if not item.is_plain),
        # Each engine turns these into functions in a way of its own.
        *("custom" for tool in own.tools if tool.get("type") == "custom"),
        *(fields.keys() & _CHAT_ONLY),
    ]
    translated = {
        "messages": _messages(system + items),
        "max_tokens": own.max_output_tokens,
        "logprobs": wants_logprobs or None,
        "top_logprobs": own.top_logprobs if wants_logprobs else None,
        "response_format": own.text and own.text.format and _nested(own.text.format, "json_schema"),
        "reasoning_effort": own.reasoning and own.reasoning.effort,
        "store": any(fields.get(name) for name in ("store", *_STATEFUL)) or None,
        UNTRANSLATED: untranslated or None,
    }
    if own.tools:
        choice = own.tool_choice
        translated |= {
            "tools": [_nested(tool, "function") for tool in own.tools],
            "tool_choice": _nested(choice, "function") if isinstance(choice, dict) else choice,
            "parallel_tool_calls": own.parallel_tool_calls,
        }
    dropped = (*_Own.__struct_fields__, *_STATEFUL)
    shared = {name: value for name, value in fields.items() if name not in dropped}
    return request_from("chat", without_nulls(shared | translated))


def _messages(items: list[_Item]) -> list[Json]:
    """An assistant's reasoning, text and calls are items of their own here, and one message in a chat."""
    messages: list[Json] = []
    for message in map(_message, items):
        last = messages[-1] if messages else {}
        if last.get("role") == message["role"] == "assistant":
            if calls := message.get("tool_calls"):
                last.setdefault("tool_calls", []).extend(calls)
                continue
            if last.keys() & message.keys() == {"role"}:
                last |= message
                continue
        messages.append(message)
    return messages


def _message(item: _Item) -> Json:
    content = list(map(_part, item.content)) if isinstance(item.content, list) else item.content
    match item.type:
        case "function_call":
            function = {"name": item.name, "arguments": item.arguments}
            call = {"id": item.call_id, "type": "function", "function": function}
            return {"role": "assistant", "tool_calls": [call]}
        case "function_call_output":
            return {"role": "tool", "tool_call_id": item.call_id, "content": str(item.output)}
        case "reasoning":
            text = content[0].get("text") if content and isinstance(content, list) else content
            return {"role": "assistant", "reasoning": text or ""}
    return {"role": item.role, "content": content or ""}


def _part(part: Json) -> Json:
    if part.get("type") in _TEXT_PARTS:
        return {"type": "text", "text": part.get("text")}
    if part.get("type") == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part


def _nested(flat: Json, kind: str) -> Json:
    """A chat has the fields of such an object one level down."""
    inner = {name: value for name, value in flat.items() if name != "type"}
    return {"type": kind, kind: inner} if flat.get("type") == kind else flat
