"""Requests, and requests with the answers that were served, in the shapes that people keep them in."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backends.errors import BadAnswer, BadRequest, ServerError
from backends.request import Json, Request, request_of
from backends.sampling import Sampling
from backends.wire import parse_answer
from proxy.offline.inputs.rows import Row, read_rows

# Bare prompts come with no parameters, so they get those that show the most for the least.
BARE: Json = {"temperature": 0, "max_tokens": 64}
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
}
_OF_A_REQUEST = frozenset({"model", "tools", "continue_final_message", *Sampling.__struct_fields__})
_SHAPES = "a request body with `messages` or `prompt`, a batch row with `body`, or ShareGPT's `conversations`"


@dataclass(frozen=True)
class Logged:
    request: Request
    answer: bytes
    streamed: bool


def read_requests(path: Path, bare: Json = BARE) -> list[Request]:
    return [_request(row, bare) for row in _unpacked(read_rows(path, text_too=True))]


def read_exchanges(path: Path) -> list[Logged]:
    return [_logged(row) for row in _unpacked(read_rows(path))]


def _logged(row: Row) -> Logged:
    fields = row.value if isinstance(row.value, dict) else {}
    answer = fields.get("response", fields.get("answer"))
    if answer is None:
        raise row.error("expected a `request` and the `response` that was served")
    request = _request(row, {})
    try:
        body, streamed = _as_served(answer, fields.get("finish_reason"))
        if not parse_answer(body, streamed=streamed).choices:
            raise row.error("the response has no `choices`")
    except ServerError:
        pass  # An error that was served is an exchange too, and is counted as one.
    except (BadAnswer, ValueError) as error:
        raise row.error(f"the response is not an OpenAI-style answer: {error.__cause__ or error}") from error
    return Logged(request, body, streamed)


def _unpacked(rows: list[Row]) -> Iterator[Row]:
    """Driftline's own reports and snapshots hold their requests in a list."""
    if all(isinstance(row.value, dict) and "role" in row.value for row in rows):
        rows = [replace(rows[0], value=[row.value for row in rows])]  # The file is one list of messages.
    for row in rows:
        fields = row.value if isinstance(row.value, dict) else {}
        held = fields.get("findings") or fields.get("exchanges")
        yield from (replace(row, value=each) for each in held) if isinstance(held, list) else [row]


def _request(row: Row, bare: Json) -> Request:
    try:
        return request_of(_body(row.value, bare))
    except (BadRequest, ValueError) as error:
        raise row.error(error) from error


def _body(value: Any, bare: Json) -> Json:
    if isinstance(value, str):
        value = [{"role": "user", "content": value}]
    if isinstance(value, list):
        return {"messages": _up_to_the_last_question(value), **bare}
    if not isinstance(value, dict):
        raise BadRequest(f"expected {_SHAPES}")
    if not str(value.get("url", "completions")).rstrip("/").endswith("completions"):
        raise BadRequest("only chat and legacy completions can be checked")
    if (inner := value.get("request", value.get("body"))) is not None:
        return _body(json.loads(inner) if isinstance(inner, str) else inner, bare)
    if isinstance(turns := value.get("conversations", value.get("conversation")), list):
        system = [{"role": "system", "content": value["system"]}] if value.get("system") else []
        return _body([*system, *map(_message, turns)], bare)
    if value.get("messages") is None and value.get("prompt") is None:
        raise BadRequest(f"expected {_SHAPES}")
    messages = value.get("messages")
    answered = isinstance(messages, list) and messages != _up_to_the_last_question(messages)
    if answered and _OF_A_REQUEST.isdisjoint(value):
        return _body(messages, bare)  # A row of a data set, and no request.
    return {name: each for name, each in value.items() if name not in ("response", "answer", "finish_reason")}


def _message(turn: Any) -> Any:
    if isinstance(turn, dict) and "from" in turn:
        return {"role": _ROLES.get(role := str(turn["from"]).lower(), role), "content": turn.get("value")}
    return turn


def _up_to_the_last_question(messages: list[Any]) -> list[Any]:
    asked = [at for at, each in enumerate(messages) if isinstance(each, dict) and each.get("role") == "user"]
    return messages[: asked[-1] + 1] if asked else messages


def _as_served(answer: Any, finish_reason: Any) -> tuple[bytes, bool]:
    """The bytes of a logged answer, and whether they are a stream."""
    if isinstance(answer, list):
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in answer).encode(), True
    if not isinstance(answer, str):
        return json.dumps(answer.get("body", answer) if isinstance(answer, dict) else answer).encode(), False
    if '"choices"' in answer and answer.lstrip().startswith(("{", "data:", ":")):
        streamed = not answer.lstrip().startswith("{")
        return answer.encode() + b"\n\n" * streamed, streamed
    return json.dumps({"choices": [{"text": answer, "finish_reason": finish_reason}]}).encode(), False
