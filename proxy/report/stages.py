"""A finding, stage by stage and side by side."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from backends.parameters import Origin, Parameter
from proxy.evidence import Check
from proxy.finding import Finding, Span
from proxy.report.document import Line, Run, Section, Table, Tone
from proxy.verdict.rules import RULES
from proxy.verdict.single import NEAR_TIE_NATS

# Of a long prompt, this many tokens are shown at each end and around each difference.
PROMPT_CONTEXT = 40
IDS_CONTEXT = 6
MOST_DIFFERENCES = 120
_ORIGINS: dict[Origin, str] = {
    "request": "as sent",
    "operator": "from `defaults`",
    "model": "from generation_config.json",
    "api": "the API's default",
    "engine": "the engine's default",
    "ignored": "what was sent is ignored",
    "twisted": "how the engine reads this request",
    "assumed": "assumed",
    "unknown": "unknown: no model files",
}
_LEGEND = (
    Run("Reference's probability: ", "dim"),
    *(Run("over 50%", "likely"), Run(", "), Run("over 5%", "possible"), Run(", ")),
    *(Run("less", "unlikely"), Run("; "), Run("not its choice, and no near-tie", "wrong")),
)


def stages(finding: Finding) -> list[Section]:
    parted = [first_divergence(finding)] if finding.parting else []
    return [*before_the_answer(finding), answer(finding), *parted, stop(finding)]


def before_the_answer(finding: Finding) -> list[Section]:
    rows = [_parameter(row) for row in finding.parameters]
    parameters = Section("Parameters", [Table(("", "Sent", "Intended", "On the primary"), rows)])
    if not finding.model_prompt:
        return [parameters, Section("Prompt", ["Not shown: that needs the model's files (--model)."])]
    ours, theirs = finding.model_prompt, finding.primary_prompt
    counted = finding.counted_prompt_tokens
    hidden = "It does not show its prompt" + (f", and counts {counted} tokens." if counted else ".")
    head = (
        f"Primary, {_count(theirs)} tokens" if theirs else "Primary",
        f"Model's files, {_count(ours)} tokens",
    )
    texts = [_excerpt(theirs, PROMPT_CONTEXT, _text) or hidden, _excerpt(ours, PROMPT_CONTEXT, _text)]
    ids = [_excerpt(theirs, IDS_CONTEXT, _ids) or "Not shown.", _excerpt(ours, IDS_CONTEXT, _ids)]
    return [
        parameters,
        Section("Prompt", [Table(head, [texts], True), *_failures(finding, "template", "truncation")]),
        Section("Token ids", [Table(head, [ids], True), *_failures(finding, "tokenizer")]),
    ]


def answer(finding: Finding, title: str = "Answer") -> Section:
    served: Line = [_coloured(span) for span in finding.spans] or finding.answer or "(empty)"
    head, cells = ["Primary"], [served]
    blocks: list[Line | Table] = []
    if finding.reference_answer is not None:
        head.append("Reference")
        cells.append(finding.reference_answer)
    blocks.append(Table(head, [cells], side_by_side=True))
    if any(span.probability is not None for span in finding.spans):
        blocks.append(_LEGEND)
    return Section(title, [*blocks, *_failures(finding, "decoding", "structure", "unexplained")])


def first_divergence(finding: Finding) -> Section:
    title = "First divergence"
    if not (parting := finding.parting):
        same = finding.reference_answer in (None, finding.answer) and finding.spans
        return Section(title, ["None: the reference picks every token too." if same else "Not known."])
    place = f"At token {parting.position}" + (f", after {parting.after!r}," if parting.after else "")
    claim = f"{place} the primary wrote {parting.served!r}."
    if parting.gap is not None:
        tie = ": a near-tie" * (parting.gap <= NEAR_TIE_NATS)
        claim += f" The reference prefers another by {parting.gap:.3f} nats{tie}."
    sides = (
        [_candidate(span, parting.served) for span in side] for side in (parting.primary, parting.reference)
    )
    rows = list(itertools.zip_longest(*sides, fillvalue=""))
    head = (
        "Primary's candidates" + " (it gave no logprobs)" * (not parting.primary),
        "Reference's candidates",
    )
    return Section(title, [claim, Table(head, rows, side_by_side=True)])


def stop(finding: Finding) -> Section:
    lines: list[Line] = [f"The primary ended with {finding.finish_reason!r}."]
    if finding.reference_answer is not None:
        lines.append(f"The reference ended with {finding.reference_finish_reason!r}.")
    if finding.cut_character:
        lines.append("The length limit fell inside a character of several tokens.")
    return Section("Stop", [*lines, *_failures(finding, "stop")])


def written(value: Any) -> str:
    """A parameter's value."""
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _parameter(row: Parameter) -> list[Line]:
    def with_origin(value: Any, origin: Origin, tone: Tone = "plain") -> Line:
        return [Run(written(value), tone), Run(f"  {_ORIGINS[origin]}", "dim")]

    return [
        row.name,
        "-" if row.sent is None else written(row.sent),
        with_origin(row.intended, row.intended_from),
        with_origin(row.effective, row.effective_from, "drift" if row.differs else "plain"),
    ]


def _failures(finding: Finding, *causes: str) -> Iterator[Line]:
    for name, detail in finding.failed.items():
        if (rule := RULES[Check(name)]).cause in causes:
            yield [Run(f"It {rule.claim}", "drift"), Run(f": {detail}." if detail else ".")]


def _count(spans: Sequence[Span]) -> int:
    return sum(len(span.ids) for span in spans)


def _text(span: Span) -> str:
    text = span.text.replace("\n", "↵\n")
    return text.replace(" ", "␣") if span.differs else text


def _ids(span: Span) -> str:
    return " ".join(map(str, span.ids)) + (f"={span.text!r} " if span.differs else " ")


def _excerpt(spans: Sequence[Span], context: int, write: Callable[[Span], str]) -> list[Run]:
    marked = [0, *[at for at, span in enumerate(spans) if span.differs][:MOST_DIFFERENCES], len(spans) - 1]
    shown = {near for at in marked for near in range(at - context, at + context + 1)}
    runs = []
    for visible, group in itertools.groupby(enumerate(spans), lambda pair: pair[0] in shown):
        part = [span for _, span in group]
        if visible:
            runs += [Run(write(span), "wrong" if span.differs else "plain") for span in part]
        else:
            runs.append(Run(f"[{_count(part)} more] ", "dim"))
    return runs


def _coloured(span: Span) -> Run:
    if (chance := span.probability) is None:
        return Run(span.text)
    tone: Tone = "likely" if chance > 0.5 else "possible" if chance > 0.05 else "unlikely"
    hint = f"{chance:.2%}" + (f", {span.gap:.2f} nats behind its choice" if span.gap else "")
    return Run(span.text.replace("\n", "↵\n"), "wrong" if (span.gap or 0) > NEAR_TIE_NATS else tone, hint)


def _candidate(span: Span, served: str) -> Line:
    return [Run(f"{span.probability:7.2%}  {span.text!r}", "strong" if span.text == served else "plain")]
