"""Having one backend score the endings of every question."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rapidfuzz.distance import Prefix

from backends import errors
from backends.model.loading import load_model_files
from backends.model.vocabulary import Vocabulary
from backends.protocol import ServedModel, can_score
from backends.scores import ScoreRequest
from proxy.offline.asking import ANSWER_SECONDS
from proxy.offline.inputs.questions import Question
from proxy.offline.sides import Side, cause_of
from proxy.offline.tasks import drain, together

BETWEEN_SHOTS = "\n\n"


@dataclass(frozen=True)
class Exam:
    shots: Sequence[Question]
    questions: Sequence[Question]

    @cached_property
    def preamble(self) -> str:
        return "".join(shot.solved + BETWEEN_SHOTS for shot in self.shots)


@dataclass
class Sitting:
    """One backend's answers, so far."""

    name: str
    likelihoods: dict[int, list[float]] = field(default_factory=dict)
    """Of each ending, by the question's position."""
    seconds: float = 0.0
    unable: str | None = None
    """Why it cannot score at all."""
    error: str | None = None

    async def sit(
        self, side: Side, exam: Exam, files: str | None, parallel: int, answered: Callable[[], None]
    ) -> None:
        scorer = side.backend
        if not can_score(scorer):
            self.unable = f"{side.backend.dialect.name} cannot score given tokens, so it has no accuracy"
            return
        model = side.model(lambda models: models.get(files or ""))
        try:
            vocabulary = (
                await asyncio.to_thread(load_model_files, files or model.files or model.name)
            ).vocabulary
        except errors.ModelFilesError as error:
            raise side.error(f"{error}; name them with --model") from error
        started = time.perf_counter()

        async def answer(position: int) -> None:
            asks = _asks(exam, exam.questions[position], vocabulary, model)
            scores = await together(asyncio.wait_for(scorer.score(ask), ANSWER_SECONDS) for ask in asks)
            self.likelihoods[position] = [float(each.served.sum()) for each in scores]
            self.seconds = time.perf_counter() - started
            answered()

        try:
            await answer(0)  # Alone, so that the others find the shots in the engine's cache.
            await drain(deque(range(1, len(exam.questions))), answer, parallel)
        except (errors.BackendError, TimeoutError) as error:
            self.error = cause_of(error)
        except _TooLong as error:
            self.error = str(error)


class _TooLong(Exception):
    pass


def _asks(exam: Exam, question: Question, vocabulary: Vocabulary, model: ServedModel) -> list[ScoreRequest]:
    text = exam.preamble + question.context
    context, asks = vocabulary.encode(text, add_special_tokens=True), []
    for ending in question.endings:
        # Encoded as a whole, as the model would meet it. A token that spans the join counts with the ending.
        whole = vocabulary.encode(text + ending, add_special_tokens=True)
        if model.context and len(whole) >= model.context:
            raise _TooLong(
                f"the question on line {question.line} takes {len(whole)} tokens with its shots, "
                f"and the context is {model.context}; use fewer --shots"
            )
        shared = min(max(Prefix.similarity(context, whole), 1), len(whole) - 1)
        asks.append(ScoreRequest(model.name, whole[:shared], whole[shared:], served_only=True))
    return asks
