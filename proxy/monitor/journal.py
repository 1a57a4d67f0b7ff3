"""What has happened since the store was last written."""

from collections import defaultdict
from dataclasses import dataclass, field
from sqlite3 import Connection

from proxy.evidence import Cause, Check, Evidence
from proxy.finding import Finding
from proxy.messages import Result
from proxy.monitor.judges import Standing
from proxy.store import findings, history
from proxy.store.findings import Entry, Figures
from proxy.store.history import FINEST_STEP, Change
from proxy.verdict.rules import FORWARD, RULES
from proxy.verdict.verdict import Drift

# They are reached only while the disk is stuck.
MOST_ENTRIES = 50_000
MOST_CAPTURED = 500

CHARTED = (Check.GAP, Check.LOGPROBS, Check.SAMPLER, Check.COSINE)
FINDINGS = "findings"
"""The name of the sums of findings among checked exchanges. The others go by a check or a reason."""


@dataclass
class Journal:
    entries: list[tuple[int, Entry]] = field(default_factory=list)
    sums: dict[tuple[int, int, str], list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    changes: list[tuple[int, Change]] = field(default_factory=list)
    drifts: list[tuple[int, Drift]] = field(default_factory=list)
    captured: list[tuple[str, str, Finding]] = field(default_factory=list)
    overflowed: bool = False

    def __bool__(self) -> bool:
        return bool(self.sums or self.changes or self.drifts or self.overflowed)

    def add(self, pair: int, at: float, name: str, value: float = 0, times: float = 1) -> None:
        if len(self.sums) < MOST_ENTRIES:
            row = self.sums[pair, int(at - at % FINEST_STEP), name]
            row[0] += times
            row[1] += value

    def enter(self, pair: int, result: Result, standing: Standing, now: float) -> None:
        measured, check, drift = standing
        evidence = result.evidence or Evidence(at=now)
        self.add(pair, now, result.reason.value)
        if result.evidence:
            self.add(pair, evidence.at, FINDINGS, check is not None)
        for each in CHARTED:
            if reading := evidence.readings.get(each):
                self.add(pair, evidence.at, each.value, reading.value)
        if len(self.entries) >= MOST_ENTRIES:
            self.overflowed = True
            return
        entry = Entry(evidence.at, result.id, result.completion_id, _figures(result, evidence, measured))
        self.entries.append((pair, entry))
        if check:
            entry.check, entry.drifting = check, drift is not None
            entry.cause = drift or evidence.readings[check].cause or _likely_cause(check)
            if result.finding and len(self.captured) < MOST_CAPTURED:
                self.captured.append((result.id, result.reference, result.finding))

    def write_history(self, store: Connection) -> None:
        history.add_changes(store, self.changes)
        history.add(store, self.sums)

    def write_findings(self, store: Connection) -> None:
        findings.add(store, self.entries)
        for pair, drift in self.drifts:
            findings.attribute(store, pair, drift)


def _likely_cause(check: Check) -> Cause:
    """One answer cannot tell the model from the sampler."""
    return "unexplained" if check in FORWARD else RULES[check].cause


def _figures(result: Result, evidence: Evidence, measured: bool) -> Figures:
    return Figures(
        result.model,
        result.reference,
        result.reason,
        measured,
        evidence.replica,
        evidence.prompt_tokens,
        evidence.streamed,
        result.comparison,
        {check: reading for check, reading in evidence.readings.items() if reading.value},
        tuple(row for row in evidence.parameters if row.differs),
    )
