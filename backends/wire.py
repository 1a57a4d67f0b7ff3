"""Reading OpenAI-style replies into an `Answer`. A whole reply is read as a stream of one chunk."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile, zip_longest
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from backends.answer import Answer, Choice, Token, ToolCall, Usage
from backends.errors import BadAnswer, ServerError
from backends.events import event_data
from backends.sampling import Count

# OpenAI's and vLLM's stand-in for minus infinity.
LOWEST_LOGPROB = -9999.0
# TGI's and LightLLM's own.
_FINISH_REASONS: dict[str | None, str] = {
    "eos_token": "stop", "stop_sequence": "stop", "function_call": "tool_calls",
}  # fmt: skip


class LogprobEntry(Struct, gc=False):
    token: str = ""
    logprob: float | None = None
    raw: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] | None = msgspec.field(default=None, name="bytes")
    id: int | None = None
    top_logprobs: list["LogprobEntry"] | None = None

    def to_token(self) -> Token:
        piece = self.token.encode() if self.raw is None else bytes(self.raw)
        logprob = (
            LOWEST_LOGPROB
            if self.logprob is None or self.logprob < LOWEST_LOGPROB
            else min(self.logprob, 0.0)
        )
        if not self.top_logprobs:
            return Token(piece, logprob, self.id)
        others = sorted(
            map(LogprobEntry.to_token, self.top_logprobs), key=attrgetter("logprob"), reverse=True
        )
        return Token(piece, logprob, self.id, tuple(others))


class _Logprobs(Struct):
    """Either the chat shape (`content`) or the legacy one (parallel arrays)."""

    content: list[LogprobEntry] | None = None
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float] | None] | None = None

    def entries(self) -> list[LogprobEntry]:
        legacy = zip_longest(self.tokens or (), self.token_logprobs or (), self.top_logprobs or ())
        return self.content or [
            LogprobEntry(
                token or "", logprob, top_logprobs=[LogprobEntry(*pair) for pair in (top or {}).items()]
            )
            for token, logprob, top in legacy
        ]


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct):
    index: int | None = None
    function: _Function | None = None


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    index: Count = 0
    text: str | None = None
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    token_ids: list[Count] | None = None
    response_token_ids: list[Count] | None = None
    prompt_token_ids: list[Count] | None = None


class TokenDetails(Struct):
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: TokenDetails | None = None


class _Chunk(Struct):
    id: str | int | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    system_fingerprint: str | None = None
    prompt_token_ids: list[Count] | None = None
    error: Any = None


_CHUNKS = msgspec.json.Decoder(_Chunk)


class Tokenized(Struct):
    """The reply of a `/tokenize` route."""

    tokens: list[Count]


class _Draft:
    """One choice being put together. Text is kept in parts, so that long streams cost linear time."""

    def __init__(self) -> None:
        self._choice = Choice()
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, list[_Function]] = defaultdict(list)

    def add(self, part: _Choice) -> None:
        choice = self._choice
        message = part.delta or part.message or _Message(content=part.text)
        reasoning = message.reasoning or message.reasoning_content
        if message.content:
            self._content.append(message.content)
        if reasoning:
            self._reasoning.append(reasoning)
        if message.tool_calls:
            for position, call in enumerate(message.tool_calls):
                self._calls[position if call.index is None else call.index].append(
                    call.function or _Function()
                )
        if part.logprobs:
            choice.tokens += map(LogprobEntry.to_token, part.logprobs.entries())
        if ids := part.token_ids or part.response_token_ids:
            choice.token_ids += ids
        choice.prompt_ids = part.prompt_token_ids or choice.prompt_ids
        choice.finish_reason = part.finish_reason or choice.finish_reason
        choice.pieces += bool(message.content or reasoning or message.tool_calls)

    def finish(self, index: int, prompt_ids: list[int] | None) -> Choice:
        choice = self._choice
        choice.index = index
        choice.finish_reason = _FINISH_REASONS.get(choice.finish_reason, choice.finish_reason)
        choice.content = "".join(self._content)
        choice.deltas = self._content
        choice.reasoning = "".join(self._reasoning)
        choice.prompt_ids = choice.prompt_ids or prompt_ids
        for _, fragments in sorted(self._calls.items()):
            # Some servers repeat the name in every fragment.
            name = next((fragment.name for fragment in fragments if fragment.name), "")
            choice.tool_calls.append(ToolCall(name, "".join(f.arguments or "" for f in fragments)))
        return choice


def parse_answer(body: bytes, *, streamed: bool) -> Answer:
    """Read a reply. Of a stream that broke off, the part that arrived is returned, not `finished`."""
    documents = list(event_data(body)) if streamed else [body]
    chunks = list(takewhile(lambda document: document.strip() != b"[DONE]", documents))
    try:
        answer = _assemble(map(_CHUNKS.decode, chunks))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadAnswer("not an OpenAI-style answer") from error
    # Not every server sends [DONE], and a client may leave before it.
    ended = not streamed or len(chunks) < len(documents) or all(c.finish_reason for c in answer.choices)
    answer.finished = ended and bool(answer.choices)
    return answer


def _assemble(chunks: Iterable[_Chunk]) -> Answer:
    drafts: dict[int, _Draft] = defaultdict(_Draft)
    answer = Answer([])
    prompt_ids = None
    for chunk in chunks:
        if chunk.error:
            raise ServerError("an error in place of the answer")
        for part in chunk.choices or ():
            drafts[part.index].add(part)
        if usage := chunk.usage:
            reasoning_tokens = (usage.completion_tokens_details or TokenDetails()).reasoning_tokens or 0
            answer.usage = Usage(usage.prompt_tokens, usage.completion_tokens, reasoning_tokens)
        answer.id = answer.id or str(chunk.id or "")
        answer.fingerprint = chunk.system_fingerprint or answer.fingerprint
        prompt_ids = chunk.prompt_token_ids or prompt_ids
    answer.choices = [draft.finish(index, prompt_ids) for index, draft in sorted(drafts.items())]
    return answer
