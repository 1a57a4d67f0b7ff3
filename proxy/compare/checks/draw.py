"""Were the served tokens drawn as intended, from the reference's distribution?

Where an answer ends is judged apart from what it says, so that a missed end token is never taken for
other weights, nor the other way round.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from backends.sampler import Floats, exp, is_among
from backends.sampling import Sampling
from proxy.compare.case import Case
from proxy.compare.checks.reach import begins_in_arguments, is_corrupt, nats_out_of_reach
from proxy.compare.expectation import Expectation, Mask, Scored
from proxy.compare.fits import Rescored, Trial, is_sharp, sharpened, untruncated
from proxy.evidence import Check, Draws, Reading, Readings

# The hypotheses are tried on this many positions at most: one answer can only prove so much.
MOST_TRIED, MOST_CHOICES = 256, 4
# An end token is ignored, or drawn out of turn, where its chance is beyond these.
SURE_END, UNLIKELY_END = 0.5, 1e-5
# A grammar forces odd splits on the text around the free parts, and llama.cpp strips a code fence from it.
# Without ids, that context cannot be rebuilt. The difference reorders tokens that are this close, and
# often one more, where the first value begins.
ROUGH_TIE_NATS = 0.75
ENDED = Reading(-10.0)


def check_draws(
    choices: Sequence[Scored], case: Case, rescored: Rescored | None = None, *, trying: bool = True
) -> tuple[Readings, Draws | None]:
    """`rescored` is of the only choice.

    `trying` every hypothesis takes many times as long as all the rest.
    """
    readings: Readings = {}
    bodies = []
    for scored in choices:
        is_end = _is_end(scored)
        judged = np.ones(len(is_end), dtype=np.bool_)
        if not case.request.constrained and not case.sampling.ignore_eos:
            ending, ends = _check_ending(scored, is_end, case)
            readings = ending | readings
            # Past an end token that left no text, the context is no longer known.
            judged = np.cumsum(ends > SURE_END) <= (len(ends) if scored.served.exact else 0)
        if (body := scored.restricted(~is_end, judged)).allowed[:, -1].any():
            bodies.append(body)
    if not bodies:
        return readings, None
    rescored = {
        hypothesis: _excerpt(scored.restricted(~_is_end(scored), bodies[0].allowed[:, -1]))
        for hypothesis, scored in (rescored or {}).items()
    }
    more, draws = _check_bodies(bodies, case)
    if draws and trying:
        trials = [Trial(_excerpt(body), case, rescored) for body in bodies[:MOST_CHOICES]]
        tried = [trial.run() for trial in trials if trial.intended.visible.any()]
        fits, residuals = np.array(tried).transpose(1, 0, 2)
        draws = replace(draws, fits=fits.sum(axis=0).tolist(), residuals=residuals.mean(axis=0).tolist())
    return readings | more, draws


def _is_end(scored: Scored) -> Mask:
    return is_among(scored.candidates.ids, scored.history.end_ids)


def _check_ending(scored: Scored, is_end: Mask, case: Case) -> tuple[Readings, Floats]:
    """Also gives the chance of an end at each position, wherever that may be above SURE_END."""
    # Lenient with greedy decoding, so that noise in the model is no missed end.
    sampling = untruncated(case.sampling, 0.3 if is_sharp(case.sampling) else case.sampling.temperature)
    ended, ends = bool(is_end[-1, -1]), np.zeros(len(is_end))
    first = min(_first_possible_end(scored, is_end, sampling), len(ends) - ended)
    if first == len(ends):
        return {}, ends
    masses = Expectation(scored.rows(first, len(ends)).unrestricted(), sampling, case.chain).masses
    ends[first:] = np.vecdot(masses, is_end[first:])
    readings: Readings = {}
    if ended and case.files:
        # Engines also end at special tokens that the model's files do not list as end tokens.
        special = is_end[-1] | [
            each in case.files.vocabulary.special_ids for each in scored.candidates.ids[-1].tolist()
        ]
        readings[Check.EARLY_END] = Reading(bool(masses[-1] @ special < UNLIKELY_END))

    # The likelihood ratio of an engine that never ends where it should. Truncation may remove any other end.
    likely = np.where(ends > SURE_END, np.minimum(ends, 0.999), 0)
    passed_over = float(-np.log1p(-likely[: len(ends) - ended]).sum())
    if (ended and likely[-1]) or (scored.served.trimmed and passed_over):
        readings[Check.MISSED_END] = ENDED
    elif passed_over:
        readings[Check.MISSED_END] = Reading(passed_over)
    return readings, ends


def _first_possible_end(scored: Scored, is_end: Mask, sampling: Sampling) -> int:
    """Before it, the end tokens together are no likelier than the best token."""
    if sampling.reorders:
        return 0
    logits = scored.candidates.logits
    reach = sampling.temperature * math.log(len(scored.history.end_ids) or 1)
    near = is_end & (logits >= (logits[:, -1] + scored.behind - reach - 1e-6)[:, None])
    return int(near.argmax()) // near.shape[1] if near.any() else len(near)


def _check_bodies(bodies: Sequence[Scored], case: Case) -> tuple[Readings, Draws | None]:
    sharp, sampling = is_sharp(case.sampling), sharpened(case.sampling)
    rough = case.request.constrained and not bodies[0].served.exact
    far = [] if rough else [nats_out_of_reach(body, case) for body in bodies]
    readings = {Check.CORRUPTION: Reading(any(map(is_corrupt, far)))} if far else {}
    if sharp:
        views = [Expectation(body, sampling, case.chain) for body in bodies]
        gaps = np.concatenate([view.gaps[view.used] for view in views])
        if rough:
            gaps = np.maximum(gaps - ROUGH_TIE_NATS, 0)
            gaps[gaps.argmax()] = 0
        readings[Check.GAP] = Reading(float(gaps.mean()))
    views = [Expectation(_excerpt(body), sampling, case.chain) for body in bodies[:MOST_CHOICES]]
    if not (tokens := sum(int(view.visible.sum()) for view in views)):
        return readings, None

    temperature = min(sampling.temperature, 1.0)
    excess = variance = shortfall = 0.0
    for view in () if sharp else views:
        spread = np.vecdot(view.masses, view.surprisals**2) - view.entropy**2
        likelihood = exp(view.logprobs)
        excess += float(view.excess.sum())
        variance += float(spread[view.visible].sum())
        shortfall += float((np.vecdot(view.masses, likelihood) - likelihood[:, -1])[view.visible].sum())
    if not sharp:
        readings[Check.SAMPLER] = Reading(excess / tokens)
    if not sharp and not rough:
        readings[Check.NOISE] = Reading(shortfall / tokens * temperature)
    altered_call = bool(far) and begins_in_arguments(far[0], bodies[0], case)
    return readings, Draws(sharp, tokens, temperature, [], [], excess, variance, rough, altered_call)


def _excerpt(scored: Scored) -> Scored:
    spare = int(np.flatnonzero(scored.allowed[:, -1])[-1]) + 1 - MOST_TRIED
    # From anywhere in a long answer, since some faults grow with the position.
    start = sum(scored.served.tokens[:16]) % spare if spare > 0 else 0
    return scored.rows(start, min(start + MOST_TRIED, len(scored.allowed)))
