"""Served tokens do not fit the reference. Is it the model, or the sampler?

Every hypothesis was tried on every exchange. The best sampler and the best model fault are compared by
likelihood, each on the share of the exchanges that suits it best, and a cause is named only on a clear lead.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from backends.sampler import Floats
from proxy.evidence import Cause, Check
from proxy.hypotheses import BLURS, HYPOTHESES, JUNK, NOISES, ROPE, SAMPLERS, STRENGTHS, Hypothesis
from proxy.verdict.baseline import Tolerances
from proxy.verdict.exact import describe_parameters, differing_parameters
from proxy.verdict.explanation import Explanation, Record

LEAD_NATS = 6.0
# The latest exchanges come first, in case one fault has followed another.
WINDOWS = (60, 250, 1500)
_SHARES = np.array([1, 0.7, 0.4, 0.2, 0.05])
_SEVERE = {Check.GAP: 0.1, Check.LOGPROBS: 0.1, Check.SAMPLER: 0.5}
_AMOUNTS = {
    Check.GAP: "a mean logprob gap of {:.3f} where {:.3g} is tolerated",
    Check.LOGPROBS: "a logprob divergence of {:.3f} nats where {:.3g} is tolerated",
    Check.SAMPLER: "an excess surprisal of {:+.2f} a token where {:.2g} is tolerated",
}


@dataclass(frozen=True)
class _Fit:
    """Of each hypothesis, to some records."""

    records: Sequence[Record]
    ratios: Floats
    """A row for each record."""
    nats: Floats
    shares: Floats

    def best(self, among: slice) -> int:
        return int(self.nats[among].argmax()) + (among.start or 0)

    def affected(self, index: int) -> Floats:
        """The chance that each record was drawn under this hypothesis."""
        odds = self.shares[index] * np.exp(self.ratios[:, index])
        chances: Floats = np.where(self.ratios[:, index] == 0, 0, odds / (1 - self.shares[index] + odds))
        return chances


def explain_draws(
    records: Sequence[Record], ringing: Collection[Check], tolerances: Tolerances
) -> Explanation:
    means = {check: fmean(values) for check in _AMOUNTS if (values := _values(records, check))}
    beyond = {check: mean for check, mean in means.items() if abs(mean) > tolerances.limits[check]} or means
    amount = ", ".join(
        _AMOUNTS[check].format(mean, tolerances.limits[check]) for check, mean in beyond.items()
    )
    severe = any(abs(mean) >= _SEVERE[check] for check, mean in means.items())
    drawn = [record for record in records if record.was_tried]
    if found := _describe_adapter(drawn, tolerances):
        claim, confirmed = found
        return Explanation(
            "adapter", f"{claim} ({amount})", _beyond(records, _AMOUNTS, tolerances), severe, confirmed
        )
    for window in WINDOWS:
        fit = _fit(drawn[-window:])
        lead = _lead_of_sampler(fit, records, ringing, tolerances)
        if abs(lead) >= LEAD_NATS or window >= len(drawn):
            break

    if lead >= LEAD_NATS:
        claim, advice, confirmed = _describe_sampler(fit, tolerances)
        affected = _affected(fit, [fit.best(SAMPLERS)], records, tolerances)
        return Explanation("sampling", f"{claim} ({amount})", affected, severe, confirmed, advice=advice)
    affected = _affected(fit, [fit.best(BLURS), fit.best(NOISES), JUNK], records, tolerances)
    if fit.nats[ROPE] >= LEAD_NATS and _vanishes(fit, ROPE, tolerances) and _leads_where_tried(fit, ROPE):
        claim = f"has lost its RoPE settings: its answers fit the reference at base 10,000 ({amount})"
        advice = "Make sure that `rope_theta` and the RoPE scaling in the model's config reach the engine."
        return Explanation("model", claim, float(fit.shares[ROPE]) * len(records), True, True, advice=advice)
    seen = [r for r in records if not {Check.PROMPT_LENGTH, Check.TEMPLATE}.isdisjoint(r.readings)]
    unseen: tuple[Cause, ...] = () if len(seen) >= len(records) / 10 else ("template", "truncation")
    if lead <= -LEAD_NATS and not unseen:
        claim = f"computes other probabilities than the reference, for the same prompt ({amount})"
        return Explanation("model", claim, affected, severe, confirmed=Check.LOGPROBS in ringing)
    rivals: tuple[Cause, ...] = (*unseen, "model", *(("sampling",) if lead > -LEAD_NATS else ()))
    claim = f"serves tokens that do not fit the reference ({amount})"
    return Explanation("unexplained", claim, affected, severe, rivals=rivals)


def _fit(records: Sequence[Record]) -> _Fit:
    rows = [record.evidence.draws.fits for record in records if record.evidence.draws]
    ratios = np.clip(np.array(rows).reshape(len(rows), len(HYPOTHESES)), -500, 500)
    shares = _SHARES[:, None, None]
    with np.errstate(divide="ignore"):
        by_share = np.logaddexp(np.log1p(-shares), np.log(shares) + ratios).sum(axis=1)
    return _Fit(records, ratios, by_share.max(axis=0), _SHARES[by_share.argmax(axis=0)])


def _lead_of_sampler(
    fit: _Fit, records: Sequence[Record], ringing: Collection[Check], tolerances: Tolerances
) -> float:
    # Logprobs come from before the sampler, so they settle it.
    if Check.LOGPROBS in ringing:
        return -math.inf
    reported = [record for record in records if Check.LOGPROBS in record.readings]
    if reported and len(reported) >= min(5, len(records)):
        divergence = fmean(_values(reported, Check.LOGPROBS)) / tolerances.limits[Check.LOGPROBS]
        if divergence > 3:
            return -math.inf
        if divergence <= 1 and len(reported) >= 0.8 * len(records):
            return math.inf

    blur, noise = (max(fit.nats[fit.best(family)], 0) for family in (BLURS, NOISES))
    # A model that is off is off in greedy answers too, and no temperature touches those.
    gaps = _values(fit.records, Check.GAP)
    if gaps and fmean(gaps) <= tolerances.limits[Check.GAP] / 2:
        noise += len(gaps) * math.log(max(1 - fit.shares[fit.best(NOISES)], 0.3))
    best = fit.best(SAMPLERS)
    # On greedy text, noise looks much like a temperature, and is by far the commoner fault.
    handicap = LEAD_NATS * (HYPOTHESES[best].kind == "temperature" and Check.GAP in ringing)
    return float(fit.nats[best] - handicap - max(blur + noise, fit.nats[JUNK], fit.nats[ROPE], 0))


def _describe_adapter(drawn: Sequence[Record], tolerances: Tolerances) -> tuple[str, bool] | None:
    """Where another strength of the adapter explains the answers better than all else does."""
    rescored = [each for each in drawn if each.evidence.draws and any(each.evidence.draws.fits[STRENGTHS])]
    fit = _fit(rescored[-WINDOWS[0] :])
    best = fit.best(STRENGTHS)
    if fit.nats[best] < max(*fit.nats[: STRENGTHS.start], 0) + LEAD_NATS:
        return None
    confirmed, strength = _vanishes(fit, best, tolerances), HYPOTHESES[best].value
    if strength:
        return f"applies the adapter at the wrong strength, about {strength:g} times its own", confirmed
    faintly = "" if confirmed else ", or only faintly"
    return f"does not apply the adapter{faintly}: its answers fit the base model", confirmed


def _describe_sampler(fit: _Fit, tolerances: Tolerances) -> tuple[str, str, bool]:
    best, reported = fit.best(SAMPLERS), HYPOTHESES.index(Hypothesis("reported"))
    rows = differing_parameters(each.evidence for each in fit.records)
    if rows and fit.nats[reported] >= max(fit.nats[best] - LEAD_NATS, LEAD_NATS):
        facts, advice = describe_parameters(rows)
        return (
            f"draws with other parameters than intended: {facts}",
            advice,
            _vanishes(fit, reported, tolerances),
        )
    if fit.nats[best] < LEAD_NATS:
        return "reports the right probabilities, but draws from them otherwise than intended", "", False
    claim = f"draws with other parameters than intended: {_estimate(fit, best)}"
    return claim, "", _vanishes(fit, best, tolerances)


def _estimate(fit: _Fit, best: int) -> str:
    hypothesis = HYPOTHESES[best]
    if hypothesis.parameter is None:
        return hypothesis.meaning
    example = fit.records[int(fit.ratios[:, best].argmax())].evidence.parameters
    meant = next(row.intended for row in example if row.name == hypothesis.parameter)
    value = hypothesis.value
    if hypothesis.kind == "heat":
        value = meant * _peak(fit, best)
    return f"{hypothesis.parameter} is about {round(value, 2):g}, not {meant:g}"


def _peak(fit: _Fit, best: int) -> float:
    """The top of the parabola through the best factor and its neighbours."""
    near = [index for index in (best - 1, best, best + 1) if index >= 0 and HYPOTHESES[index].kind == "heat"]
    if len(near) < 3:
        return HYPOTHESES[best].value
    a, b, _ = np.polyfit([1 / HYPOTHESES[index].value for index in near], fit.nats[near], 2)
    return float(-2 * a / b) if a < 0 else HYPOTHESES[best].value


def _vanishes(fit: _Fit, index: int, tolerances: Tolerances) -> bool:
    """The experiment: with the reference's sampler set so, is the divergence gone?"""
    chances = fit.affected(index)
    for check, greedy in ((Check.GAP, True), (Check.SAMPLER, False)):
        pairs = [
            (record.readings[check].value, draws.residuals[index])
            for record, chance in zip(fit.records, chances, strict=True)
            if chance > 0.5
            and check in record.readings
            and (draws := record.evidence.draws)
            and draws.greedy == greedy
        ]
        before, after = np.abs(np.mean(pairs, axis=0)) if pairs else (0, 0)
        if after > max(tolerances.limits[check], before / 4):
            return False
    return bool(chances.max() > 0.5)


def _leads_where_tried(fit: _Fit, index: int) -> bool:
    sums = fit.ratios[fit.ratios[:, index] != 0].sum(axis=0)
    return bool(sums[index] >= np.delete(sums, index).max() + LEAD_NATS)


def _affected(fit: _Fit, indices: Sequence[int], records: Sequence[Record], tolerances: Tolerances) -> float:
    if fit.records and (telling := [index for index in indices if fit.nats[index] >= LEAD_NATS]):
        return float(np.max([fit.affected(index) for index in telling], axis=0).mean()) * len(records)
    return _beyond(records, (Check.GAP, Check.LOGPROBS), tolerances)


def _beyond(records: Sequence[Record], checks: Collection[Check], tolerances: Tolerances) -> int:
    return sum(
        any(record.readings[c].value > tolerances.limits[c] for c in checks if c in record.readings)
        for record in records
    )


def _values(records: Sequence[Record], check: Check) -> list[float]:
    return [record.readings[check].value for record in records if check in record.readings]
