"""The one sampler chain. The bundled engine draws from it, and comparisons judge served tokens by it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.sampling import Chain, Sampling

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

NO_TOKEN = -1
# Finite, so that differences and products stay numbers.
BANNED = -1e9


@dataclass(frozen=True)
class Candidates:
    """A row for each answer position and a column for each candidate.

    A column stands for `counts` equally likely tokens: one for a known token, many for a bin of the
    tail (whose id is NO_TOKEN), and none for a token that is only being looked up.
    """

    ids: Ints
    logits: Floats
    counts: Floats

    def logprobs(self) -> Floats:
        """Each column's logprob. A truncated token keeps the value that it would have had."""
        result: Floats = self.logits - np.where(self.counts > 0, self.logits, -np.inf).max(
            axis=1, keepdims=True
        )
        result -= np.log(np.vecdot(self.counts, exp(result)))[:, None]
        return result

    def probabilities(self) -> Floats:
        """The chance of drawing from each column."""
        return self.counts * exp(self.logprobs())


@dataclass(frozen=True)
class History:
    """The tokens so far. The last row of candidates follows all of them, and each row above it one fewer."""

    prompt: Sequence[int]
    answer: Sequence[int]
    end_ids: Collection[int]


def exp(logprobs: Floats) -> Floats:
    """At most 1, and never 0: what underflows takes numpy many times as long."""
    return np.exp(np.maximum(np.minimum(logprobs, 0), -300))


def is_among(ids: Ints, few: Collection[int]) -> NDArray[np.bool_]:
    """Like `np.isin`, which takes longer to set up than this does in all."""
    found = np.zeros(ids.shape, dtype=np.bool_)
    for token in few:
        found |= ids == token
    return found


def run_chain(candidates: Candidates, sampling: Sampling, chain: Chain, history: History) -> Candidates:
    """The candidates as the engine draws from them. Greedy decoding takes each row's largest logit."""
    logits = _reorder(candidates, sampling, chain, history)
    counts = candidates.counts
    for step in () if sampling.greedy else chain.order:
        if step == "temperature":
            logits = logits / sampling.temperature
        elif step == "min_p" and sampling.min_p > 0:
            best = np.where(counts > 0, logits, -np.inf).max(axis=1, keepdims=True)
            counts = counts * (logits >= best + np.log(sampling.min_p))
        elif step == "top_k" and sampling.top_k > 0:
            counts = _keep_best(logits, counts, np.ones_like(logits), sampling.top_k)
        elif step == "top_p" and sampling.top_p < 1:
            each = np.exp(np.clip(Candidates(candidates.ids, logits, counts).logprobs(), -200, 0))
            counts = _keep_best(logits, counts, each, max(sampling.top_p, 1e-12))
    return Candidates(candidates.ids, logits, counts)


def _reorder(candidates: Candidates, sampling: Sampling, chain: Chain, history: History) -> Floats:
    ids, logits = candidates.ids, candidates.logits
    if not sampling.reorders:
        return logits
    answered = np.arange(len(history.answer) + 1)[-len(ids) :, None]
    for token, bias in sampling.logit_bias.items():
        logits = logits + bias * (ids == token)
    if sampling.min_tokens:
        too_early = is_among(ids, history.end_ids) & (answered < sampling.min_tokens)
        logits = np.where(too_early, BANNED, logits)
    if not sampling.penalized:
        return logits

    tokens = np.array([*history.prompt, *history.answer], dtype=np.int64)
    end = len(history.prompt) + answered
    if chain.penalty_window is None:
        uses = _occurrences(ids, tokens, len(history.prompt), end)
        repeats = _occurrences(ids, tokens, 0, end) if chain.repeats_prompt else uses
    else:
        repeats = uses = _occurrences(ids, tokens, np.maximum(end - chain.penalty_window, 0), end)
    scale = np.where(repeats > 0, sampling.repetition_penalty, 1.0)
    logits = np.where(logits > 0, logits / scale, logits * scale)
    penalized: Floats = logits - sampling.frequency_penalty * uses - sampling.presence_penalty * (uses > 0)
    return penalized


def _occurrences(ids: Ints, tokens: Ints, start: Ints | int, end: Ints) -> Ints:
    """How often each id occurs in `tokens[start:end]`, with bounds that differ by row."""
    # Sorted by (token, position), the occurrences within a range are neighbours.
    stride = len(tokens) + 1
    keys = np.sort(tokens * stride + np.arange(len(tokens)))
    return np.searchsorted(keys, ids * stride + end) - np.searchsorted(keys, ids * stride + start)


def _keep_best(logits: Floats, counts: Floats, weight: Floats, quota: float) -> Floats:
    """Keep tokens, best first, until their weights reach the quota."""
    order = np.argsort(-logits, axis=1)
    ranked = np.take_along_axis(counts * weight, order, axis=1)
    ahead = np.empty_like(ranked)
    np.put_along_axis(ahead, order, ranked.cumsum(axis=1) - ranked, axis=1)
    kept: Floats = np.clip(np.ceil((quota - ahead) / weight), 0, counts)
    return kept
