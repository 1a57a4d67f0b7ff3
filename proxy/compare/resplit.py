"""Other ways to split a text into tokens.

Models do not always write the tokens that encoding their text gives back. The reference then finds a
token absurd that was never served. So before an outlier is believed, another split of it is tried.
"""

import itertools
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backends.model.vocabulary import Vocabulary
from backends.sampler import Floats
from proxy.compare.expectation import Expectation, Scored
from proxy.compare.served import Served

# Beyond the rounding of half precision, and beyond what sampling draws more than now and then.
GREEDY_OUTLIER_NATS = 0.3
SAMPLED_OUTLIER_NATS = 7.0
LOOK_BACK = 2


@dataclass(frozen=True)
class Resplit:
    """Other tokens for the bytes of `tokens[start:end]`."""

    start: int
    end: int
    tokens: tuple[int, ...]
    offset: int
    """Where those bytes begin in the text, which no split changes."""

    @property
    def identity(self) -> tuple[int, int]:
        return self.offset, self.tokens[0]


def propose(
    scored: Scored, expectation: Expectation, vocabulary: Vocabulary, tried: Collection[tuple[int, int]]
) -> Iterator[Resplit]:
    """At each outlier, the split that begins with the reference's best token that fits the text."""
    served = scored.served
    if served.exact or served.reported:
        return
    body = served.tokens[:-1] if served.assumed_end else served.tokens
    costs, limit = expectation.costs, GREEDY_OUTLIER_NATS if expectation.greedy else SAMPLED_OUTLIER_NATS
    if costs.max() <= limit:
        return
    text = vocabulary.pieces(body)
    offsets = [0, *itertools.accumulate(map(len, map(vocabulary.piece, body)))]

    def fitting(position: int, offset: int) -> list[tuple[float, int]]:
        """The tokens that the reference finds likely at a position, and that the text has at an offset."""
        near = np.flatnonzero(expectation.rivals[position] < limit)
        rivals = zip(
            expectation.rivals[position, near].tolist(),
            scored.scores.ids[position, near].tolist(),
            strict=True,
        )
        likely = ((cost, token, vocabulary.piece(token)) for cost, token in rivals)
        return [(cost, token) for cost, token, piece in likely if piece and text.startswith(piece, offset)]

    free = 0
    for outlier in map(int, np.flatnonzero(costs[: len(body)] > limit)):
        gains = [
            (costs[start : outlier + 1].sum() - cost, start, token)
            for start in range(max(outlier - LOOK_BACK, free), outlier + 1)
            for cost, token in fitting(start, offsets[start])
            if token != body[start] and (offsets[start], token) not in tried
        ]
        if not gains or max(gains)[0] <= GREEDY_OUTLIER_NATS:
            continue
        _, start, *tokens = max(gains)
        cut = offsets[start] + len(vocabulary.piece(tokens[0]))
        # Go on with likely tokens until the two splits meet again.
        while offsets[free := bisect_left(offsets, cut)] != cut and (likely := fitting(free - 1, cut)):
            tokens.append(min(likely)[1])
            cut += len(vocabulary.piece(tokens[-1]))
        free = max(free, outlier + 1)
        rest = vocabulary.encode_continuation(text[cut : offsets[free]])
        yield Resplit(start, free, (*tokens, *rest), offsets[start])


def apply(served: Served, resplits: Sequence[Resplit]) -> Served:
    tokens = list(served.tokens)
    for resplit in reversed(resplits):
        tokens[resplit.start : resplit.end] = resplit.tokens
    return replace(served, tokens=tokens)


def improvements(resplits: Sequence[Resplit], before: Floats, after: Floats) -> Iterator[Resplit]:
    """Those that lowered the cost of their own tokens and the next, given the costs without and with all."""
    shift = 0
    for resplit in resplits:
        start, length = resplit.start + shift, len(resplit.tokens)
        if after[start : start + length + 1].sum() < before[resplit.start : resplit.end + 1].sum():
            yield resplit
        shift += length - (resplit.end - resplit.start)
