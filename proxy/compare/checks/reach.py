"""Served tokens that not even the freest draw would reach, and where in the answer they lie."""

import math

import numpy as np

from backends.sampler import Floats
from proxy.compare.case import Case
from proxy.compare.expectation import Expectation, Scored
from proxy.compare.fits import untruncated
from proxy.compare.rebuilt import first_argument

# A token is out of reach where all that is as unlikely has less than this chance, even when drawn freely.
OUT_OF_REACH = 2e-4
# Each such token counts for how far out it is, up to a limit that one alone cannot pass.
MOST_NATS_OUT, CORRUPT_NATS, CORRUPT_SPAN = 4.0, 6.0, 8


def nats_out_of_reach(scored: Scored, case: Case) -> Floats:
    sampling = untruncated(case.sampling, max(case.sampling.temperature, 0.7))
    if not sampling.reorders and sampling.temperature <= 1:
        # No token's chance is below this, which spares most answers the rest.
        least = scored.scores.served - scored.behind * (1 / sampling.temperature - 1)
        if least.min() >= math.log(OUT_OF_REACH):
            return np.zeros(len(least))
    view = Expectation(scored, sampling, case.chain)
    as_unlikely = (view.masses * (view.logprobs <= view.logprobs[:, -1:])).sum(axis=1)
    chance = as_unlikely + np.exp(view.logprobs[:, -1])
    nats = np.where(view.used, np.log(OUT_OF_REACH / np.maximum(chance, 1e-12)), 0).clip(0, MOST_NATS_OUT)
    if not scored.served.exact and case.files and nats.any():
        # Other scripts re-encode too badly to tell. Junk that begins in plain text still shows.
        plain = np.cumprod([case.files.vocabulary.piece(token).isascii() for token in scored.served.tokens])
        nats[int(plain.sum()) + 4 :] = 0
        nats *= plain.sum() >= min(len(plain), 4)
    return nats


def is_corrupt(nats: Floats) -> bool:
    """Several such tokens close together."""
    return bool(np.convolve(nats, np.ones(CORRUPT_SPAN)).max() > CORRUPT_NATS)


def begins_in_arguments(nats: Floats, scored: Scored, case: Case) -> bool:
    """Whether the first such token is in the arguments of a call that a parser has passed on."""
    if not (nats.any() and case.files and len(case.answer.choices) == 1):
        return False
    first = first_argument(scored.served, case.answer.choices[0], case.files.vocabulary)
    return first is not None and not nats[:first].any()
