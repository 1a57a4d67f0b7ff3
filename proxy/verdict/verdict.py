"""What is said of one model and reference. `/api/status` shows these as they are."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from backends.parameters import Parameter
from proxy.evidence import Cause, Check
from proxy.verdict.rules import FORWARD

State = Literal["ok", "inconclusive", "drift"]
STATES: tuple[State, ...] = ("ok", "inconclusive", "drift")
"""From best to worst."""


class Drift(Struct, kw_only=True):
    cause: Cause
    sentence: str
    claim: str
    """What the primary does, and how sure the cause is. `sentence` has this and the next too."""
    advice: str
    severity: Literal["mild", "severe"]
    share: float
    """Of the exchanges that were checked since it began."""
    since: str
    confirmed: bool
    rivals: tuple[Cause, ...]
    where: dict[str, list[str]]
    """The replicas, prompt lengths or kinds of delivery that it is confined to."""
    checks: list[Check]

    @property
    def onset(self) -> float:
        return datetime.fromisoformat(self.since).timestamp()

    @property
    def symptoms(self) -> set[Check]:
        """The checks in which single exchanges may show it."""
        return {*self.checks, *(FORWARD if FORWARD.intersection(self.checks) else ())}


class Verdict(Struct, kw_only=True):
    verdict: State
    causes: list[Cause] = []
    summary: str
    drifts: list[Drift] = []
    odd_one_out: Literal["primary", "reference"] | None = None
    """Where another reference has an opinion on a drift."""
    ruled_out: dict[str, float] = {}
    calibrated: bool = False
    accepted: tuple[Cause, ...] = ()
    unverified: list[str] = []
    notes: list[str] = []
    parameters: tuple[Parameter, ...] = ()
    """Of a recent request: one where the engine differs from what was intended, if there is one."""


def worst(verdicts: Iterable[Verdict]) -> State:
    return max((each.verdict for each in verdicts), key=STATES.index, default="inconclusive")


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
