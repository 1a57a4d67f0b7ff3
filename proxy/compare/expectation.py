"""What a healthy engine would have drawn from at each position, and how the served tokens sit in that."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backends.model.vocabulary import Vocabulary
from backends.sampler import NO_TOKEN, Candidates, Floats, History, Ints, exp, is_among, run_chain
from backends.sampling import Chain, Sampling
from backends.scores import Scores
from proxy.compare.served import Served

Mask = NDArray[np.bool_]

# No single token counts for more, so that one wrongly re-encoded token cannot decide an answer.
MAX_NATS = 15.0
# A repetition penalty scales logits. Where a reference gives none, its best is taken to be of this size.
USUAL_BEST_LOGIT = 20.0


@dataclass(frozen=True)
class Scored:
    """A served choice with the reference's scores, as candidates for the sampler chain."""

    served: Served
    scores: Scores
    candidates: Candidates
    """The known tokens, then the tail's bins, then the served token, which takes no mass."""
    history: History
    allowed: Mask
    """A draw is judged given that it fell on these. The last column says whether it is judged at all."""

    @property
    def tokens(self) -> Ints:
        return self.candidates.ids[:, -1]

    @property
    def known(self) -> slice:
        return slice(self.scores.ids.shape[1])

    @cached_property
    def column(self) -> Ints:
        """Where each served token is among the candidates: itself, or its bin of the tail."""
        ids, logits, counts = vars(self.candidates).values()
        listed = ids[:, self.known] == ids[:, -1:]
        nearest: Ints = listed.argmax(axis=1)
        if len(rows := np.flatnonzero(~listed.any(axis=1))):
            tail = slice(self.known.stop, -1)
            distance = np.where(
                counts[rows, tail] > 0, np.abs(logits[rows, tail] - logits[rows, -1:]), np.inf
            )
            nearest[rows] = tail.start + distance.argmin(axis=1)
        return nearest

    @cached_property
    def behind(self) -> Floats:
        """How far each served token's logit is behind the best, before any sampler."""
        logits = self.candidates.logits
        behind: Floats = logits[:, self.known].max(axis=1) - logits[:, -1]
        return behind

    def restricted(self, allowed: Mask | bool = True, rows: Mask | bool = True) -> "Scored":
        mask = self.allowed & allowed
        mask[:, -1] &= rows
        return replace(self, allowed=mask)

    def unrestricted(self) -> "Scored":
        return replace(self, allowed=np.ones_like(self.allowed))

    def spelled_without(self, pattern: re.Pattern[bytes], vocabulary: Vocabulary) -> Mask:
        """The candidates that have no match in them and are no special tokens."""
        ids, places = np.unique(self.candidates.ids, return_inverse=True)
        plain = np.array([token < 0 or not pattern.search(vocabulary.piece(token)) for token in ids.tolist()])
        plain &= ~np.isin(ids, list(vocabulary.special_ids))
        return plain[places].reshape(self.allowed.shape)

    def rows(self, start: int, end: int) -> "Scored":
        """Some of the positions. `served` and `scores` stay whole."""
        if end - start == len(self.allowed):
            return self
        candidates = Candidates(*(array[start:end] for array in vars(self.candidates).values()))
        history = replace(self.history, answer=self.history.answer[: end - 1])
        return replace(self, candidates=candidates, history=history, allowed=self.allowed[start:end])


class Expectation:
    """One sampler's view of a scored answer, with a value for each position."""

    def __init__(self, scored: Scored, sampling: Sampling, chain: Chain) -> None:
        self.greedy = sampling.greedy
        self.used: Mask = scored.allowed[:, -1]
        self._scored = scored
        self._scale = 1 if sampling.greedy else sampling.temperature
        self._drawn = run_chain(scored.candidates, sampling, chain, scored.history)

    @cached_property
    def visible(self) -> Mask:
        """The positions at which probabilities and surprisals mean anything."""
        scored = self._scored
        return (
            self.used & (scored.column < scored.known.stop)
            if scored.scores.tail_counts is None
            else self.used
        )

    @cached_property
    def candidates(self) -> Candidates:
        counts, drawn = self._counts, self._drawn
        possible = counts.any(axis=1, keepdims=True)
        return Candidates(
            drawn.ids, drawn.logits, counts if possible.all() else np.where(possible, counts, drawn.counts)
        )

    @cached_property
    def _counts(self) -> Floats:
        counts = self._drawn.counts * self._scored.allowed
        if self._scored.scores.tail_counts is None:
            # With only a guess at the tail, judge the draw given that it fell among the known tokens.
            counts[:, self._scored.known.stop :] = 0
        return counts

    @cached_property
    def logprobs(self) -> Floats:
        """Of every column. A truncated token keeps the value that it would have had."""
        return np.minimum(self.candidates.logprobs(), 0)

    @cached_property
    def masses(self) -> Floats:
        return self.candidates.counts * exp(self.logprobs)

    @cached_property
    def kept(self) -> Floats:
        """1 where the served token survived truncation, 0 where not, and between in a bin that it cut."""
        at = np.arange(len(self._counts)), self._scored.column
        kept: Floats = self._counts[at] / np.maximum(self._scored.candidates.counts[at], 1)
        return kept

    @cached_property
    def chances(self) -> Floats:
        """Of the served token."""
        return self.kept * np.exp(self.logprobs[:, -1])

    @cached_property
    def gaps(self) -> Floats:
        """The best token's logit less the served one's, after bias and penalties."""
        behind = (self._best - self._drawn.logits[:, -1]) * self._scale
        gaps: Floats = np.minimum(np.maximum(behind, 0), MAX_NATS) * self.used
        return gaps

    @cached_property
    def surprisals(self) -> Floats:
        return np.minimum(-self.logprobs, MAX_NATS)

    @cached_property
    def entropy(self) -> Floats:
        entropy: Floats = np.vecdot(self.masses, self.surprisals)
        return entropy

    @cached_property
    def excess(self) -> Floats:
        """The served token's surprisal less the expected, at the visible positions."""
        excess: Floats = self.surprisals[:, -1] - self.entropy
        return excess[self.visible]

    @property
    def costs(self) -> Floats:
        """How badly each served token fits, in nats."""
        return self.gaps if self.greedy else self.surprisals[:, -1] * self.used

    @cached_property
    def rivals(self) -> Floats:
        """What each of the known tokens would have cost."""
        known = self._scored.known
        return (
            self._best[:, None] - self._drawn.logits[:, known] if self.greedy else self.surprisals[:, known]
        )

    @cached_property
    def _best(self) -> Floats:
        known = self._scored.known
        logits, allowed = self._drawn.logits[:, known], self._scored.allowed[:, known]
        best: Floats = (logits if allowed.all() else np.where(allowed, logits, -np.inf)).max(axis=1)
        return best


def combine(served: Served, scores: Scores, end_ids: Collection[int]) -> Scored:
    tokens, logprobs = np.array(served.tokens), scores.served.copy()
    if served.assumed_end:
        ends = np.where(is_among(scores.ids[-1], end_ids), scores.logprobs[-1], -np.inf)
        if ends.max() > logprobs[-1]:
            tokens[-1], logprobs[-1] = scores.ids[-1, ends.argmax()], ends.max()
    tail_counts, tail_logprobs = _tail(scores)
    normalizers = scores.log_normalizers
    if normalizers is None:
        normalizers = USUAL_BEST_LOGIT - scores.logprobs.max(axis=1)
    known, shape = scores.ids.shape[1], (len(tokens), scores.ids.shape[1] + tail_counts.shape[1] + 1)
    ids, logits, counts = np.full(shape, NO_TOKEN), np.empty(shape), np.ones(shape)
    ids[:, :known], ids[:, -1] = scores.ids, tokens
    logits[:, :known], logits[:, known:-1], logits[:, -1] = scores.logprobs, tail_logprobs, logprobs
    counts[:, known:-1], counts[:, -1] = tail_counts, 0
    logits += normalizers[:, None]
    candidates = Candidates(ids, logits, counts)
    history = History(served.prompt, served.tokens[:-1], end_ids)
    return Scored(served, scores, candidates, history, np.ones(candidates.ids.shape, dtype=np.bool_))


def _tail(scores: Scores) -> tuple[Floats, Floats]:
    if scores.tail_counts is not None and scores.tail_logprobs is not None:
        return scores.tail_counts, scores.tail_logprobs
    # top_p needs the remaining mass somewhere: put it on tokens a little below the last known one.
    level = scores.logprobs.min(axis=1, keepdims=True) - 1
    return scores.remaining_mass[:, None] / np.exp(np.maximum(level, -50)), level
