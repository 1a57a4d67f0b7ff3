"""What a reference says about given tokens."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from backends.errors import BadAnswer
from backends.sampler import Floats, Ints
from backends.sampling import Count

MAX_EXTRA_IDS = 512


class ScoreRequest(Struct, frozen=True):
    model: str
    prompt: list[Count]
    answer: list[Count]
    extra_ids: list[Count] = []
    """Tokens to report at every position, however unlikely."""
    default_rope: bool = False
    """Score as an engine would that lost the model's RoPE settings. Only the bundled engine can."""
    strength: Annotated[float, Meta(ge=0, le=16)] = 1.0
    """A multiple of the scale of the adapter that `model` names. Only the bundled engine has it."""
    served_only: bool = False
    """No other token's logprob is needed."""


@dataclass(frozen=True)
class Scores:
    """The model's own logprobs, before any sampler, with a row for each answer token."""

    served: Floats
    ranks: Ints
    """1 for the model's first choice."""
    ids: Ints
    """The best tokens and the extra ones, each once, in no order."""
    logprobs: Floats
    tail_counts: Floats | None = None
    """A histogram of all other tokens: how many fall in each bin..."""
    tail_logprobs: Floats | None = None
    """...and the log of their mean probability."""
    log_normalizers: Floats | None = None
    """Added to a logprob, gives the logit, which a repetition penalty needs."""

    @classmethod
    def from_rows(cls, served: Sequence[float], best: Sequence[Mapping[int, float]], width: int) -> "Scores":
        """From each position's best tokens. A token that is not among them is ranked just behind."""
        width = min([width, *map(len, best)])
        rows = [
            row if len(row) == width else dict(heapq.nlargest(width, row.items(), key=itemgetter(1)))
            for row in best
        ]
        shape, size = (len(rows), width), len(rows) * width
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, size).reshape(shape)
        values = itertools.chain.from_iterable(row.values() for row in rows)
        logprobs, own = np.fromiter(values, np.float64, size).reshape(shape), np.array(served, np.float64)
        if len(own) != len(rows):
            raise BadAnswer("scores are missing")
        return cls(own, (logprobs > own[:, None]).sum(axis=1) + 1, ids, logprobs)

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        names = [name for name, rows in vars(parts[0]).items() if rows is not None]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    @property
    def remaining_mass(self) -> Floats:
        mass: Floats = np.maximum(1 - np.exp(self.logprobs).sum(axis=1), 0)
        return mass

    def first(self, count: int) -> "Scores":
        return replace(self, **{name: rows[:count] for name, rows in vars(self).items() if rows is not None})

    def checked(self, request: ScoreRequest) -> "Scores":
        """Refuse numbers that cannot be logprobs of the request's tokens."""
        arrays = [array for array in vars(self).values() if array is not None]
        if any(len(array) != len(request.answer) or not np.isfinite(array).all() for array in arrays):
            raise BadAnswer("scores are missing or not finite")
        if self.ids.shape != self.logprobs.shape or not self.ids.size:
            raise BadAnswer("scores have no candidates")
        # Half precision rounds a certain token's probability to a little over one.
        if (
            max(self.served.max(), self.logprobs.max()) > 0.05
            or np.exp(self.logprobs).sum(axis=1).max() > 1.05
        ):
            raise BadAnswer("probabilities add up to more than one")
        return self
