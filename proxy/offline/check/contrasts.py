"""Asking the primary the same thing in two ways. These need no reference, and find only gross faults."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from backends import errors
from backends.answer import Choice
from backends.dialect import Dialect
from backends.request import Json, request_of
from proxy.compare.generated import text_of
from proxy.evidence import Check
from proxy.offline.asking import Asker
from proxy.offline.check.probes import TOPICS, as_completion, prose
from proxy.offline.tasks import together

# Rounding parts two healthy greedy answers within this many characters about one time in six, and a hot
# sampler nearly always does. So one success passes a contrast, and it fails when all its tries have.
OPENING_CHARACTERS = 24
TRIES = 6
SHORT, LONG = 10, 32
LOAD = 6
_HOT = {"temperature": 1.5}


@dataclass(frozen=True)
class Contrast:
    subject: str
    change: Json
    """To a greedy request."""
    holds: Callable[[Choice, list[Choice]], bool]
    """From the greedy answer and the changed request's choices."""
    check: Check = Check.EFFECT
    complaint: str = ""
    at_once: int = 1

    @property
    def group(self) -> str:
        return "each parameter's effect" if self.check is Check.EFFECT else self.subject


def opens_alike(one: str, other: str) -> bool:
    shortest = min(len(one), len(other), OPENING_CHARACTERS)
    return one == other or (shortest > 0 and one[:shortest] == other[:shortest])


def _same(greedy: Choice, others: list[Choice]) -> bool:
    return opens_alike(text_of(greedy), text_of(others[0]))


def _differs(greedy: Choice, others: list[Choice]) -> bool:
    return not text_of(greedy).startswith(text_of(others[0]).rstrip("\ufffd")) or not text_of(others[0])


def _contrasts(dialect: Dialect) -> Iterator[Contrast]:
    """The first is the ground of the others: that a greedy answer can be had again."""
    yield Contrast("the same request again", {}, _same, Check.REPEATABLE, "asked a second time")
    yield Contrast(
        "streamed against whole",
        {"stream": True},
        _same,
        Check.TEXT,
        "a stream differs from the whole answer",
    )
    yield Contrast("alone against loaded", {}, _same, Check.REPEATABLE, "asked under load", at_once=LOAD)
    effects: dict[str, tuple[Json, Callable[[Choice, list[Choice]], bool]]] = {
        "temperature": (_HOT, _differs),
        "top_p": (_HOT | {"top_p": 0.0001}, _same),
        "top_k": (_HOT | {"top_k": 1}, _same),
        "min_p": (_HOT | {"min_p": 0.99}, _same),
        "frequency_penalty": ({"frequency_penalty": 2, "max_tokens": LONG}, _differs),
        "presence_penalty": ({"presence_penalty": 2, "max_tokens": LONG}, _differs),
        "repetition_penalty": (
            {dialect.renames.get("repetition_penalty", "repetition_penalty"): 2, "max_tokens": LONG},
            _differs,
        ),
        "logit_bias": ({"logit_bias": {"300": 100}}, _differs),
        "n": (_HOT | {"n": 2}, lambda _, others: len(others) == 2),
    }
    for name, (change, holds) in effects.items():
        twisted = dialect.twists(request_of(prose("", 0) | change))
        if name in dialect.parameters and dialect.ignores.isdisjoint(change) and not twisted:
            yield Contrast(name, change, holds, complaint=name)


@dataclass
class Contraster:
    asker: Asker
    chat: bool = True
    outcomes: dict[str, bool | None] = field(default_factory=dict)
    """Whether each contrast held, by its subject. None if the primary did not answer it."""
    _greedy: dict[int, Choice] = field(default_factory=dict)

    @property
    def every(self) -> list[Contrast]:
        return list(_contrasts(self.asker.side.backend.dialect))

    @property
    def failed(self) -> list[Contrast]:
        return [each for each in self.every if self.outcomes.get(each.subject) is False]

    @property
    def unverified(self) -> list[str]:
        refused = [
            f"{subject} (the primary refuses it)" for subject, held in self.outcomes.items() if held is None
        ]
        return list(
            dict.fromkeys(
                [*refused, *(each.group for each in self.every if each.subject not in self.outcomes)]
            )
        )

    async def try_all(self, progress: Callable[[str], None]) -> None:
        for number, contrast in enumerate(self.every):
            progress(f"Trying {contrast.subject}")
            try:
                self.outcomes[contrast.subject] = await self._holds(contrast)
            except errors.BackendError:
                self.outcomes[contrast.subject] = None
            if number == 0 and self.failed:
                return

    async def _holds(self, contrast: Contrast) -> bool:
        for number in range(TRIES):
            if number not in self._greedy:
                self._greedy[number] = (await self._ask(number, {"max_tokens": LONG}))[0]
            answers = await together(
                self._ask(number + other, contrast.change) for other in range(contrast.at_once)
            )
            if contrast.holds(self._greedy[number], answers[0]):
                return True
        return False

    async def _ask(self, number: int, change: Json) -> list[Choice]:
        body = prose(TOPICS[number], number) | {"temperature": 0, "max_tokens": SHORT} | change
        return (await self.asker.ask(request_of(body if self.chat else as_completion(body)))).answer.choices
