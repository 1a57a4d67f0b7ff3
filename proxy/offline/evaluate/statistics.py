"""Accuracy with its uncertainty, and whether two backends really differ."""

import math
from collections.abc import Sequence

_Z = 1.959964


def interval(right: int, total: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    middle = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(middle - half, 0.0), min(middle + half, 1.0)


def paired_p_value(only_first: int, only_second: int) -> float:
    """McNemar's exact test, from the questions that just one of the two got right."""
    total, ways, tail = only_first + only_second, 1, 0
    for count in range(min(only_first, only_second) + 1):
        tail += ways
        ways = ways * (total - count) // (count + 1)
    return min(2 * tail / (1 << total), 1.0)


def choose(likelihoods: Sequence[float], endings: Sequence[str], *, normalized: bool) -> int:
    """Normalized by an ending's length in characters, which no tokenizer changes."""
    scores = [
        value / (len(text.strip()) if normalized else 1)
        for value, text in zip(likelihoods, endings, strict=True)
    ]
    return scores.index(max(scores))
