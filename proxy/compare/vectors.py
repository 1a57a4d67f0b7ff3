"""Holding embeddings against a reference's."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from backends.sampler import Floats
from proxy.evidence import PASSED, Check, Reading, Readings

# Half precision moves a norm by under 1%.
NORM_SLACK = 0.02
REPEATABLE_DISTANCE = 0.001


def read_vectors(served: Sequence[Floats], expected: Sequence[Floats]) -> Readings:
    """One of each for the same inputs."""
    for ours, theirs in zip(served, expected, strict=True):
        if len(ours) != len(theirs):
            return wrong_form(f"one has {len(ours)} dimensions where the reference's has {len(theirs)}")
        if not has_direction(ours):
            return wrong_form("one is all zeros, or not finite")
    readings = {Check.COSINE: Reading(fmean(map(distance, served, expected))), Check.VECTORS: PASSED}
    for norm, wanted in zip(map(np.linalg.norm, served), map(np.linalg.norm, expected), strict=True):
        # The API promises a length of 1, so many engines scale every model's vectors to that.
        if min(abs(norm / wanted - 1), abs(norm - 1)) > NORM_SLACK:
            detail = f"one has a norm of {norm:.3g} where the reference's has {wanted:.3g}"
            return readings | wrong_form(detail)
    return readings


def wrong_form(detail: str) -> Readings:
    return {Check.VECTORS: Reading(1, detail, confirmed=True)}


def has_direction(vector: Floats) -> bool:
    with np.errstate(over="ignore"):
        return bool(0 < np.linalg.norm(vector) < np.inf)


def distance(one: Floats, other: Floats) -> float:
    return max(float(1 - one @ other / np.linalg.norm(one) / np.linalg.norm(other)), 0.0)


def embedding_problem(first: Sequence[Floats], second: Sequence[Floats]) -> str | None:
    """From two embeddings of a sentence, its paraphrase and an unrelated one."""
    if max(map(distance, first, second)) > REPEATABLE_DISTANCE:
        return "it gives different vectors for the same input"
    if distance(first[0], first[1]) >= distance(first[0], first[2]):
        return "it finds a paraphrase no nearer than an unrelated sentence"
    return None
