"""The figures of an answer that a reference has scored."""

from collections.abc import Iterator, Sequence

import numpy as np

from backends.answer import Token
from backends.model.vocabulary import Vocabulary
from backends.sampler import Floats
from backends.sampling import Chain, Sampling
from proxy.compare.expectation import Expectation, Scored
from proxy.compare.fits import untruncated
from proxy.compare.logprobs import agreement, divergence
from proxy.messages import Comparison


def compare_scored(
    choices: Sequence[Scored], sampling: Sampling, chain: Chain, vocabulary: Vocabulary
) -> Comparison:
    """Several choices are pooled, as one longer answer."""
    expectations = [Expectation(choice, sampling, chain) for choice in choices]
    gaps = np.concatenate([expectation.gaps[expectation.used] for expectation in expectations])
    reported = [choice for choice in choices if choice.served.reported]
    raw = [pair for choice in reported for pair in _reported_positions(choice, _raw(choice), vocabulary)]
    logprobs = agreement(raw)
    comparison = Comparison(
        mode="score",
        greedy=sampling.greedy,
        tokens=len(gaps),
        top1_checked=logprobs.top1_checked,
        top1_agreed=logprobs.top1_agreed,
        logprob_difference=logprobs.difference,
        kl=logprobs.kl,
    )
    if raw:
        # Most engines report the model's own logprobs, some those that they drew from, and some those from
        # just before truncation.
        samplers = [sampling]
        if sampling.truncated and not sampling.greedy:
            samplers.append(untruncated(sampling, sampling.temperature))

        def drawn(sampler: Sampling) -> Iterator[tuple[Token, Token]]:
            for choice in reported:
                view = Expectation(choice.unrestricted(), sampler, chain)
                yield from _reported_positions(choice, view.logprobs, vocabulary)

        comparison.logprob_divergence = min(map(divergence, (raw, *([*drawn(each)] for each in samplers))))
    if sampling.greedy:
        parted = np.flatnonzero(gaps)
        comparison.gap = float(gaps.mean())
        comparison.top1_checked, comparison.top1_agreed = len(gaps), len(gaps) - len(parted)
        comparison.exact_match = not len(parted)
        if len(parted):
            comparison.first_divergence, comparison.divergence_gap = int(parted[0]), float(gaps[parted[0]])
            ranks = np.concatenate([choice.scores.ranks[choice.allowed[:, -1]] for choice in choices])
            comparison.divergence_rank = int(ranks[parted[0]])
    else:
        excess = np.concatenate([expectation.excess for expectation in expectations])
        comparison.excess_surprisal = float(excess.mean()) if len(excess) else None
    return comparison


def _raw(choice: Scored) -> Floats:
    return np.column_stack([choice.scores.logprobs, choice.scores.served])


def _reported_positions(
    choice: Scored, logprobs: Floats, vocabulary: Vocabulary
) -> Iterator[tuple[Token, Token]]:
    """Both sides' entries. `logprobs` has the known tokens first, and the served one last."""
    rows = zip(choice.served.reported, choice.scores.ids, logprobs, choice.allowed[:, -1], strict=False)
    for reported, ids, row, used in rows:
        # Under speculative decoding, llama.cpp reports a logprob of exactly 0 that it never computed.
        if reported and used and (reported.logprob or reported.alternatives):
            ranked = sorted(zip(row.tolist(), ids.tolist(), strict=False), reverse=True)
            others = tuple(Token(vocabulary.piece(token), value, token) for value, token in ranked)
            yield reported, Token(reported.piece, float(row[-1]), reported.id, others)
