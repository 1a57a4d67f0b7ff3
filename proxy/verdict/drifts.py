"""From the alarms that ring to the drifts that are reported, one for each cause."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from proxy.evidence import Cause, Check
from proxy.verdict.alarm import Alarm
from proxy.verdict.baseline import Tolerances
from proxy.verdict.distance import explain_distance
from proxy.verdict.exact import explain_check
from proxy.verdict.explanation import Explanation, Record
from proxy.verdict.forward import explain_draws
from proxy.verdict.numbers import percent
from proxy.verdict.rewrites import as_rewritten
from proxy.verdict.rules import FORWARD, PROMPT, RULES
from proxy.verdict.verdict import Drift, timestamp
from proxy.verdict.watch import ALL, Part, Watch, is_within, parts_of

# Other traffic is taken to be unaffected once there is this much of it.
ENOUGH_TO_CLEAR_A_PART = 5
_PLACES = {
    "replica": "on replica {}",
    "prompt_length": "with prompts of {}",
    "delivery": "in {} answers",
    "condition": "{}",
}

Ringing = list[tuple[Check, Part, Alarm]]


def find_drifts(
    watch: Watch,
    ringing: Ringing,
    records: Sequence[Record],
    tolerances: Tolerances,
    tried: Sequence[Record] = (),
) -> list[Drift]:
    """`tried` are from before the records, and count for the draw only."""
    groups: dict[Check | None, Ringing] = defaultdict(list)
    for item in ringing:
        groups[None if item[0] in FORWARD else item[0]].append(item)
    drifts: dict[Cause, Drift] = {}
    for check, group in groups.items():
        # It may turn out to be a symptom of what another check is about to find.
        if check and any(
            watch.suspects(c) for c, rule in RULES.items() if c in FORWARD and check in rule.masks
        ):
            continue
        drift = _drift(check, group, watch, records if check else [*tried, *records], tolerances)
        first = drifts.setdefault(drift.cause, drift)
        if first is not drift:
            first.checks += drift.checks
            first.severity = max(first.severity, drift.severity)
    return [drifts[cause] for cause in get_args(Cause) if cause in drifts]


def _drift(
    check: Check | None, group: Ringing, watch: Watch, records: Sequence[Record], tolerances: Tolerances
) -> Drift:
    checks = {each for each, _, _ in group}
    onset, peak = min(alarm.onset for *_, alarm in group), max(alarm.peak_at for *_, alarm in group)
    since = [each for each in records if watch.one_off or onset <= each.evidence.at <= peak] or list(records)
    where: dict[str, list[str]] = defaultdict(list)
    for part in _confined_to(group, watch, since):
        where[part.dimension].append(part.value)
    inside = [record for record in since if is_within(record.evidence, where)]
    explanation = _explain(check, checks, inside, where, tolerances)
    share = min(explanation.affected / len(since), 1.0)
    began = timestamp(onset)
    return Drift(
        cause=explanation.cause,
        sentence=_sentence(
            explanation, share, where, "the requests" if watch.one_off else f"checked traffic since {began}"
        ),
        claim=f"The primary {explanation.claim}. {explanation.certainty}.",
        advice=explanation.next_step,
        severity="severe" if explanation.severe else "mild",
        share=round(share, 3),
        since=began,
        confirmed=explanation.confirmed,
        rivals=explanation.rivals,
        where=dict(where),
        checks=sorted(checks),
    )


def _explain(
    check: Check | None,
    checks: set[Check],
    records: Sequence[Record],
    where: Mapping[str, list[str]],
    tolerances: Tolerances,
) -> Explanation:
    """No `check` stands for those that measure the draw."""
    if check is Check.COSINE:
        return explain_distance(records, tolerances.limits[check])
    explanation = explain_check(check, records) if check else explain_draws(records, checks, tolerances)
    of_tokens = check in (None, Check.CORRUPTION)
    return as_rewritten(explanation, checks, records, where, tolerances) if of_tokens else explanation


def _confined_to(group: Ringing, watch: Watch, records: Sequence[Record]) -> Iterator[Part]:
    """The parts that ring, in each dimension where another part has had traffic and is quiet."""
    checks, ringing = {check for check, _, _ in group}, {part for _, part, _ in group} - {ALL}
    records = [record for record in records if not checks.isdisjoint(record.readings)]

    def is_quiet(part: Part) -> bool:
        return all(part not in watch.alarms[check] or watch.alarms[check][part].quiet for check in checks)

    # A prompt is made in the same way however the request is sent and answered.
    for dimension in ("replica", "prompt_length") if checks <= PROMPT else _PLACES:
        parts = [
            part for record in records for part in parts_of(record.evidence) if part.dimension == dimension
        ]
        if sum(map(is_quiet, parts)) >= ENOUGH_TO_CLEAR_A_PART and (confined := ringing.intersection(parts)):
            yield from sorted(confined)
            # A bad replica that happens to get all the streams says nothing about streams.
            records = [record for record in records if not confined.isdisjoint(parts_of(record.evidence))]


def places_of(where: Mapping[str, list[str]]) -> list[str]:
    return [_PLACES[dimension].format(" and ".join(values)) for dimension, values in where.items()]


def _sentence(explanation: Explanation, share: float, where: dict[str, list[str]], whole: str) -> str:
    severity = "severe" if explanation.severe else "mild"
    extent = ", ".join(
        [f"This is {severity} and has affected {percent(share)} of {whole}", *places_of(where)]
    )
    return f"The primary {explanation.claim}. {extent}. {explanation.certainty}. {explanation.next_step}"
