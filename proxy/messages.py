"""What travels through the queue. An `Exchange` holds content, and what follows it only if captured."""

from enum import StrEnum
from hashlib import blake2b
from typing import Literal, Self

import msgspec
from msgspec import Struct

from backends.request import Api
from proxy.evidence import Evidence
from proxy.finding import Finding

Outcome = Literal["compared", "skipped", "dropped", "failed"]
Mode = Literal["score", "generate", "embed"]


class Reason(StrEnum):
    """Why a shadow ended as it did. The list is closed, and docs/metrics.md explains each entry."""

    outcome: Outcome

    def __new__(cls, value: str, outcome: Outcome) -> Self:
        reason = str.__new__(cls, value)
        reason._value_ = value
        reason.outcome = outcome
        return reason

    @property
    def shows_it_is_down(self) -> bool:
        """Of the reference. A refusal is about one request, and an open circuit says nothing new."""
        return self.outcome == "failed" and self not in (Reason.REJECTED, Reason.CIRCUIT_OPEN)

    SCORED = "scored", "compared"
    GENERATED = "generated", "compared"
    EMBEDDED = "embedded", "compared"

    NO_REFERENCE = "no_reference", "skipped"
    OPTED_OUT = "opted_out", "skipped"
    EXCLUDED = "excluded", "skipped"
    PAUSED = "paused", "skipped"
    NOT_SAMPLED = "not_sampled", "skipped"
    OVER_BUDGET = "over_budget", "skipped"
    REFERENCE_BUSY = "reference_busy", "skipped"
    TOO_LARGE = "too_large", "skipped"
    PRIMARY_ERROR = "primary_error", "skipped"
    CLIENT_LEFT = "client_left", "skipped"
    UNREADABLE_REQUEST = "unreadable_request", "skipped"
    UNREADABLE_ANSWER = "unreadable_answer", "skipped"
    SIDE_EFFECTS = "side_effects", "skipped"
    UNKNOWN_MODEL = "unknown_model", "skipped"
    UNSUPPORTED_PARAMETER = "unsupported_parameter", "skipped"
    UNSUPPORTED_CONTENT = "unsupported_content", "skipped"

    HIDDEN_REASONING = "hidden_reasoning", "skipped"

    QUEUE_FULL = "queue_full", "dropped"
    EXPIRED = "expired", "dropped"
    WORKER_LOST = "worker_lost", "dropped"
    RELAY_LOST = "relay_lost", "dropped"
    MONITOR_BEHIND = "monitor_behind", "dropped"
    QUEUE_DOWN = "queue_down", "dropped"
    QUEUE_LOST = "queue_lost", "dropped"
    SET_ASIDE = "set_aside", "dropped"

    UNREACHABLE = "unreachable", "failed"
    TIMEOUT = "timeout", "failed"
    UNAUTHORIZED = "unauthorized", "failed"
    RATE_LIMITED = "rate_limited", "failed"
    REJECTED = "rejected", "failed"
    REFERENCE_ERROR = "reference_error", "failed"
    BAD_ANSWER = "bad_answer", "failed"
    CIRCUIT_OPEN = "circuit_open", "failed"
    INTERNAL_ERROR = "internal_error", "failed"


class Pair(Struct, frozen=True):
    """A route and one of its references. Each pair has a queue of its own."""

    route: str
    reference: str


class Control(Struct, frozen=True):
    """What the operator can change of one pair while it runs. It is all that travels back to a relay."""

    pair: Pair
    sample: float = 1.0
    paused: bool = False
    capture_until: float = 0
    """In Unix time."""


class Body(Struct):
    data: bytes
    encoding: str = ""
    """Its Content-Encoding."""


class Exchange(Struct):
    """A request with its served answer, as bytes. It has no header that could reach a reference."""

    id: str
    model: str
    """The label for metrics, which is not always the name in the request."""
    endpoint: Api
    request: Body
    answer: Body
    streamed: bool
    ended_at: float
    """In Unix time."""
    replica: str
    client_left: bool = False
    streaming_seconds: float | None = None
    """From the first byte to the last. Set on one shadow of an exchange, so that it is counted once."""
    captured: bool = False
    """Its content may be kept."""
    primary: str = ""
    """In a fleet, the SPEC of the one that answered."""
    only_from: str = ""
    """The machine that this is on, where no other can reach it."""
    salt: bytes = b""
    """From the queue, and the same for all its workers."""

    def digest(self, *parts: object) -> int:
        """Equal for equal parts. Without the salt, which is never stored, it confirms no guess at them."""
        return int.from_bytes(blake2b(msgspec.json.encode(parts), digest_size=7, key=self.salt).digest())


class Comparison(Struct, kw_only=True, omit_defaults=True):
    """The figures of one shadow. docs/metrics.md defines them; None means that one could not be had."""

    mode: Mode
    greedy: bool
    tokens: int = 0
    top1_checked: int = 0
    top1_agreed: int = 0
    gap: float | None = None
    excess_surprisal: float | None = None
    logprob_difference: float | None = None
    logprob_divergence: float | None = None
    kl: float | None = None
    cosine_distance: float | None = None
    first_divergence: int | None = None
    divergence_gap: float | None = None
    divergence_rank: int | None = None
    overran: bool = False
    ended_early: bool = False
    exact_match: bool | None = None
    common_prefix: float | None = None
    edit_similarity: float | None = None
    finish_mismatch: bool | None = None
    length_ratio: float | None = None
    tool_mismatch: bool | None = None
    prompt_mismatch: bool | None = None


class Call(Struct, omit_defaults=True):
    """How the reference did."""

    seconds: float
    first_token_seconds: float | None = None
    token_seconds: float | None = None


class Result(Struct, omit_defaults=True):
    """How one shadow ended in the worker."""

    model: str
    reference: str
    reason: Reason
    id: str = ""
    completion_id: str = ""
    comparison: Comparison | None = None
    call: Call | None = None
    primary_token_seconds: float | None = None
    evidence: Evidence | None = None
    finding: Finding | None = None
    """Of a captured exchange only, since it holds content."""


Series = tuple[str, tuple[str, ...]]
"""A metric's name and its label values."""


class QueueState(Struct):
    pair: Pair
    pending: int
    bytes: int
    oldest_seconds: float


class Report(Struct):
    """What happened in one relay since its last report, and what it now holds."""

    relay: str
    counts: dict[Series, list[float]] = {}
    results: list[Result] = []
    queues: list[QueueState] = []
    open_requests: int = 0
    relays: int = 1
    """How many processes it speaks for."""
    lost: bool = False
    """The relay is gone, and with it whatever it held."""
