"""An engine's answer, the same whether it came whole or streamed."""

from msgspec import Struct


class Token(Struct, frozen=True, gc=False):
    """One entry of an engine's logprobs."""

    piece: bytes
    logprob: float
    id: int | None = None
    alternatives: tuple["Token", ...] = ()
    """The likeliest tokens at this position, best first."""


class ToolCall(Struct):
    name: str = ""
    arguments: str = ""


class Choice(Struct):
    index: int = 0
    content: str = ""
    deltas: list[str] = []
    """The content in the parts that it came in."""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    tokens: list[Token] = []
    token_ids: list[int] = []
    prompt_ids: list[int] | None = None
    pieces: int = 0
    """How many stream events carried output: at most the number of tokens."""


class Usage(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int = 0


class Answer(Struct):
    choices: list[Choice]
    usage: Usage = Usage()
    fingerprint: str = ""
    id: str = ""
    finished: bool = True
    """False for a stream that broke off, and for a reply with no choice in it."""

    @property
    def longest(self) -> int:
        """About how many tokens the longest choice has."""
        counted = (self.usage.completion_tokens or 0) // max(len(self.choices), 1)
        return max(counted, *(max(len(choice.token_ids), choice.pieces) for choice in self.choices))

    @property
    def has_reasoning(self) -> bool:
        return self.usage.reasoning_tokens > 0 or any(choice.reasoning for choice in self.choices)
