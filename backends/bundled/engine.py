"""Checks requests, and shares one model between them a forward pass at a time."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from backends.bundled.beams import MAX_WIDTH
from backends.bundled.generation import Job, Step, generate
from backends.bundled.network import Network
from backends.bundled.scoring import batch_of, score_slices, score_together
from backends.engines.transformers import CHAIN_FIELD, Transformers
from backends.errors import BadRequest
from backends.model.files import ModelFiles
from backends.parameters import intended
from backends.request import Request
from backends.sampling import Chain
from backends.scores import MAX_EXTRA_IDS, ScoreRequest, Scores

T = TypeVar("T")

# Each running request holds a key-value cache.
MAX_RUNNING = 8
MAX_CHOICES = 128
MAX_CONSIDERED = 32


@dataclass(eq=False)
class _Waiting:
    ask: ScoreRequest
    scores: Scores | None = None


class Engine:
    def __init__(self, name: str, files: ModelFiles, network: Network) -> None:
        self.name = name
        self.files = files
        self.network = network
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._waiting: list[_Waiting] = []
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="model")

    def prepare(self, request: Request) -> Job:
        """Refuse what cannot be done, rather than answer as if it had not been asked."""
        if request.constrained or request.media:
            raise BadRequest("this engine takes text only, and enforces no format or tool choice")
        if request.unmodelled:
            raise BadRequest(f"`{request.unmodelled[0]}` is not supported")
        if request.adapter:
            raise BadRequest("an adapter is chosen by naming it as the `model`")
        if (request.top_logprobs or 0) > Transformers.top_logprobs:
            raise BadRequest(f"at most {Transformers.top_logprobs} logprobs a token can be returned")
        sampling = intended(request, {}, self.files.defaults)
        if sampling.max_tokens == 0:
            raise BadRequest("`max_tokens` must be at least 1")
        if len(request.prompts) * sampling.n > MAX_CHOICES:
            raise BadRequest(f"at most {MAX_CHOICES} choices can be made for a request")
        if sampling.use_beam_search and sampling.n > MAX_WIDTH:
            raise BadRequest(f"`n` is the number of beams, and may be {MAX_WIDTH} at most")
        prompts = self.files.prompt_ids(request)
        for prompt in prompts:
            self._check_fit(prompt, sampling.max_tokens or 1)
        self._check_ids(itertools.chain(sampling.logit_bias, *prompts))
        chain = msgspec.convert(request.body.get(CHAIN_FIELD, {}), Chain)
        return Job(
            prompts, sampling, chain, request.top_logprobs or 0, self.network.adapters.named(request.model)
        )

    async def generate(self, job: Job) -> AsyncIterator[Step]:
        async for step in self._run(generate(self.network, self.files, job)):
            if step is not None:
                yield step

    async def score(self, ask: ScoreRequest) -> Scores:
        if not ask.answer or len(ask.extra_ids) > MAX_EXTRA_IDS:
            raise BadRequest(f"`answer` needs a token, and `extra_ids` may have {MAX_EXTRA_IDS} at most")
        if ask.default_rope and not self.network.default_rope:
            raise BadRequest("the model has no RoPE settings to lose")
        self._check_fit(ask.prompt, len(ask.answer))
        self._check_ids(ask.prompt + ask.answer + ask.extra_ids)
        waiting = _Waiting(ask)
        self._waiting.append(waiting)
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._score_batch, waiting)
        finally:
            self._waiting.remove(waiting)
        if waiting.scores:
            return waiting.scores
        return Scores.joined([part async for part in self._run(score_slices(self.network, ask)) if part])

    def _score_batch(self, first: _Waiting) -> None:
        """On the model's thread: one pass for this request, if it is short, and for others that wait."""
        if first.scores is None:
            others = (
                each for each in self._waiting[:MAX_CONSIDERED] if each is not first and not each.scores
            )
            waiting = [first, *others]
            batch = [waiting[index] for index in batch_of(self.network, [each.ask for each in waiting])]
            scored = score_together(self.network, [each.ask for each in batch]) if batch else []
            for each, scores in zip(batch, scored, strict=True):
                each.scores = scores

    async def _run(self, steps: Iterator[T]) -> AsyncIterator[T]:
        """Take each step on the model's thread. Between two, other requests get a turn and this may end."""
        loop = asyncio.get_running_loop()
        async with self._running:
            while taken := await loop.run_in_executor(self._thread, list, itertools.islice(steps, 1)):
                yield taken[0]

    def _check_fit(self, prompt: list[int], answer_tokens: int) -> None:
        if not prompt:
            raise BadRequest("the prompt is empty")
        if len(prompt) + answer_tokens > self.network.context:
            raise BadRequest(
                f"the model's context is {self.network.context} tokens, "
                f"but the prompt has {len(prompt)} and the answer needs {answer_tokens}"
            )

    def _check_ids(self, tokens: Iterable[int]) -> None:
        # On CUDA, an id out of range would take the whole process down.
        if (largest := max(tokens, default=0)) >= self.network.vocabulary_size:
            raise BadRequest(f"token id {largest} is not in the vocabulary")
