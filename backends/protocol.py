"""What the rest of Driftline asks of an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeGuard

from backends.answer import Answer, Token
from backends.description import Description
from backends.dialect import Dialect
from backends.embeddings import Embeddings, EmbedRequest
from backends.request import Json, Request
from backends.sampling import Chain, Sampling
from backends.scores import ScoreRequest, Scores


@dataclass(frozen=True)
class ServedModel:
    name: str
    root: str | None = None
    """The repository or folder behind the name, which is often an alias."""
    context: int | None = None
    base: "ServedModel | None" = None
    """Of an adapter, the model that it changes."""

    @property
    def files(self) -> str | None:
        """Where its tokenizer and template are."""
        return (self.base or self).root


@dataclass(frozen=True)
class GenerateRequest:
    model: ServedModel
    request: Request
    sampling: Sampling
    chain: Chain
    """The sampler order and penalty scope to imitate."""


@dataclass(frozen=True)
class Generation:
    answer: Answer
    first_byte_seconds: float | None
    """None if the engine did not stream."""
    seconds: float


class Backend(Protocol):
    @property
    def dialect(self) -> Dialect: ...

    @property
    def models(self) -> Mapping[str, ServedModel]: ...

    def address(self, model: ServedModel) -> str:
        """What a request has as its `model` to get this one."""

    def adapter_of(self, request: Request) -> str:
        """The one that a request chooses otherwise than by naming it as its model, if any."""

    async def generate(self, ask: GenerateRequest) -> Generation:
        """Answer anew, with logprobs if greedy. Raises NotHonoured before sending anything."""

    async def embed(self, ask: EmbedRequest) -> Embeddings:
        """Raises NotHonoured before sending anything."""

    async def describe(self, model: str) -> Description: ...

    async def render(self, request: Request) -> list[int] | str | None:
        """The prompt as this engine would read it, if it can say. Nothing is generated."""

    async def replay(self, request: Request) -> Answer:
        """Answer the client's own request again, with all the logprobs and ids that can be had."""

    def ask_for_evidence(self, request: Request) -> Json:
        """The fields that ask for those."""


class Scorer(Backend, Protocol):
    """A backend that can also score given tokens."""

    @property
    def scores_in_full(self) -> bool:
        """Whether its scores hold the extra ids, the tail and the log-normalizers."""

    async def score(self, ask: ScoreRequest) -> Scores: ...


class TextScorer(Backend, Protocol):
    """A backend that gives a text's own logprobs and no others. That is enough for `eval`."""

    async def score_text(self, model: str, text: str) -> list[Token]: ...


class Chooser(Backend, Protocol):
    """A library that picks an ending in a way of its own."""

    async def choose(self, context: str, endings: Sequence[str]) -> int: ...


def can_score_text(backend: Backend) -> TypeGuard[TextScorer]:
    return hasattr(backend, "score_text")


def can_choose(backend: Backend) -> TypeGuard[Chooser]:
    return hasattr(backend, "choose")


def can_score(backend: Backend) -> TypeGuard[Scorer]:
    return hasattr(backend, "score")
