"""One model and reference on the front page."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from sqlite3 import Connection

from proxy.config.settings import NO_REFERENCE
from proxy.evidence import Cause, Check
from proxy.messages import Reason
from proxy.monitor.admin.findings import table
from proxy.monitor.journal import FINDINGS
from proxy.monitor.setups import Names
from proxy.report.document import Block, Chart, Line, Run, Section, Table
from proxy.report.words import address, ago, moment, prose
from proxy.store import findings, history
from proxy.store.findings import CAUSES, MOST_COUNTED, Entry
from proxy.store.history import SPANS, Change, Span, Sum
from proxy.verdict.baseline import Tolerances
from proxy.verdict.drifts import places_of
from proxy.verdict.numbers import percent
from proxy.verdict.verdict import Drift, Verdict

SHOWN_FINDINGS = 5
SHOWN_CHANGES = 20
_CHARTS = {
    Check.GAP: "Greedy answers: logprob gap",
    Check.SAMPLER: "Sampled answers: excess surprisal",
    Check.LOGPROBS: "With logprobs: divergence",
    Check.COSINE: "Embeddings: cosine distance",
}


@dataclass(frozen=True)
class Past:
    span: Span
    series: dict[str, list[Sum]]
    changes: list[Change]
    counts: dict[Cause, int]
    latest: list[Entry]


def read_past(store: Connection, pair: int, span: str | None, now: float) -> Past:
    changes = history.changes(store, pair, SHOWN_CHANGES)
    chosen = SPANS[span or _fitting_span(changes, now)]
    counts = {cause: findings.count(store, pair, cause, now - chosen.seconds) for cause in CAUSES}
    found = {cause: count for cause, count in counts.items() if count}
    latest = findings.latest(store, [pair], found, SHOWN_FINDINGS, math.inf)
    return Past(chosen, history.series(store, pair, chosen, now), changes, found, latest)


def _fitting_span(changes: Sequence[Change], now: float) -> str:
    """Long enough to show the time before the last change too."""
    if not changes or now - changes[-1].at < SPANS["5m"].seconds:
        return "5m"
    return "1h" if now - changes[0].at < SPANS["1h"].seconds * 0.75 else "24h"


def section_of(
    names: Names,
    verdict: Verdict,
    tolerances: Tolerances,
    past: Past | None,
    spans: Sequence[Run],
    now: float,
) -> Section:
    model, reference = names
    blocks: list[Block] = [_drift(each, now) for each in verdict.drifts] or [prose(verdict.summary)]
    if verdict.accepted:
        blocks.append([Run(f"Accepted as intended: {', '.join(verdict.accepted)}.", "dim")])
    blocks += (prose(note, "dim") for note in verdict.notes)
    if past:
        blocks += [
            Section(f"The last {past.span.words}", [*_charts(past, tolerances, now), _key(past, spans)]),
            Section("Coverage", list(_coverage(past))),
            Section("Findings", list(_findings(names, past))),
            Section("Earlier verdicts", [_changes(past.changes)], folded=True),
        ]
    else:
        blocks.append([Run("Charts and findings", link=address("./", model=model, reference=reference))])
    against = "with no reference" if reference == NO_REFERENCE else f"against {reference}"
    return Section(f"{model}, {against}", blocks, verdict.verdict)


def _drift(drift: Drift, now: float) -> Table:
    harm = f"{percent(drift.share)} of the checked answers are affected."
    places = places_of(drift.where)
    where = "Only " + ", ".join(places) if places else "Not confined to one replica or kind of request"
    replicas = " and ".join(drift.where.get("replica", ()))
    first_aid = f"Take {replicas} out of service. " * bool(replicas and drift.severity == "severe")
    rows: dict[str, Line] = {
        "Cause": [Run(drift.cause, "drift")],
        "Harm": [Run(f"{drift.severity.capitalize()}. ", "strong"), Run(harm)],
        "Since": f"{moment(drift.onset)}, {ago(now - drift.onset)}.",
        "Where": where + ".",
        "Why": prose(drift.claim),
        "What to do": prose(first_aid + drift.advice, "strong"),
    }
    return Table.of_facts(rows)


def _charts(past: Past, tolerances: Tolerances, now: float) -> Iterator[Chart]:
    first = min((rows[0].start for rows in past.series.values()), default=now)
    start = max(now - past.span.seconds, min(first, now - 10 * past.span.step))
    ends = zip(past.changes, [now, *(change.at for change in past.changes)], strict=False)
    drifting = [(each.since, end) for each, end in ends if each.since]

    def means(name: str) -> list[tuple[float, float]]:
        return [
            (min(each.start + past.span.step, now), each.total / each.times) for each in past.series[name]
        ]

    for check, title in _CHARTS.items():
        if check in past.series:
            limit = tolerances.limits[check]
            band = -limit if check is Check.SAMPLER else 0, limit
            yield Chart(title, means(check), (start, now), band, drifting)
    if FINDINGS in past.series:
        yield Chart("Answers that stand out", means(FINDINGS), (start, now), None, drifting, "{:.0%}")


def _key(past: Past, spans: Sequence[Run]) -> Line:
    choices = [Run(each.text, "strong") if SPANS[each.text] is past.span else each for each in spans]
    key = Run("Green is what the mean may be, and red the time of a drift.  Show the last", "dim")
    return [key, *(run for each in choices for run in (Run("  "), each))]


def _coverage(past: Past) -> Iterator[Line]:
    reasons = Counter({each: sum(row.times for row in past.series.get(each, ())) for each in Reason})
    if not (total := reasons.total()):
        yield "There were no requests."
        return
    compared = sum(count for reason, count in reasons.items() if reason.outcome == "compared")
    runs = [Run(f"{compared:,} of {total:,} requests were compared ({percent(compared / total)}). ")]
    for outcome in ("skipped", "dropped", "failed"):
        if some := [f"{n:,} {each}" for each, n in reasons.most_common() if n and each.outcome == outcome]:
            runs.append(Run(f"{outcome.capitalize()}: ", "plain" if outcome == "skipped" else "inconclusive"))
            runs.append(Run(f"{', '.join(some)}. "))
    yield runs


def _findings(names: Names, past: Past) -> Iterator[Block]:
    if not past.counts:
        yield "No answer stood out."
        return
    runs = []
    for cause, count in past.counts.items():
        link = address("findings", model=names[0], reference=names[1], cause=cause)
        runs += [Run(f"{count:,}{' or more' * (count == MOST_COUNTED)} for {cause}", link=link), Run("   ")]
    if not any(each.drifting for each in past.latest):
        runs.append(Run("A healthy primary has an odd answer now and then.", "dim"))
    yield runs
    yield table(past.latest)


def _changes(changes: Sequence[Change]) -> Table:
    rows: list[list[Line]] = [
        [moment(each.at), [Run(each.verdict, each.verdict)], prose(each.summary)] for each in changes
    ]
    return Table(("From", "Verdict", ""), rows)
