"""Reading a Responses reply, whole or streamed, into an `Answer`."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from backends.answer import Answer, Choice, ToolCall, Usage
from backends.errors import BadAnswer, ServerError
from backends.events import event_data
from backends.wire import LogprobEntry, TokenDetails

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class _Part(Struct):
    text: str = ""
    logprobs: list[LogprobEntry] | None = None


class _Item(Struct):
    type: str
    content: list[_Part] | None = None
    name: str = ""
    arguments: Any = ""


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: TokenDetails | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    id: str = ""
    status: str = ""
    output: list[_Item] = []
    usage: _Usage | None = None
    incomplete_details: _Incomplete | UnsetType | None = UNSET
    error: Any = None

    def parts(self, kind: str) -> list[_Part]:
        return [part for item in self.output if item.type == kind for part in item.content or ()]


class _Event(Struct):
    type: str = ""
    delta: Any = None
    logprobs: list[LogprobEntry] | None = None
    response: _Response | None = None
    error: Any = None


def parse_response(body: bytes, *, streamed: bool, limit: int | None) -> Answer:
    """`limit` is the request's `max_output_tokens`. Of a stream, the text is that of the deltas."""
    try:
        if streamed:
            response, parts = _read_stream(body)
        else:
            response = msgspec.json.decode(body, type=_Response)
            parts = response.parts("message")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadAnswer("not a Responses answer") from error
    if response.error or response.status == "failed":
        raise ServerError("an error in place of the answer")
    counts = response.usage or _Usage()
    thought = any(item.type == "reasoning" for item in response.output)
    reasoning_tokens = (counts.output_tokens_details or TokenDetails()).reasoning_tokens or int(thought)
    deltas = [part.text for part in parts if part.text]
    choice = Choice(
        content="".join(deltas),
        deltas=deltas if streamed else ["".join(deltas)],
        reasoning="".join(part.text for part in response.parts("reasoning")),
        tool_calls=[ToolCall(i.name, str(i.arguments)) for i in response.output if i.type == "function_call"],
        finish_reason=_finish_reason(response, reached=bool(limit and (counts.output_tokens or 0) >= limit)),
        tokens=[entry.to_token() for part in parts for entry in part.logprobs or ()],
        pieces=len(deltas),
    )
    usage = Usage(counts.input_tokens, counts.output_tokens, reasoning_tokens)
    return Answer([choice], usage, id=response.id, finished=response.status in ("completed", "incomplete"))


def _read_stream(body: bytes) -> tuple[_Response, list[_Part]]:
    parts: list[_Part] = []
    for data in event_data(body):
        event = msgspec.json.decode(data, type=_Event)
        if event.error or event.type == "error":
            return _Response(status="failed"), parts
        if event.type in _ENDS and event.response:
            return event.response, parts
        if event.type == "response.output_text.delta":
            parts.append(_Part(msgspec.convert(event.delta, str), event.logprobs))
    return _Response(), parts


def _finish_reason(response: _Response, *, reached: bool) -> str | None:
    """Some engines call every answer complete, so that is believed only where they could say otherwise."""
    details = response.incomplete_details
    if reached or (details and details.reason == "max_output_tokens"):
        return "length"
    return "stop" if response.status == "completed" and details is None else None
