"""What `check` says in the end."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from backends.request import Json
from proxy.finding import Finding
from proxy.messages import Reason
from proxy.monitor.status import figures_of
from proxy.offline.check.probes import Group
from proxy.offline.check.run import Run
from proxy.report.document import Line, Section, Table
from proxy.report.document import Run as Text
from proxy.report.figures import figures_table
from proxy.report.stages import stages
from proxy.verdict.verdict import Verdict

TITLE_CHARACTERS = 70


@dataclass
class Outcome:
    verdict: Verdict
    model: str = ""
    primary: str = ""
    reference: str = ""
    figures: Json = field(default_factory=dict)
    reasons: Counter[Reason] = field(default_factory=Counter)
    coverage: dict[str, Counter[str]] = field(default_factory=dict)
    tokens_used: int = 0
    seconds: float = 0
    interrupted: bool = False
    findings: list[Finding] = field(default_factory=list)

    def as_json(self) -> Json:
        rest = {name: value for name, value in vars(self).items() if name != "verdict"}
        rest["reasons"] = {reason.value: count for reason, count in self.reasons.items()}
        return msgspec.structs.asdict(self.verdict) | {"requests": self.reasons.total()} | rest


def conclude(run: Run | None, groups: Sequence[Group], rows: int, *, interrupted: bool) -> Outcome:
    if run is None:
        nothing = Verdict(verdict="inconclusive", summary="Interrupted before anything was sent.")
        return Outcome(nothing, interrupted=True)
    tally, pairing = run.tally, run.pairing
    verdict = tally.judge.verdict(time.time())
    verdict.unverified = _unverified(run, verdict, groups, rows)
    verdict.notes += run.mishaps.notes
    if verdict.verdict == "drift":
        verdict.notes += filter(None, [run.unfinished])
    elif run.unfinished:
        verdict.verdict, verdict.summary = "inconclusive", f"{run.unfinished} No drift had been found."
    elif tally.reasons[Reason.NO_REFERENCE]:
        found = "decided nothing, though some answers failed them" if tally.findings() else "found no fault"
        verdict.summary = f"The checks that need no reference {found}. The model itself is not verified."
    elif verdict.verdict == "ok":
        verdict.summary = verdict.summary.partition(" Not verified")[0]
    if run.against:
        verdict.notes = [note for note in verdict.notes if "model's files" not in note]
        verdict.notes += [
            f"`{name}` failed in the snapshot too, and is left out." for name in run.known_failures
        ]
    asker, reference = pairing.asker, pairing.reference
    name = pairing.pipeline.reference.settings.name if pairing.pipeline.reference else ""
    against = f"the snapshot of {run.against.snapshot.saved_at}" if run.against else "none"
    return Outcome(
        verdict,
        model=tally.model,
        primary=str(asker.side) if asker else "logged answers",
        reference=str(reference.side) if reference else against,
        figures=figures_of(tally.ledger.tally, (tally.model, name)),
        reasons=tally.reasons,
        coverage=dict(tally.by_group),
        tokens_used=asker.spent if asker else 0,
        interrupted=interrupted,
        findings=tally.findings(),
    )


def _unverified(run: Run, verdict: Verdict, groups: Sequence[Group], rows: int) -> list[str]:
    tally, unsent = run.tally, rows - run.tally.reasons.total()
    # What a drift was found in has been looked at, and a reason says more than a bare name.
    names = [] if tally.alarming else verdict.unverified
    names = [name for name in names if not any(each.startswith(name) for each in tally.unverified)]
    names += tally.unverified
    names += [group.name for group in groups if not tally.by_group.get(group.name, Counter())["checked"]]
    names += run.contraster.unverified if run.contraster else []
    return list(dict.fromkeys(names + [f"{unsent:,} more rows of the file"] * (unsent > 0)))


def document_of(outcome: Outcome) -> Section:
    verdict = outcome.verdict
    compared = sum(count for reason, count in outcome.reasons.items() if reason.outcome == "compared")
    others = "".join(
        f", {n} {reason}" for reason, n in outcome.reasons.items() if reason.outcome != "compared"
    )
    facts = {
        "Primary": outcome.primary,
        "Reference": outcome.reference,
        "Model": outcome.model,
        "Requests": f"{outcome.reasons.total()} ({compared} compared{others}), "
        f"{outcome.tokens_used:,} tokens, {outcome.seconds:g} s",
    }
    conclusion: list[Line] = [
        [Text(f"{drift.cause}: ", "drift"), Text(drift.sentence)] for drift in verdict.drifts
    ]
    coverage: list[list[Line]] = [
        [
            name,
            str(row["sent"]),
            str(row["checked"]),
            [Text(str(row["failed"]), "drift" if row["failed"] else "dim")],
        ]
        for name, row in outcome.coverage.items()
    ]
    figures = figures_table(outcome.figures)
    sections = [
        Section("Verdict", conclusion or [verdict.summary], verdict.verdict),
        Section("Figures", [figures] * bool(figures.rows)),
        Section("Not verified", ["; ".join(verdict.unverified) + "."] * bool(verdict.unverified)),
        Section("Notes", verdict.notes),
        Section(
            "What was tried",
            [Table(("", "Sent", "Checked", "Failed a check"), coverage)] * bool(coverage),
            folded=True,
        ),
        *(Section(f"Finding: {_title(each)}", stages(each), folded=True) for each in outcome.findings),
    ]
    head = Table.of_facts(facts)
    return Section("driftline check", [head, *(each for each in sections if each.blocks)], verdict.verdict)


def _title(finding: Finding) -> str:
    messages = finding.request.get("messages")
    said = " ".join(str(messages[-1].get("content") if messages else finding.request.get("prompt")).split())
    return said[:TITLE_CHARACTERS] + "..." * (len(said) > TITLE_CHARACTERS)
