"""A Responses request, as a chat request that gives the same prompt and the same draw."""

import msgspec
from msgspec import Struct

from backends.errors import BadRequest
from backends.request import UNTRANSLATED, Json, Request, read_fields, request_from, without_nulls

# The prompt is then partly the server's, or the answer comes later.
_STATEFUL = ("previous_response_id", "conversation", "prompt", "background", "previous_input_messages")
_CLIENTS_TOOLS = ("function", "custom")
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

    @property
    def is_plain(self) -> bool:
        """Engines differ in how they join an assistant's parts, and some go on with an unfinished message."""
        in_parts = self.role == "assistant" and isinstance(self.content, list) and len(self.content) > 1
        return self.type == "message" and self.status in (None, "completed") and not in_parts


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
        # Each engine rewrites these in a way of its own before its template sees them.
        *(tool["type"] for tool in own.tools if tool.get("type") in _CLIENTS_TOOLS),
        *(fields.keys() & _CHAT_ONLY),
    ]
    translated = {
        "messages": [_message(item) for item in system + items],
        "max_tokens": own.max_output_tokens,
        "logprobs": wants_logprobs or None,
        "top_logprobs": own.top_logprobs if wants_logprobs else None,
        "response_format": own.text and own.text.format and _format(own.text.format),
        "reasoning_effort": own.reasoning and own.reasoning.effort,
        "store": any(fields.get(name) for name in ("store", *_STATEFUL)) or None,
        UNTRANSLATED: untranslated or None,
        "tools": [tool for tool in own.tools if tool.get("type") not in _CLIENTS_TOOLS] or None,
    }
    dropped = (*_Own.__struct_fields__, *_STATEFUL, "tool_choice", "parallel_tool_calls")
    shared = {name: value for name, value in fields.items() if name not in dropped}
    return request_from("chat", without_nulls(shared | translated))


def _message(item: _Item) -> Json:
    content = list(map(_part, item.content)) if isinstance(item.content, list) else item.content
    return {"role": item.role, "content": content or ""}


def _part(part: Json) -> Json:
    if part.get("type") in _TEXT_PARTS:
        return {"type": "text", "text": part.get("text")}
    if part.get("type") == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return part


def _format(flat: Json) -> Json:
    schema = {name: value for name, value in flat.items() if name != "type"}
    return {"type": "json_schema", "json_schema": schema} if flat.get("type") == "json_schema" else flat
