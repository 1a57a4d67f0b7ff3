"""What the evidence rules out, at 5% error however often one looks."""

import math
from collections.abc import Sequence

import numpy as np

from proxy.evidence import Draws

ERROR = 0.05
# Rare large values are for the alarms to find. To rule them out as well would take hundreds of exchanges.
CLIP_TOLERANCES = 3
_STAKES = np.array([[0.3], [0.95]])
_CANDIDATES = np.geomspace(0.01, 1, 25)
# The summed variance at which the bound on surprisal is tightest: about five answers' worth.
_TUNING = 300.0
# A shift of 0.25 nats, or in more varied text a temperature that is 15% off, must be ruled out.
MARGIN_NATS = 0.15
MARGIN_OF_VARIANCE = 0.15
# Answers of a few tokens would take hundreds for that. After this many, with no sign of a shift, a wide
# bound will do. The verdict states it.
MANY_ANSWERS, WIDE_NATS = 30, 1.0


def mean_below(amounts: Sequence[float], tolerance: float) -> float | None:
    """The least bound on the mean that holds, if one within the tolerance does."""
    clipped = np.minimum(np.array(amounts) / tolerance, CLIP_TOLERANCES)
    for bound in _CANDIDATES:
        wealth = np.log1p(_STAKES * (bound - clipped) / (CLIP_TOLERANCES - bound)).sum(axis=1)
        if np.logaddexp.reduce(wealth) - math.log(len(wealth)) >= -math.log(ERROR):
            return float(bound * tolerance)
    return None


def excess_within(draws: Sequence[Draws], tolerance: float) -> float | None:
    """A bound on the size of the excess surprisal (Robbins's normal mixture), if it is tight enough."""
    tokens, variance = sum(each.tokens for each in draws), sum(each.excess_variance for each in draws)
    spread = variance + _TUNING
    radius = math.sqrt(spread * math.log(spread / _TUNING / ERROR**2))
    excess = abs(sum(each.excess for each in draws))
    bound = (excess + radius) / tokens
    wanted = max(tolerance + MARGIN_NATS, MARGIN_OF_VARIANCE * variance / tokens)
    if len(draws) >= MANY_ANSWERS and excess <= tolerance * tokens + 2 * math.sqrt(variance):
        wanted = max(wanted, WIDE_NATS)
    return bound if bound <= wanted else None
