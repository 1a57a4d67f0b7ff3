"""The front page: whether users are harmed, since when, where, why, and what to do."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from proxy.messages import Control
from proxy.monitor.admin.findings import SEARCH
from proxy.monitor.admin.pair import Past, read_past, section_of
from proxy.monitor.monitor import Monitor
from proxy.monitor.setups import Names
from proxy.monitor.status import shadow_counts
from proxy.report.document import Block, Line, Run, Section
from proxy.report.words import address, moment, prose
from proxy.store.history import SPANS
from proxy.verdict.verdict import STATES, Verdict, worst

# The others get their verdict and a link.
MOST_IN_FULL = 4


async def page(monitor: Monitor, model: str | None, reference: str | None, span: str | None) -> Section:
    await monitor.write()
    keeper, now, all_verdicts = monitor.keeper, time.time(), monitor.judges.verdicts()
    verdicts = {names: all_verdicts[names] for names in monitor.judges.matching(model, reference)}
    in_order = sorted(verdicts, key=lambda names: (-_urgency(verdicts[names]), names))
    pasts: dict[Names, Past] = {}
    with keeper.tolerating():
        for names in in_order[:MOST_IN_FULL]:
            pair = keeper.setups.pair(names)
            pasts[names] = await keeper.disk.use(partial(read_past, pair=pair, span=span, now=now))

    blocks: list[Block] = [_headline(monitor, list(verdicts.values())), *_notices(monitor, now), SEARCH]
    if model or reference:
        blocks.append([Run("Show all models", link="./")])
    for names in in_order:
        tolerances = monitor.judges.by_pair[names].tolerances
        spans = [Run(each, link=address("./", model=model, reference=reference, span=each)) for each in SPANS]
        blocks.append(section_of(names, verdicts[names], tolerances, pasts.get(names), spans, now))
    blocks.append([Run(f"As of {moment(now)}. ", "dim"), Run("JSON", link="api/status")])
    return Section("Driftline", blocks, worst(verdicts.values()))


def _urgency(verdict: Verdict) -> int:
    return STATES.index(verdict.verdict) + any(drift.severity == "severe" for drift in verdict.drifts)


def _headline(monitor: Monitor, verdicts: Sequence[Verdict]) -> Line:
    if not verdicts:
        return [Run("Nothing has been checked yet. ", "strong"), Run(_why_nothing(monitor))]
    urgency = max(map(_urgency, verdicts))
    sentence = (
        "The primary gives the model's true answers, as far as this traffic shows.",
        "No fault has been found, but the answers cannot be vouched for now.",
        "Answers differ from the model's, but mildly. This can wait for working hours.",
        "Users are getting wrong answers. Act now.",
    )[urgency]
    some = Counter(map(_urgency, verdicts))[urgency]
    extent = f" That goes for {some} of the {len(verdicts)} below." * (some < len(verdicts))
    return [Run(sentence, worst(verdicts)), Run(extent)]


def _why_nothing(monitor: Monitor) -> str:
    counts = shadow_counts(monitor.ledger)
    if counts["pending"]:
        return f"Requests waiting for a reference, which may still be starting: {counts['pending']:,}."
    if ended := sum(counts.values()):
        return f"Requests that were not shadowed: {ended:,}. The JSON below gives the reasons."
    return "Point a client at Driftline's client port. A first verdict takes about 20 requests."


def _notices(monitor: Monitor, now: float) -> Iterator[Line]:
    def some(controls: Sequence[Control]) -> str:
        names = ", ".join(dict.fromkeys(each.pair.reference for each in controls))
        return f" for {names}" * (len(controls) < len(monitor.controls))

    if paused := [each for each in monitor.controls if each.paused]:
        yield [
            Run(f"Shadowing is paused{some(paused)}. ", "inconclusive"),
            *prose("`POST /api/resume` ends that."),
        ]
    for each, configured in zip(monitor.controls, monitor.settings.controls(), strict=True):
        if each.sample != configured.sample:
            yield f"The sample rate{some([each])} was changed from {configured.sample:g} to {each.sample:g}."
    if capturing := [each for each in monitor.controls if now < each.capture_until]:
        until = max(each.capture_until for each in capturing)
        end = f", until {moment(until)}" if until < math.inf else ""
        yield [Run(f"The prompts and answers of findings are being kept{some(capturing)}{end}.", "dim")]
    if trouble := monitor.feed.trouble:
        yield [Run("Shadows may be going unchecked. ", "inconclusive"), Run(f"The queue: {trouble}")]
    if trouble := monitor.keeper.trouble:
        yield [Run("Findings and history are being lost. ", "inconclusive"), Run(f"{trouble}.")]
