"""Generating an answer, one token a step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from backends.answer import Token
from backends.bundled.network import Network, Reading
from backends.bundled.text import TextStream
from backends.model.files import ModelFiles
from backends.model.vocabulary import Vocabulary
from backends.sampler import Candidates, History, run_chain
from backends.sampling import Chain, Sampling
from backends.wire import LOWEST_LOGPROB


@dataclass(frozen=True)
class Job:
    """A request, checked and tokenized."""

    prompts: list[list[int]]
    sampling: Sampling
    chain: Chain
    top_logprobs: int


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
    for choice in range(len(job.prompts) * job.sampling.n):
        yield from _generate_choice(network, files, job, choice, random)


def _generate_choice(
    network: Network, files: ModelFiles, job: Job, choice: int, random: np.random.Generator
) -> Iterator[Step | None]:
    sampling, vocabulary = job.sampling, files.vocabulary
    prompt = job.prompts[choice // sampling.n]
    limit = sampling.max_tokens or network.context - len(prompt)
    end_ids = {*sampling.stop_token_ids, *(() if sampling.ignore_eos else files.end_ids)}
    reading, text = Reading(network), TextStream(sampling.stop)
    answer: list[int] = []
    finish_reason = None
    while finish_reason is None:
        for logits in reading.feed(answer[-1:] or prompt, wanted=1):
            if not len(logits):
                yield None
        drawn = _draw(logits, job, History(prompt, answer, end_ids), random)
        answer.append(drawn)
        ended, full = drawn in end_ids, len(answer) == limit
        silent = drawn in vocabulary.special_ids or (ended and drawn in files.end_ids)
        piece = b"" if silent else vocabulary.piece(drawn)
        new_text = text.add(piece, last=ended or full, may_stop=len(answer) > sampling.min_tokens)
        finish_reason = "stop" if ended or text.stopped else "length" if full else None
        yield Step(choice, _describe(drawn, logits[0], job.top_logprobs, vocabulary), new_text, finish_reason)


def _draw(logits: torch.Tensor, job: Job, history: History, random: np.random.Generator) -> int:
    row = logits.cpu().numpy().astype(np.float64)
    everything = Candidates(np.arange(row.size)[None], row, np.ones_like(row))
    candidates = run_chain(everything, job.sampling, job.chain, history)
    if job.sampling.greedy:
        return int(candidates.logits.argmax())
    return int(random.choice(row.size, p=candidates.probabilities()[0]))


def _describe(drawn: int, logits: torch.Tensor, alternatives: int, vocabulary: Vocabulary) -> Token:
    """The token with the model's own logprobs, before any sampler, as vLLM and llama.cpp report them."""
    logprobs = logits.log_softmax(dim=0).clamp(min=LOWEST_LOGPROB)
    top = logprobs.topk(alternatives)
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    others = tuple(Token(vocabulary.piece(token), logprob, token) for token, logprob in pairs)
    return Token(vocabulary.piece(drawn), logprobs[drawn].item(), drawn, others)
