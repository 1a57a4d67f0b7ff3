"""The figures of an answer that a reference has scored."""

from collections.abc import Iterator, Sequence

import numpy as np

from backends.answer import Token
from backends.model.vocabulary import Vocabulary
from backends.sampling import Chain, Sampling
from proxy.compare.expectation import Scored, expect
from proxy.compare.logprobs import agreement
from proxy.messages import Comparison


def compare_scored(
    choices: Sequence[Scored], sampling: Sampling, chain: Chain, vocabulary: Vocabulary
) -> Comparison:
    """Several choices are pooled, as one longer answer."""
    expectations = [expect(choice, sampling, chain) for choice in choices]
    gaps = np.concatenate([expectation.gaps for expectation in expectations])
    logprobs = agreement([pair for choice in choices for pair in _reported_positions(choice, vocabulary)])
    comparison = Comparison(
        mode="score",
        greedy=sampling.greedy,
        tokens=len(gaps),
        top1_checked=logprobs.top1_checked,
        top1_agreed=logprobs.top1_agreed,
        logprob_difference=logprobs.difference,
        kl=logprobs.kl,
    )
    if sampling.greedy:
        parted = np.flatnonzero(gaps)
        comparison.gap = float(gaps.mean())
        comparison.top1_checked, comparison.top1_agreed = len(gaps), len(gaps) - len(parted)
        comparison.exact_match = not len(parted)
        if len(parted):
            comparison.first_divergence, comparison.divergence_gap = int(parted[0]), float(gaps[parted[0]])
    else:
        excess = np.concatenate([(e.surprisals - e.expected_surprisals)[e.visible] for e in expectations])
        comparison.excess_surprisal = float(excess.mean()) if len(excess) else None
    return comparison


def _reported_positions(choice: Scored, vocabulary: Vocabulary) -> Iterator[tuple[Token, Token]]:
    scores = choice.scores
    rows = zip(choice.served.reported, scores.served.tolist(), scores.ids, scores.logprobs, strict=False)
    for reported, logprob, ids, logprobs in rows:
        if reported:
            ranked = sorted(zip(logprobs.tolist(), ids.tolist(), strict=True), reverse=True)
            others = tuple(Token(vocabulary.piece(token), value, token) for value, token in ranked)
            yield reported, Token(reported.piece, logprob, reported.id, others)
