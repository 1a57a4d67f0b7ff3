"""Other ways to split a text into tokens.

Models do not always write the tokens that encoding their text gives back. The reference then finds a
token absurd that was never served. So before an outlier is believed, another split of it is tried.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from backends.model.vocabulary import Vocabulary
from proxy.compare.expectation import Expectation, Scored
from proxy.compare.served import Served

# Beyond the rounding of half precision, and beyond what sampling draws more than now and then.
GREEDY_OUTLIER_NATS = 0.5
SAMPLED_OUTLIER_NATS = 8.0
LOOK_BACK = 2


@dataclass(frozen=True)
class Resplit:
    served: Served
    outlier: int


def propose_resplit(
    scored: Scored, expectation: Expectation, vocabulary: Vocabulary, *, greedy: bool, after: int
) -> Resplit | None:
    """A new split at the first outlier past `after` where the reference likes one better."""
    served = scored.served
    if served.exact or served.reported:
        return None
    body = served.tokens[:-1] if served.assumed_end else served.tokens
    text = vocabulary.pieces(body)
    offsets = [0, *itertools.accumulate(len(vocabulary.piece(token)) for token in body)]
    outlying = expectation.gaps > GREEDY_OUTLIER_NATS
    if not greedy:
        outlying = (expectation.surprisals > SAMPLED_OUTLIER_NATS) | (expectation.gaps > SAMPLED_OUTLIER_NATS)
    for outlier in map(int, np.flatnonzero(outlying[: len(body)])):
        if outlier <= after:
            continue
        fits = [
            (logprob - scored.scores.served[start : outlier + 1].sum(), start, token)
            for start in range(max(outlier - LOOK_BACK, 0), outlier + 1)
            for token, logprob in zip(
                scored.scores.ids[start].tolist(), scored.scores.logprobs[start], strict=True
            )
            if token != body[start]
            and (piece := vocabulary.piece(token))
            and text.startswith(piece, offsets[start])
            # It must itself be a token that could well have been drawn.
            and scored.scores.logprobs[start].max() - logprob < (1 if greedy else SAMPLED_OUTLIER_NATS - 2)
        ]
        if fits and (best := max(fits))[0] > GREEDY_OUTLIER_NATS:
            _, start, token = best
            cut = offsets[start] + len(vocabulary.piece(token))
            end = min(max(int(np.searchsorted(offsets, cut)), outlier) + LOOK_BACK + 1, len(body))
            middle = [token, *vocabulary.encode_continuation(text[cut : offsets[end]])]
            return Resplit(replace(served, tokens=body[:start] + middle + served.tokens[end:]), outlier)
    return None
