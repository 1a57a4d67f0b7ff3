"""What the store has of one exchange, for the page, the API and `explain --id`."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from backends.request import Json
from proxy.evidence import GRADED, Cause, Check, Reading
from proxy.finding import Finding
from proxy.messages import Reason
from proxy.report.document import Block, Line, Section, Table
from proxy.report.stages import stages
from proxy.report.words import moment, prose
from proxy.store.content import Content
from proxy.store.findings import CAUSES, Entry
from proxy.verdict.exact import describe_parameters
from proxy.verdict.explanation import ADVICE
from proxy.verdict.rules import FORWARD, RULES
from proxy.verdict.verdict import STATES, State

_AMOUNTS = {
    Check.GAP: "a logprob gap of {:.3f}",
    Check.LOGPROBS: "a logprob divergence of {:.3f}",
    Check.SAMPLER: "an excess surprisal of {:+.2f} a token",
    Check.COSINE: "a cosine distance of {:.4f}",
}
_NO_CONTENT = (
    "Its prompt and answer were not captured, or have expired. To see later findings token by token, "
    'start with `--capture`, or for ten minutes: `POST /api/capture {"seconds": 600}`.'
)


@dataclass(frozen=True)
class Stored:
    shadows: Sequence[tuple[Entry, Finding | None]]
    """One for each reference."""

    @classmethod
    def read(cls, entries: Sequence[Entry], content: Content) -> Self:
        now = time.time()
        return cls([(each, content.find(each.id, each.figures.reference, now)) for each in entries])

    def __bool__(self) -> bool:
        return bool(self.shadows)

    @property
    def id(self) -> str:
        return self.shadows[0][0].id

    @property
    def verdict(self) -> State:
        return max((_state(entry) for entry, _ in self.shadows), key=STATES.index)

    @property
    def causes(self) -> list[Cause]:
        named = {entry.cause for entry, _ in self.shadows if _state(entry) == "drift"}
        return [cause for cause in CAUSES if cause in named]

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, finding in self.shadows if finding]

    def as_json(self) -> Json:
        return {
            "verdict": self.verdict,
            "causes": self.causes,
            "summary": " ".join(_conclusion(entry) for entry, _ in self.shadows),
            "entries": [entry for entry, _ in self.shadows],
            "findings": self.findings,
        }

    def blocks(self) -> list[Block]:
        if len(self.shadows) == 1:
            return _blocks(*self.shadows[0])
        return [
            Section(f"Against {entry.figures.reference}", _blocks(entry, finding), _state(entry))
            for entry, finding in self.shadows
        ]


def headline(entry: Entry) -> str:
    """Of a finding."""
    check = entry.check or Check.GAP
    if amount := _AMOUNTS.get(check):
        return amount.format(_reading(entry).value).capitalize()
    return f"It {RULES[check].claim}"


def _reading(entry: Entry) -> Reading:
    return entry.figures.readings.get(entry.check, Reading(0)) if entry.check else Reading(0)


def _state(entry: Entry) -> State:
    if entry.check:
        proven = RULES[entry.check].decisive and _reading(entry).confirmed
        return "drift" if entry.drifting or proven else "inconclusive"
    return "ok" if entry.figures.measured else "inconclusive"


def _conclusion(entry: Entry) -> str:
    if not (entry.check and entry.cause):
        if entry.figures.measured:
            return "Nothing in this answer stands out. One answer cannot rule out a fine fault."
        if entry.figures.reason.outcome == "compared":
            return "It failed no check, but the reference could not tell whether its tokens are right."
        return f"It was not compared: the shadow ended as `{entry.figures.reason}`."
    detail = _reading(entry).detail
    if entry.check is Check.PARAMETERS:
        detail = describe_parameters(entry.figures.parameters)[0]
    seen = headline(entry) + (f": {detail}." if detail else ".")
    if _state(entry) == "drift":
        link = "It is part of a drift whose cause is" if entry.check in FORWARD else "The cause is"
        return f"{seen} {link} {entry.cause}. {ADVICE[entry.cause]}"
    return f"{seen} That stands out, but the traffic as a whole has shown no such drift."


def _blocks(entry: Entry, finding: Finding | None) -> list[Block]:
    blocks: list[Block] = [prose(_conclusion(entry), "strong"), Table.of_facts(dict(_facts(entry)))]
    if finding:
        return [*blocks, *stages(finding)]
    if entry.figures.reason is Reason.EMBEDDED:
        return blocks
    return [*blocks, prose(_NO_CONTENT if entry.check else "Only findings are ever captured.", "dim")]


def _facts(entry: Entry) -> Iterator[tuple[str, Line]]:
    figures, comparison = entry.figures, entry.figures.comparison
    yield "Answered", moment(entry.at) + f", by {figures.replica}" * bool(figures.replica)
    yield "Model", figures.model
    yield "Reference", f"{figures.reference} ({figures.reason})"
    yield "Ids", ", ".join(filter(None, [entry.id, entry.completion_id]))
    if figures.prompt_tokens:
        yield (
            "Request",
            f"{figures.prompt_tokens:,} prompt tokens, {'streamed' if figures.streamed else 'whole'}",
        )
    if comparison:
        amounts = [
            text.format(figures.readings[c].value) for c, text in _AMOUNTS.items() if c in figures.readings
        ]
        kind = "embedded" if comparison.mode == "embed" else "greedy" if comparison.greedy else "sampled"
        compared = f"{comparison.tokens:,} {kind} tokens"
        yield "Compared", ", with ".join([compared, *amounts])
        if comparison.first_divergence is not None:
            gap = comparison.divergence_gap
            by = "" if gap is None else f", by {gap:.3f} nats"
            yield "First divergence", f"At token {comparison.first_divergence}{by}"
    if failed := [check.value for check in figures.readings if check not in GRADED]:
        yield "Failed checks", ", ".join(failed)
