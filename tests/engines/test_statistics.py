"""The statistics, on real scores."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.detection.workloads import LOGPROBS
from proxy.evidence import Check
from proxy.verdict import watch
from proxy.verdict.baseline import Tolerances
from proxy.verdict.rules import FORWARD
from tests.support import traffic
from tests.support.direct import results_of

pytestmark = [pytest.mark.engines, pytest.mark.slow]

# The lowered bound, in exchanges. Much longer runs would draw the same 50 answers over and over, and the
# sampler that fits those by luck would be a real fault of that made-up traffic.
APART = 100


@pytest.fixture(scope="module")
def healthy(engines, vllm):
    bodies = traffic.requests(80, seed=1) + traffic.requests(20, seed=2, **LOGPROBS)
    return [result.evidence for result in results_of(vllm, engines.reference, bodies, 16)]


def seconds_between_alarms(evidence, check, per_second, tolerances):
    """Resample in bursts, some of them one exchange over and over, and restart after each alarm."""
    random, pool = np.random.default_rng(0), [each for each in evidence if check in each.readings]
    now, alarms, detectors = 0.0, 0, None
    for _ in range(400):
        length, repeated = random.geometric(0.1), random.random() < 0.3
        now += random.exponential(10 / per_second)
        for index in range(length):
            if index == 0 or not repeated:
                each = replace(
                    pool[random.integers(len(pool))], identity=int(random.integers(2**60)), source=None
                )
            if detectors is None:
                detectors = watch.Watch()
                detectors.alarms[check][watch.ALL] = fresh = watch.Alarm.on(
                    len(watch.bets_on(check, each.readings[check], each, tolerances))
                )
                fresh.last_at = now
            detectors.observe(replace(each, at=now), {check: each.readings[check]}, tolerances, pairs=1)
            if fresh.ringing:
                alarms, detectors = alarms + 1, None
    return now / alarms if alarms else math.inf


@pytest.mark.parametrize("per_second", [1, 50])
@pytest.mark.parametrize("check", sorted(FORWARD))
def test_at_a_lowered_threshold_healthy_runs_are_no_shorter_than_theory_gives(
    healthy, check, per_second, monkeypatch
):
    bound = APART / per_second
    monkeypatch.setattr(watch, "threshold", lambda share: math.log(bound))
    apart = seconds_between_alarms(healthy, check, per_second, Tolerances())
    print(f"{check} at {per_second} a second: {apart:.1f} s between alarms, for a bound of {bound:g}")
    assert apart >= bound


def test_that_simulation_does_alarm_too_soon_where_the_tolerance_is_too_tight(healthy, monkeypatch):
    monkeypatch.setattr(watch, "threshold", lambda share: math.log(APART / 50))
    tight = Tolerances(dict(Tolerances().limits) | {Check.GAP: 0.0002})
    assert seconds_between_alarms(healthy, Check.GAP, 50, tight) < APART / 50


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_with_logprobs_8_tokens_separate_4_bit_weights_from_bfloat16(rig, vllm, temperature):
    def divergences(primary, seed):
        bodies = traffic.requests(32, seed, (temperature,), max_tokens=8, **LOGPROBS)
        return np.array(
            [result.comparison.logprob_divergence for result in results_of(primary, rig.reference, bodies)]
        )

    good, bad = divergences(vllm, 3), divergences(rig.llama(weights="Q4_0"), 4)
    area = (bad[:, None] > good).mean()
    print(f"AUC {area:.4f}: bfloat16 up to {good.max():.4f}, Q4_0 from {bad.min():.4f}")
    assert area >= 0.999
