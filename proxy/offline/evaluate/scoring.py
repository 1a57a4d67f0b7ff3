"""Having one backend answer every question: by scoring its endings, or in a way of its own."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rapidfuzz.distance import Prefix

from backends import errors
from backends.model.loading import load_model_files
from backends.model.vocabulary import Vocabulary
from backends.protocol import Backend, ServedModel, can_choose, can_score, can_score_text
from backends.scores import ScoreRequest
from proxy.offline.asking import ANSWER_SECONDS
from proxy.offline.inputs.questions import Question
from proxy.offline.sides import Side, cause_of
from proxy.offline.tasks import drain, together

BETWEEN_SHOTS = "\n\n"
Way = Callable[[str, Question], Awaitable[list[float] | int]]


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
    answers: dict[int, list[float] | int] = field(default_factory=dict)
    """By the question's position: each ending's log-likelihood, or the ending that a library chose."""
    seconds: float = 0.0
    unable: str | None = None
    """Why it cannot score at all."""
    error: str | None = None

    async def sit(
        self, side: Side, exam: Exam, files: str | None, parallel: int, answered: Callable[[], None]
    ) -> None:
        if not (way := await _way_of(side, files)):
            self.unable = f"{side.backend.dialect.name} cannot score given tokens, so it has no accuracy"
            return
        started = time.perf_counter()

        async def answer(position: int) -> None:
            question = exam.questions[position]
            self.answers[position] = await way(exam.preamble + question.context, question)
            self.seconds = time.perf_counter() - started
            answered()

        try:
            await answer(0)  # Alone, so that the others find the shots in the engine's cache.
            await drain(deque(range(1, len(exam.questions))), answer, parallel)
        except (errors.BackendError, TimeoutError) as error:
            self.error = cause_of(error)
        except errors.NotHonoured as error:
            self.error = str(error)


async def _way_of(side: Side, files: str | None) -> Way | None:
    backend = side.backend
    if can_choose(backend):
        choose = backend.choose
        return lambda text, question: asyncio.wait_for(choose(text, question.endings), ANSWER_SECONDS)
    if not (can_score(backend) or can_score_text(backend)):
        return None
    model = side.model(lambda models: models.get(files or ""))
    try:
        vocabulary = (
            await asyncio.to_thread(load_model_files, files or model.files or model.name)
        ).vocabulary
    except errors.ModelFilesError as error:
        raise side.error(f"{error}; name them with --model") from error

    async def score(text: str, question: Question) -> list[float]:
        asks = zip(_asks(text, question, vocabulary, model), question.endings, strict=True)
        scoring = (_likelihood(backend, ask, text + ending) for ask, ending in asks)
        return await together(asyncio.wait_for(each, ANSWER_SECONDS) for each in scoring)

    return score


async def _likelihood(backend: Backend, ask: ScoreRequest, text: str) -> float:
    if can_score_text(backend):
        ending = (await backend.score_text(ask.model, text))[-len(ask.answer) :]
        if [token.id for token in ending] != ask.answer:
            raise errors.NotHonoured("it splits an ending otherwise than the model's tokenizer does")
        return sum(token.logprob for token in ending)
    assert can_score(backend)
    return float((await backend.score(ask)).served.sum())


def _asks(text: str, question: Question, vocabulary: Vocabulary, model: ServedModel) -> list[ScoreRequest]:
    context, asks = vocabulary.encode(text, add_special_tokens=True), []
    for ending in question.endings:
        # Encoded as a whole, as the model would meet it. A token that spans the join counts with the ending.
        whole = vocabulary.encode(text + ending, add_special_tokens=True)
        if model.context and len(whole) >= model.context:
            raise errors.NotHonoured(
                f"the question on line {question.line} takes {len(whole)} tokens with its shots, "
                f"and the context is {model.context}; use fewer --shots"
            )
        shared = min(max(Prefix.similarity(context, whole), 1), len(whole) - 1)
        asks.append(ScoreRequest(model.name, whole[:shared], whole[shared:], served_only=True))
    return asks
