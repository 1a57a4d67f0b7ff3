"""From the options of `explain` to its report."""

import json
from collections.abc import Sequence
from pathlib import Path

from backends.errors import BadRequest
from backends.request import Json, Request, request_of
from proxy.config.settings import Route
from proxy.errors import StartError
from proxy.offline.explain import repro
from proxy.offline.explain.conclusion import Conclusion, conclude, habit
from proxy.offline.explain.inquiry import Inquiry
from proxy.offline.inputs.requests import read_requests
from proxy.offline.pairing import Pairing, paired
from proxy.offline.terminal import EXIT_STATUS, Terminal, check_writable, write
from proxy.report import stages
from proxy.report.document import Line, Run, Section, Table
from proxy.report.stored import Stored


def request_from(
    prompt: str | None, path: Path | None, stored: Stored | None, changes: Sequence[str]
) -> Request:
    body: Json = {"messages": [{"role": "user", "content": prompt}]}
    if stored:
        if not stored.findings:
            raise StartError(
                "--id: its request was not captured, or has expired, so it cannot be asked again"
            )
        body = stored.findings[0].request
    if path:
        first, *others = read_requests(path, bare={})
        if others and any(each.prompting != first.prompting for each in others):
            raise StartError(f"{path}: has {len(others) + 1} requests; explain takes one, and `check` many")
        body = first.body
    try:
        return request_of(body | dict(map(_change, changes)))
    except BadRequest as error:
        raise StartError(f"the request: {error}") from error


def explain(
    route: Route, request: Request, *, bare: bool, as_json: bool, page: Path | None, script: Path | None
) -> int:
    """A `bare` request was made from a prompt, and may become a completion for a base model."""
    if not route.references:
        raise StartError("reference: missing; give --reference SPEC")
    check_writable(page, script)
    terminal, inquiry = Terminal(), Inquiry(request)
    met: Pairing | None = None

    async def work() -> None:
        nonlocal met
        async with paired(route, request.model) as met:
            if not await met.greet() and bare:
                others = {name: value for name, value in request.body.items() if name != "messages"}
                inquiry.request = request_of(others | {"prompt": request.texts[0][1]})
            await inquiry.carry_out(met, terminal.progress)

    terminal.run(work())
    conclusion = conclude(inquiry, interrupted=terminal.interrupted)
    if script and met and inquiry.as_sent:
        write(script, repro.script(inquiry, conclusion, met))
        inquiry.notes.append(f"The script is in {script}.")
    sides = {"Primary": str(met.primary.side), "Reference": str(met.second.side)} if met else {}
    terminal.report(
        _document(inquiry, conclusion, sides), _as_json(inquiry, conclusion), as_json=as_json, page=page
    )
    return EXIT_STATUS[conclusion.verdict]


def _change(assignment: str) -> tuple[str, object]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise StartError(f"--set: expected NAME=VALUE, not {assignment!r}")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value


def _as_json(inquiry: Inquiry, conclusion: Conclusion) -> Json:
    shown = {id(each): each for each in (inquiry.shown, inquiry.greedy) if each}.values()
    return {
        "verdict": conclusion.verdict,
        "causes": conclusion.causes,
        "summary": " ".join(conclusion.sentences),
        "notes": inquiry.notes,
        "findings": [each.finding for each in shown if each.finding],
        "comparisons": [each.comparison for each in shown if each.finding],
        "own_defaults": inquiry.own_ways,
    }


def _document(inquiry: Inquiry, conclusion: Conclusion, sides: dict[str, str]) -> Section:
    shown, greedy = (each.finding if each else None for each in (inquiry.shown, inquiry.greedy))
    blocks: list[Line | Table | Section] = [Table.of_facts(sides)]
    blocks += [[Run(note, "dim")] for note in inquiry.notes]
    if shown:
        blocks += [*stages.before_the_answer(shown), stages.answer(shown)]
        if greedy and not inquiry.was_greedy:
            blocks.append(stages.answer(greedy, "Normalized: the same prompt, greedy on both sides"))
            blocks.append(stages.first_divergence(greedy))
        else:
            blocks.append(stages.first_divergence(shown))
        blocks.append(stages.stop(shown))
    if ways := inquiry.own_ways:
        rows: list[list[Line]] = [
            [[Run(f"It {habit(each.sampling)}.", "strong")] for each in ways],
            ["It gave no answer." if each.answer is None else each.answer for each in ways],
        ]
        blocks.append(
            Section("Each on its own defaults", [Table([each.engine for each in ways], rows, True)])
        )
    return Section(
        "driftline explain",
        [*blocks, Section("Conclusion", conclusion.sentences, conclusion.verdict)],
        conclusion.verdict,
    )
