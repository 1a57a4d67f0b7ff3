"""The figures of an exam. `eval --json` shows these as they are."""

import itertools
from collections.abc import Sequence

from msgspec import Struct

from proxy.offline.evaluate.scoring import Exam, Sitting
from proxy.offline.evaluate.statistics import choose, interval, paired_p_value


class Score(Struct):
    name: str
    error: str | None = None
    num_requests: int = 0
    """Questions answered."""
    latency: float | None = None
    """Seconds for all of them."""
    accuracy: float | None = None
    """By log-likelihood a character, or by a library's own choice."""
    interval: tuple[float, float] | None = None
    accuracy_summed: float | None = None
    interval_summed: tuple[float, float] | None = None
    predictions: list[int | None] = []
    predictions_summed: list[int | None] = []
    loglikelihoods: list[list[float] | None] = []


class Agreement(Struct):
    backends: tuple[str, str]
    questions: int
    agreement: float
    only_first_right: int
    only_second_right: int
    p_value: float
    largest_difference: float | None
    """In an ending's log-likelihood."""


class Difference(Struct):
    line: int
    context: str
    label: int
    predictions: dict[str, int]


class Results(Struct):
    task: str
    shots: int
    labels: list[int]
    backends: list[Score]
    pairs: list[Agreement]
    differences: list[Difference]
    interrupted: bool


def results_of(task: str, exam: Exam, sittings: Sequence[Sitting], *, interrupted: bool) -> Results:
    scores, labels = [_score(exam, sitting) for sitting in sittings], [each.label for each in exam.questions]
    scored = [score for score in scores if score.accuracy is not None]
    pairs = [pair for two in itertools.combinations(scored, 2) if (pair := _agreement(*two, labels))]
    differences = []
    for at, question in enumerate(exam.questions):
        said = {score.name: choice for score in scored if (choice := score.predictions[at]) is not None}
        if len(set(said.values())) > 1:
            differences.append(Difference(question.line, question.context, question.label, said))
    return Results(task, len(exam.shots), labels, scores, pairs, differences, interrupted)


def _score(exam: Exam, sitting: Sitting) -> Score:
    score, total = Score(sitting.name, sitting.unable or sitting.error), len(sitting.answers)
    if score.error or not total:
        return score
    score.num_requests, score.latency = total, round(sitting.seconds, 3)
    answers = [sitting.answers.get(at) for at in range(len(exam.questions))]
    score.loglikelihoods = [each if isinstance(each, list) else None for each in answers]

    def marked(*, normalized: bool) -> tuple[list[int | None], float, tuple[float, float]]:
        chosen = [
            choose(answer, each.endings, normalized=normalized) if isinstance(answer, list) else answer
            for answer, each in zip(answers, exam.questions, strict=True)
        ]
        right = sum(choice == each.label for choice, each in zip(chosen, exam.questions, strict=True))
        return chosen, right / total, interval(right, total)

    score.predictions, score.accuracy, score.interval = marked(normalized=True)
    if any(score.loglikelihoods):
        score.predictions_summed, score.accuracy_summed, score.interval_summed = marked(normalized=False)
    return score


def _agreement(first: Score, second: Score, labels: Sequence[int]) -> Agreement | None:
    both = [
        each for each in zip(first.predictions, second.predictions, labels, strict=True) if None not in each
    ]
    if not both:
        return None
    only_first = sum(one == label != other for one, other, label in both)
    only_second = sum(other == label != one for one, other, label in both)
    values = zip(first.loglikelihoods, second.loglikelihoods, strict=True)
    return Agreement(
        backends=(first.name, second.name),
        questions=len(both),
        agreement=sum(one == other for one, other, _ in both) / len(both),
        only_first_right=only_first,
        only_second_right=only_second,
        p_value=paired_p_value(only_first, only_second),
        largest_difference=max(
            (abs(a - b) for one, other in values if one and other for a, b in zip(one, other, strict=True)),
            default=None,
        ),
    )
