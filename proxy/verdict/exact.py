"""The cause behind a check that each exchange passes or fails."""

from collections import Counter
from collections.abc import Iterable, Sequence

from backends.parameters import Parameter
from proxy.evidence import SHORTEST_CONTEXT, Cause, Check, Evidence, Reading
from proxy.verdict.explanation import Explanation, Record
from proxy.verdict.rules import PROMPT, RULES

SEVERE_SHARE = 0.05
_MILD: tuple[Cause, ...] = ("tokenizer", "sampling")
_RIVALS: dict[Check, tuple[Cause, ...]] = {
    Check.CORRUPTION: ("model", "decoding"),
    Check.LOOP: ("model", "sampling", "template"),
    Check.OPENING: ("model", "sampling", "template"),
}


def explain_check(check: Check, records: Sequence[Record]) -> Explanation:
    rule = RULES[check]
    readings = [record.readings[check] for record in records if check in record.readings]
    failed = [reading for reading in readings if reading.value > 0]
    example = max(reversed(failed), key=lambda reading: reading.confirmed, default=Reading(1))
    cause = _cause_of_miscount(readings) if check is Check.PROMPT_LENGTH and failed else rule.cause
    detail, advice = example.detail, ""
    if check is Check.PARAMETERS:
        detail, advice = describe_parameters(differing_parameters(each.evidence for each in records))
    frequent = len(failed) >= SEVERE_SHARE * len(records) or check is Check.CORRUPTION
    return Explanation(
        cause,
        f"{rule.claim}: {detail}" if detail else rule.claim,
        # Prompts that could not be seen are taken to be like the others.
        affected=len(failed) * (len(records) / max(len(readings), 1) if check in PROMPT else 1),
        severe=frequent and cause not in _MILD,
        confirmed=example.confirmed and example.cause in (None, cause),
        rivals=_RIVALS.get(check, ()),
        advice=advice,
    )


def differing_parameters(evidence: Iterable[Evidence]) -> list[Parameter]:
    """The latest example of each parameter that the engine is known to treat otherwise than intended."""
    rows = (row for each in evidence for row in each.parameters if row.differs)
    return list({row.name: row for row in rows}.values())


def describe_parameters(rows: Sequence[Parameter]) -> tuple[str, str]:
    """What differs, and the line that fixes or accepts it."""
    facts = [
        f"{row.name} is ignored"
        if row.intended is True
        else f"{row.name} is {row.effective:g}, not {row.intended:g}"
        + " (the value sent is ignored)" * (row.sent is not None)
        for row in rows
    ]
    if any(row.effective_from == "twisted" for row in rows):
        return "; ".join(facts), "The engine reads one of the request's fields so. Have clients leave it out."
    omitted = [row for row in rows if row.sent is None]
    if not omitted:
        advice = "Switch that sampler on in the engine, or send it under the engine's name for it."
        return "; ".join(facts), advice
    fix = ", ".join(f"{row.name} {row.intended:g}" for row in omitted)
    accept = ", ".join(f"{row.name}: {row.effective:g}" for row in omitted)
    return "; ".join(facts), f"Start the engine with {fix}, or accept it with `defaults: {{{accept}}}`."


def _cause_of_miscount(readings: Sequence[Reading]) -> Cause:
    """With only the prompts' lengths to go by."""
    if shown := Counter(reading.cause for reading in readings if reading.cause):
        return shown.most_common(1)[0][0]
    lengths = [reading.lengths for reading in readings if reading.lengths]
    wrong = [(ours, theirs) for ours, theirs in lengths if ours != theirs]
    right = [ours for ours, theirs in lengths if ours == theirs]
    shortfalls = {ours - theirs for ours, theirs in wrong}
    constant = len(shortfalls) == 1 and len(set(wrong)) > 1
    # A limit shows as a ceiling: every count stops near it, and no prompt above it is whole.
    ceiling = 1.25 * min(theirs for _, theirs in wrong)
    capped = all(theirs <= ceiling for _, theirs in lengths) and ceiling > SHORTEST_CONTEXT
    if capped and min(shortfalls) > 0 and max(shortfalls) > 16 and not constant:
        return "truncation"
    # A template changes all prompts of a kind alike. A tokenizer changes some, by a little.
    slight = all(abs(ours - theirs) <= max(4, 0.15 * ours) for ours, theirs in wrong)
    return "tokenizer" if slight and (len(right) > 1 or len(shortfalls) > 2) else "template"
