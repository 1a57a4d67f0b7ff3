"""From the options of `eval` to its report."""

import json
from collections.abc import Sequence
from pathlib import Path

from proxy.config.settings import BackendSettings
from proxy.config.sources import validated
from proxy.errors import StartError
from proxy.offline.evaluate.results import Agreement, Results, Score, results_of
from proxy.offline.evaluate.scoring import Exam, Sitting
from proxy.offline.inputs.questions import read_questions
from proxy.offline.sides import reach
from proxy.offline.tasks import together
from proxy.offline.terminal import Terminal, check_writable, write
from proxy.report.document import Line, Run, Section, Table
from proxy.verdict.numbers import counted

INTERRUPTED_STATUS = 130
SIGNIFICANT = 0.05
MOST_DIFFERENCES_SHOWN = 20
CONTEXT_CHARACTERS = 60


def exam_from(path: Path, shots: int, limit: int) -> Exam:
    rows = read_questions(path)
    shown = {(shot.context, shot.endings) for shot in rows[:shots]}
    questions = [row for row in rows[shots:] if (row.context, row.endings) not in shown][:limit]
    if not questions:
        has = counted(len(rows), "row")
        raise StartError(f"{path}: has {has}, and none is left after {shots} shots; lower --shots")
    return Exam(rows[:shots], questions)


def evaluate(
    task: str,
    exam: Exam,
    specs: Sequence[str],
    *,
    files: str | None,
    parallel: int,
    as_json: bool,
    result_file: Path | None,
) -> int:
    backends = [validated(BackendSettings, spec, "--backend: ") for spec in specs]
    check_writable(result_file)
    terminal = Terminal()
    sittings = list(map(Sitting, _names(backends)))

    def answered() -> None:
        counts = ", ".join(str(len(each.answers)) for each in sittings if not each.unable)
        terminal.progress(f"Answered {counts} of {len(exam.questions)} questions")

    async def work() -> None:
        async with reach([("backend", each) for each in backends]) as sides:
            pairs = zip(sittings, sides, strict=True)
            await together(sitting.sit(side, exam, files, parallel, answered) for sitting, side in pairs)

    terminal.run(work())
    results = results_of(task, exam, sittings, interrupted=terminal.interrupted)
    terminal.report(_document(results), results, as_json=as_json)
    if result_file:
        lines = (_result_line(results, score) for score in results.backends if score.accuracy is not None)
        write(result_file, "".join(lines), mode="a")
    failed = sittings if all(each.unable for each in sittings) else [each for each in sittings if each.error]
    if failed:
        raise StartError(f"backend {failed[0].name}: {failed[0].error or failed[0].unable}")
    return INTERRUPTED_STATUS if terminal.interrupted else 0


def _names(backends: Sequence[BackendSettings]) -> list[str]:
    """Their specs and, where that is not enough to tell them apart, their places in the command."""
    specs = [each.spec for each in backends]
    return [spec + f" #{place}" * (specs.count(spec) > 1) for place, spec in enumerate(specs, 1)]


def _result_line(results: Results, score: Score) -> str:
    line = {"task": results.task, "backend": score.name, "latency": score.latency, "accuracy": score.accuracy}
    more = {
        "num_requests": score.num_requests,
        "accuracy_summed": score.accuracy_summed,
        "shots": results.shots,
    }
    return json.dumps(line | more | ({"interrupted": True} if results.interrupted else {})) + "\n"


def _document(results: Results) -> Section:
    numbers = {score.name: str(place) for place, score in enumerate(results.backends, 1)}
    scored = [score for score in results.backends if score.accuracy is not None]
    head = ("", "Backend", "Accuracy (95%)", "By summed score", "Questions", "Seconds")
    differences: list[list[Line]] = [
        [
            str(each.line),
            str(each.label),
            *(str(each.predictions.get(score.name, "-")) for score in scored),
            " ".join(each.context.split())[:CONTEXT_CHARACTERS],
        ]
        for each in results.differences[:MOST_DIFFERENCES_SHOWN]
    ]
    where = Table(
        ("Line", "Label", *(f"#{numbers[score.name]}" for score in scored), "Question"), differences
    )
    more = len(results.differences) - len(differences)
    accuracy: list[Line | Table] = [
        Table(head, [[f"#{numbers[each.name]}", *_row(each)] for each in scored])
    ] * bool(scored)
    accuracy += [
        f"{each.name}: {each.error or 'it answered nothing'}."
        for each in results.backends
        if each not in scored
    ]
    sections = [
        Section("Accuracy", accuracy),
        Section("Agreement", [_sentence(pair, numbers) for pair in results.pairs]),
        Section(
            "Where they differ", [where, *[f"{more} more are in --json."] * bool(more)] if differences else []
        ),
    ]
    size = (
        f"{results.task}: {len(results.labels)} questions, {results.shots} shots"
        + ", interrupted" * results.interrupted
    )
    return Section("driftline eval", [size, *(section for section in sections if section.blocks)])


def _row(score: Score) -> list[Line]:
    def share(value: float | None, bounds: tuple[float, float] | None) -> Line:
        if bounds is None:
            return [Run("it chooses itself", "dim")]
        return [Run(f"{value:.1%}", "strong"), Run(f" ({bounds[0]:.1%} to {bounds[1]:.1%})", "dim")]

    accuracies = share(score.accuracy, score.interval), share(score.accuracy_summed, score.interval_summed)
    return [score.name, *accuracies, str(score.num_requests), f"{score.latency:.1f}"]


def _sentence(pair: Agreement, numbers: dict[str, str]) -> str:
    first, second = (f"#{numbers[name]}" for name in pair.backends)
    meaning = "a real difference" if pair.p_value < SIGNIFICANT else "no sign of a difference"
    return (
        f"{first} and {second} agree on {pair.agreement:.1%} of {pair.questions} questions. "
        f"Only {first} is right on {pair.only_first_right}, and only {second} on {pair.only_second_right}: "
        f"{meaning} in accuracy (McNemar's exact test, p = {pair.p_value:.2g})."
    )
