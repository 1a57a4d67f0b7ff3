"""E-values: bets against "the primary is within tolerance", as logarithms, a few for each exchange."""

import numpy as np

from backends.sampler import Floats
from proxy.evidence import Draws
from proxy.hypotheses import HYPOTHESES, NOISES, ROPE, SAMPLERS

_EXCESS_RATES = np.array([0.04, 0.15, 0.5, 0.97])
_STAKES = np.array([0.05, 0.2, 0.5, 0.9])
# A fault may touch every exchange, or some.
_SHARES = np.array([[1.0], [0.25]])
# What one exchange can prove, as a multiple of the tolerance and as a likelihood ratio.
MOST_TOLERANCES = 20
MOST_NATS = 5.0
# Rounding makes the reference's distribution not quite the true one. Every token pays this for that.
ROUNDING_NATS = 0.002
ROUGH_CONTEXT_NATS = 0.03

_HEAT = np.array([abs(1 - 1 / each.value) if each.kind in ("heat", "noise") else 0 for each in HYPOTHESES])
_FLATTENING = np.array([each.flattening for each in HYPOTHESES])


def on_rate(hit: float, tolerance: float) -> Floats:
    """That faults are more frequent than the tolerance."""
    rates = tolerance + (1 - tolerance) * _EXCESS_RATES
    bets: Floats = np.log(rates / tolerance if hit else 1 - _EXCESS_RATES)
    return bets


def on_mean(amount: float, tolerance: float) -> Floats:
    """That the mean of a non-negative amount is above the tolerance."""
    bets: Floats = np.log1p(_STAKES * (min(amount / tolerance, MOST_TOLERANCES) - 1))
    return bets


def on_ratio(log_ratios: Floats | float) -> Floats:
    """That one of some alternatives holds, given their log likelihood ratios."""
    bets: Floats = np.log1p(_SHARES * np.expm1(np.clip(log_ratios, -MOST_NATS, MOST_NATS))).ravel()
    return bets


def on_sampler(draws: Draws, tolerance: float, *, noisy: bool) -> Floats:
    """That another sampler drew the tokens. `tolerance` is in excess surprisal, which heat is linear in.

    Where a `noisy` model was accepted, a sampler must explain more than any such noise does.
    """
    fits = np.array(draws.fits)
    accepted = max(fits[NOISES].max(), 0) if noisy else 0
    toll = ROUGH_CONTEXT_NATS if draws.rough else ROUNDING_NATS
    return on_ratio(fits[SAMPLERS] - accepted - draws.tokens * (toll + _HEAT[SAMPLERS] * tolerance))


def on_noise(draws: Draws, tolerance: float, excess_tolerance: float) -> Floats:
    """That the logits are noisy. Flattening is linear in the shortfall of probability, the tolerance."""
    slack = _FLATTENING * tolerance / draws.temperature + _HEAT * excess_tolerance
    ratios = np.array(draws.fits) - draws.tokens * slack
    return on_ratio(np.append(ratios[NOISES], ratios[ROPE]))
