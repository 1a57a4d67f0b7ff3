"""Testing the reference itself, so that its faults are not blamed on the primary."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

import msgspec
import numpy as np

from backends.answer import Choice
from backends.errors import BackendError, NotHonoured
from backends.model.files import ModelFiles
from backends.protocol import Backend, GenerateRequest, ServedModel, can_score
from backends.request import parse_request
from backends.sampling import Sampling
from backends.scores import ScoreRequest
from proxy.compare.checks.reference import generation_problem, scoring_problem
from proxy.evidence import Check, Readings, SelfTest

ROUTINE_SECONDS = 600
# After a failure, and when an answer fits badly: the reference may have broken since its last test.
DOUBT_SECONDS = 20
DEADLINE_SECONDS = 60
MAX_MODELS = 64
_DOUBTFUL = {Check.GAP: 0.03, Check.LOGPROBS: 0.03, Check.SAMPLER: 1.0, Check.COSINE: 0.005, Check.VECTORS: 0}

_SENTENCE = " The old ferry leaves the harbour at nine, and it comes back before the sun goes down."
_QUESTION = [{"role": "user", "content": "Name a colour, an animal and a river."}]


def is_doubtful(readings: Readings) -> bool:
    """Whether a divergence makes it worth testing the reference again."""
    return any(readings[check].value > most for check, most in _DOUBTFUL.items() if check in readings)


class SelfTester:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._last: dict[str, tuple[float, SelfTest | None]] = {}

    async def result(
        self, model: ServedModel, run: Callable[[], Awaitable[SelfTest]], *, doubt: bool
    ) -> SelfTest | None:
        """The last one, or that of `run` if another is due."""
        async with self._turn:
            at, test = self._last.pop(model.name, (-math.inf, None))
            passed = test is not None and test.problem is None
            if time.monotonic() > at + (ROUTINE_SECONDS if passed and not doubt else DOUBT_SECONDS):
                try:
                    test = await asyncio.wait_for(run(), DEADLINE_SECONDS)
                except (BackendError, NotHonoured, TimeoutError) as error:
                    test = test or SelfTest("", f"it did not answer the test ({type(error).__name__})")
                at = time.monotonic()
            self._last[model.name] = at, test
            if len(self._last) > MAX_MODELS:
                del self._last[next(iter(self._last))]
            return test


async def try_language_model(backend: Backend, model: ServedModel, files: ModelFiles | None) -> SelfTest:
    """`files` are given for a reference that is to score."""

    async def generate(tokens: int, *, chat: bool) -> tuple[Choice, str]:
        body = msgspec.json.encode({"messages": _QUESTION} if chat else {"prompt": _SENTENCE})
        request = parse_request("chat" if chat else "completions", body)
        ask = GenerateRequest(
            model, request, Sampling(temperature=0, max_tokens=tokens), backend.dialect.chain
        )
        answer = (await backend.generate(ask)).answer
        return answer.choices[0], backend.dialect.build(answer.fingerprint)

    if files and can_score(backend):
        sentence = files.vocabulary.encode_continuation(_SENTENCE.encode())
        ask = ScoreRequest(
            model.name, files.vocabulary.encode(_SENTENCE, add_special_tokens=True), 2 * sentence
        )
        first, second = [await backend.score(ask) for _ in range(2)]
        _, build = await generate(1, chat=False)
        return SelfTest(build, scoring_problem(first, second, np.array(ask.answer)), model.name)

    try:
        (one, build), (other, _) = [await generate(12, chat=True) for _ in range(2)]
    except BackendError:  # A base model has no chat template.
        (one, build), (other, _) = [await generate(12, chat=False) for _ in range(2)]
    return SelfTest(build, generation_problem(one, other), model.name)
