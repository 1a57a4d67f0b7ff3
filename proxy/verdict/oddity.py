"""Whether one exchange is worth reading. It decides no verdict."""

from collections.abc import Collection

from proxy.evidence import GRADED, Check, Draws, Readings
from proxy.verdict.baseline import Tolerances
from proxy.verdict.rules import FORWARD, RULES
from proxy.verdict.single import NEAR_TIE_NATS, SURE_NATS

# Some other sampler explains an answer this much better.
TELLING_NATS = 3.0
# One healthy sampled answer is often beyond the tolerance of their mean.
_FOR_ONE_ANSWER = {Check.SAMPLER: 0.5, Check.NOISE: 0.1, Check.MISSED_END: 1}


def odd_readings(readings: Readings, tolerances: Tolerances) -> Readings:
    return {check: each for check, each in readings.items() if each.value > _limit(check, tolerances)}


def stands_out(
    readings: Readings, draws: Draws | None, tolerances: Tolerances, drifting: Collection[Check]
) -> Check | None:
    """The earliest check in which it does. For the checks that are `drifting`, a hint is enough."""
    odd = odd_readings(readings, tolerances)
    if draws and not draws.greedy and Check.SAMPLER in readings:
        odd.pop(Check.NOISE, None)
        odd.pop(Check.SAMPLER, None)
        hinted = not FORWARD.isdisjoint(drifting)
        lucky = draws.excess**2 < (4 if hinted else 16) * draws.excess_variance + 1
        if not lucky or max(draws.fits, default=0) > (TELLING_NATS if hinted else SURE_NATS):
            odd[Check.SAMPLER] = readings[Check.SAMPLER]
    elif draws and Check.GAP in odd and odd[Check.GAP].value * draws.tokens <= NEAR_TIE_NATS:
        del odd[Check.GAP]
    found = [check for check in RULES if check in odd]
    return next((check for check in found if check in drifting), found[0] if found else None)


def _limit(check: Check, tolerances: Tolerances) -> float:
    return _FOR_ONE_ANSWER.get(check, tolerances.limits[check]) if check in GRADED else 0
