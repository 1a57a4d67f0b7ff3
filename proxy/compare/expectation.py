"""What a healthy engine would have drawn from at each position, and how the served tokens sit in that."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.sampler import NO_TOKEN, Candidates, Floats, History, Ints, run_chain
from backends.sampling import Chain, Sampling
from backends.scores import Scores
from proxy.compare.served import Served

# No single token counts for more, so that one wrongly re-encoded token cannot decide an answer.
MAX_NATS = 15.0


@dataclass(frozen=True)
class Scored:
    """A served choice with the reference's scores, as candidates for the sampler chain."""

    served: Served
    scores: Scores
    candidates: Candidates
    """The known tokens, then the tail's bins, then the served token, which takes no mass."""
    history: History

    @property
    def tokens(self) -> Ints:
        return self.candidates.ids[:, -1]

    @property
    def known(self) -> slice:
        return slice(self.scores.ids.shape[1])


@dataclass(frozen=True)
class Expectation:
    """One value for each position."""

    gaps: Floats
    """The best token's logit less the served one's, after bias and penalties."""
    surprisals: Floats
    """Of the served token. Like the next, only meaningful where `visible`."""
    expected_surprisals: Floats
    visible: NDArray[np.bool_]
    greedy: bool
    rivals: Floats
    """What each of the known tokens would have cost."""

    @property
    def costs(self) -> Floats:
        return self.gaps if self.greedy else self.surprisals


def combine(served: Served, scores: Scores, end_ids: Collection[int]) -> Scored:
    tokens, logprobs = np.array(served.tokens), scores.served.copy()
    if served.assumed_end:
        ends = np.where(np.isin(scores.ids[-1], list(end_ids)), scores.logprobs[-1], -np.inf)
        if ends.max() > logprobs[-1]:
            tokens[-1], logprobs[-1] = scores.ids[-1, ends.argmax()], ends.max()
    tail_counts, tail_logprobs = _tail(scores)
    normalizers = 0 if scores.log_normalizers is None else scores.log_normalizers[:, None]
    candidates = Candidates(
        ids=np.column_stack([scores.ids, np.full(tail_counts.shape, NO_TOKEN), tokens]),
        logits=np.column_stack([scores.logprobs, tail_logprobs, logprobs]) + normalizers,
        counts=np.column_stack([np.ones_like(scores.logprobs), tail_counts, np.zeros_like(logprobs)]),
    )
    return Scored(served, scores, candidates, History(served.prompt, served.tokens[:-1], end_ids))


def expect(scored: Scored, sampling: Sampling, chain: Chain) -> Expectation:
    drawn = run_chain(scored.candidates, sampling, chain, scored.history)
    logprobs, chances = drawn.logprobs(), drawn.probabilities()
    visible = np.ones(len(logprobs), dtype=np.bool_)
    if scored.scores.tail_counts is None:
        # With only a guess at the tail, judge the draw given that it fell among the known tokens.
        visible = (scored.scores.ids == scored.tokens[:, None]).any(axis=1)
        chances[:, scored.known.stop :] = 0
        known_mass = np.maximum(chances.sum(axis=1, keepdims=True), 1e-300)
        logprobs, chances = logprobs - np.log(known_mass), chances / known_mass
    surprisals = np.minimum(-logprobs, MAX_NATS)
    shortfalls = drawn.logits[:, scored.known].max(axis=1, keepdims=True) - drawn.logits
    return Expectation(
        gaps=np.clip(shortfalls[:, -1] * (1 if sampling.greedy else sampling.temperature), 0, MAX_NATS),
        surprisals=surprisals[:, -1],
        expected_surprisals=(chances * surprisals).sum(axis=1),
        visible=visible,
        greedy=sampling.greedy,
        rivals=(shortfalls if sampling.greedy else surprisals)[:, scored.known],
    )


def _tail(scores: Scores) -> tuple[Floats, Floats]:
    if scores.tail_counts is not None and scores.tail_logprobs is not None:
        return scores.tail_counts, scores.tail_logprobs
    # top_p needs the remaining mass somewhere: put it on tokens a little below the last known one.
    level = scores.logprobs.min(axis=1, keepdims=True) - 1
    return scores.remaining_mass[:, None] / np.exp(np.maximum(level, -50)), level
