"""Generating an answer, one token a step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from backends.answer import Token
from backends.bundled.adapters import Adapter
from backends.bundled.beams import search
from backends.bundled.network import Network, Reading
from backends.bundled.text import TextStream
from backends.bundled.tokens import describe
from backends.model.files import ModelFiles
from backends.model.vocabulary import Vocabulary
from backends.sampler import Candidates, History, run_chain
from backends.sampling import Chain, Sampling


@dataclass(frozen=True)
class Job:
    """A request, checked and tokenized."""

    prompts: list[list[int]]
    sampling: Sampling
    chain: Chain
    top_logprobs: int
    adapter: Adapter | None = None


@dataclass(frozen=True)
class Step:
    choice: int
    token: Token
    text: str
    finish_reason: str | None


def generate(network: Network, files: ModelFiles, job: Job) -> Iterator[Step | None]:
    """Every choice in turn, one forward pass a step. A pass that only reads the prompt yields None."""
    seed = job.sampling.seed
    random = np.random.default_rng(None if seed in (None, -1) else seed % 2**64)
    end_ids = {*job.sampling.stop_token_ids, *(() if job.sampling.ignore_eos else files.end_ids)}
    for index, prompt in enumerate(job.prompts):
        limit = job.sampling.max_tokens or network.context - len(prompt)
        answers: list[Iterable[Token | None]]
        if job.sampling.use_beam_search:
            beams = yield from search(
                Reading(network, job.adapter),
                files.vocabulary,
                prompt,
                limit,
                job.sampling,
                end_ids,
                job.top_logprobs,
            )
            answers = [beam.tokens for beam in beams]
        else:
            history = (History(prompt, [], end_ids) for _ in range(job.sampling.n))
            answers = [_sample(network, files.vocabulary, job, each, random) for each in history]
        for choice, tokens in enumerate(answers, index * job.sampling.n):
            yield from _steps(choice, tokens, files, job.sampling, end_ids, limit)


def _steps(
    choice: int,
    tokens: Iterable[Token | None],
    files: ModelFiles,
    sampling: Sampling,
    end_ids: set[int],
    limit: int,
) -> Iterator[Step | None]:
    """The tokens with their text, up to the first reason to stop."""
    text, count = TextStream(sampling.stop), 0
    for token in tokens:
        if token is None:
            yield None
            continue
        count += 1
        ended, full = token.id in end_ids, count == limit
        silent = token.id in files.vocabulary.special_ids or (ended and token.id in files.end_ids)
        piece = b"" if silent else token.piece
        new_text = text.add(piece, last=ended or full, may_stop=count > sampling.min_tokens)
        finish_reason = "stop" if ended or text.stopped else "length" if full else None
        yield Step(choice, token, new_text, finish_reason)
        if finish_reason:
            return


def _sample(
    network: Network, vocabulary: Vocabulary, job: Job, history: History, random: np.random.Generator
) -> Iterator[Token | None]:
    """Tokens for as long as they are asked for."""
    reading = Reading(network, job.adapter)
    answer: list[int] = []
    while True:
        for logits in reading.feed(answer[-1:] or history.prompt, wanted=1):
            if not len(logits):
                yield None
        answer.append(_draw(logits, job, replace(history, answer=answer), random))
        yield from describe(answer[-1:], logits[0], job.top_logprobs, vocabulary)


def _draw(logits: torch.Tensor, job: Job, history: History, random: np.random.Generator) -> int:
    row = logits.cpu().numpy().astype(np.float64)
    everything = Candidates(np.arange(row.size)[None], row, np.ones_like(row))
    candidates = run_chain(everything, job.sampling, job.chain, history)
    if job.sampling.greedy:
        return int(candidates.logits.argmax())
    return int(random.choice(row.size, p=candidates.probabilities()[0]))
