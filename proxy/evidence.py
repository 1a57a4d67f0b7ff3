"""What one exchange says about each stage of the primary. While serving, figures and places only."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from backends.parameters import Parameter

Cause = Literal[
    "template", "tokenizer", "truncation", "adapter", "model", "sampling", "stop", "decoding", "structure",
    "unexplained",
]  # fmt: skip
TrafficClass = Literal[
    "greedy", "sampled", "beam", "reasoning", "tool", "constrained", "unmodelled", "unreadable", "oversized",
    "side-effect", "embedding",
]  # fmt: skip

# Where the primary's context is unknown, none is taken to be shorter than this.
SHORTEST_CONTEXT = 64


class Check(StrEnum):
    """docs/verdicts.md describes each."""

    TEMPLATE = "template"
    TOKENIZER = "tokenizer"
    TRUNCATION = "truncation"
    PROMPT_LENGTH = "prompt_length"

    LOGPROBS = "logprobs"
    GAP = "gap"
    NOISE = "noise"
    CORRUPTION = "corruption"
    SAMPLER = "sampler"
    PARAMETERS = "parameters"

    STOP_STRING = "stop_string"
    LENGTH_LIMIT = "length_limit"
    MISSED_END = "missed_end"
    EARLY_END = "early_end"
    EMPTY = "empty"

    TEXT = "text"
    REPLACEMENT = "replacement"
    SPACES = "spaces"
    SPECIAL_TOKEN = "special_token"

    TOOL_CALL = "tool_call"
    FORCED_CALL = "forced_call"
    FORMAT = "format"
    LOOP = "loop"

    COSINE = "cosine"
    VECTORS = "vectors"

    # These need the primary to be asked twice, so only `driftline check` has them.
    EFFECT = "effect"
    REPEATABLE = "repeatable"
    OPENING = "opening"


GRADED = frozenset({Check.LOGPROBS, Check.GAP, Check.NOISE, Check.SAMPLER, Check.MISSED_END, Check.COSINE})
"""These give an amount. An exchange passes or fails each of the others."""


class Reading(Struct, frozen=True, omit_defaults=True):
    """One check of one exchange. A check that does not apply gives none."""

    value: float
    """An amount, a log likelihood ratio, or 1 for a fault and 0 for none."""
    detail: str = ""
    confirmed: bool = False
    cause: Cause | None = None
    """Where the check leaves the cause open, the one that an experiment showed."""
    lengths: tuple[int, int] | None = None
    """Of the model's prompt and the primary's."""
    signatures: tuple[str, ...] = ()
    """Hashes of what a template writes differently, by which that difference can be accepted."""

    def __post_init__(self) -> None:
        force_setattr(self, "value", float(self.value))  # A truth value would not travel as a number.


PASSED = Reading(0)
Readings = dict[Check, Reading]


class Draws(Struct, frozen=True):
    """How the served tokens sit in the distribution that they should have been drawn from."""

    greedy: bool
    tokens: int
    temperature: float
    """Capped at 1. The same noise in the logits shows the more, the colder the sampler is."""
    fits: list[float]
    """The log likelihood ratio of each of `HYPOTHESES` to what was intended. Empty if they were not tried."""
    residuals: list[float]
    """The gap, or the excess surprisal, that is left a token under each of them."""
    excess: float = 0.0
    """Surprisal beyond the expected, summed over the tokens."""
    excess_variance: float = 0.0
    rough: bool = False
    """The reference read the tokens in a context that is only near the primary's."""
    altered_call: bool = False
    """A tool call's arguments have a token that is out of the model's reach, and nothing before them has."""


class SelfTest(Struct, frozen=True):
    """How the reference did in its own test."""

    build: str
    problem: str | None = None
    model: str = ""


class Evidence(Struct, kw_only=True, omit_defaults=True):
    at: float
    """When the answer ended, in Unix time."""
    replica: str = ""
    prompt_tokens: int = 0
    """Estimated from the request's size where nothing counted them."""
    streamed: bool = False
    traffic: TrafficClass = "greedy"
    identity: int = 0
    """A hash of the prompt, the parameters and the answer."""
    source: int | None = None
    """A hash of what it shares with other exchanges that are not independent of it: a seed or a chat."""
    seeded: bool = False
    fingerprint: str = ""
    build: str = ""
    parameters: tuple[Parameter, ...] = ()
    readings: Readings = {}
    draws: Draws | None = None
    self_test: SelfTest | None = None
    condition: str = ""
    """How a probe was sent: alone, under load or to a warm cache."""

    @property
    def failed(self) -> dict[str, str]:
        """The checks that this one exchange plainly failed, each with its detail."""
        readings = self.readings.items()
        return {check.value: each.detail for check, each in readings if each.value and check not in GRADED}
