"""A model that may not end its answer draws special tokens, which leave no text to find them by."""

from collections.abc import Collection

import numpy as np

from backends.sampler import is_among
from backends.sampling import Sampling
from proxy.compare.expectation import Scored

# Under ignore_eos, an end token this close to the best one may have been drawn.
PLAUSIBLE_END_NATS = 5.0


def length_before_silent_token(scored: Scored, sampling: Sampling, end_ids: Collection[int]) -> int:
    """How many of the served tokens have a context that is surely the primary's."""
    scores, length = scored.scores, len(scored.tokens)
    if scored.served.exact or not (sampling.ignore_eos or sampling.min_tokens):
        return length
    ends = np.where(is_among(scores.ids, end_ids), scores.logprobs, -np.inf).max(axis=1)
    behind = scores.logprobs.max(axis=1) - ends
    if sampling.ignore_eos:
        doubtful = behind < PLAUSIBLE_END_NATS
    else:  # With the best token banned, the next is often the mark of a new turn.
        went_on = length - scored.served.assumed_end
        doubtful = behind[: min(sampling.min_tokens, went_on)] == 0
    return int(doubtful.argmax()) if doubtful.any() else length
