"""One exchange with its content, token by token. It exists only where content may be shown."""

from msgspec import Struct

from backends.parameters import Parameter
from backends.request import Json


class Span(Struct, frozen=True, omit_defaults=True):
    """A token, or the few that make one character."""

    text: str
    ids: tuple[int, ...] = ()
    probability: float | None = None
    gap: float | None = None
    """In a greedy answer: how much likelier the reference finds its own choice, in nats."""
    differs: bool = False
    """In a prompt: the other side has something else here."""


class Parting(Struct, frozen=True):
    """The first token of a greedy answer that the reference would not have chosen."""

    position: int
    after: str
    """The last few words that the two share."""
    served: str
    gap: float | None
    primary: list[Span]
    """Its likeliest tokens there, if it gave logprobs."""
    reference: list[Span]


class Finding(Struct, kw_only=True):
    request: Json
    answer: str
    finish_reason: str | None
    parameters: tuple[Parameter, ...]
    failed: dict[str, str] = {}
    """What each check that it failed has to say."""
    model_prompt: list[Span] = []
    primary_prompt: list[Span] = []
    """Empty where the primary does not show it."""
    counted_prompt_tokens: int | None = None
    spans: list[Span] = []
    """The first choice, with the reference's probabilities as far as they are known."""
    parting: Parting | None = None
    cut_character: bool = False
    """The length limit fell inside a character, on either side."""
    reference_answer: str | None = None
    """From a reference that generated."""
    reference_finish_reason: str | None = None

    @property
    def widest_gap(self) -> float:
        gaps = [*(span.gap for span in self.spans), self.parting.gap if self.parting else None]
        return max(filter(None, gaps), default=0.0)
