"""The bound on false alarms. tests/engines/test_statistics.py repeats the simulation on real scores."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.evidence import Check, Draws
from proxy.verdict import bets, bounds
from proxy.verdict.alarm import YEAR_SECONDS, Alarm, one_off_credit, threshold
from proxy.verdict.watch import ALL, Part, share_of_budget


def test_one_pairs_threshold_is_21_nats_for_all_its_traffic_and_22_for_a_part():
    assert threshold(share_of_budget(ALL, parts=5, pairs=1)) == pytest.approx(21.30, abs=0.01)
    assert threshold(share_of_budget(Part("replica"), parts=5, pairs=1)) == pytest.approx(22.68, abs=0.01)


@given(st.integers(2, 71), st.integers(1, 200))
def test_all_detectors_together_may_raise_one_false_alarm_a_year(parts, pairs):
    limits = [
        threshold(share_of_budget(part, parts, pairs)) for part in [ALL, *[Part("replica")] * (parts - 1)]
    ]
    assert pairs * len(Check) * sum(YEAR_SECONDS / math.exp(limit) for limit in limits) == pytest.approx(1)


@given(st.floats(0.0005, 0.9))
def test_a_bet_on_a_rate_is_fair_at_the_tolerance(tolerance):
    mean = tolerance * np.exp(bets.on_rate(1, tolerance)) + (1 - tolerance) * np.exp(
        bets.on_rate(0, tolerance)
    )
    np.testing.assert_allclose(mean, 1)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=20).filter(lambda amounts: sum(amounts) > 0.01))
def test_no_bet_on_a_mean_wins_at_the_tolerance_whatever_the_distribution(amounts):
    winnings = [np.exp(bets.on_mean(amount, np.mean(amounts))) for amount in amounts]
    assert np.mean(winnings, axis=0).max() <= 1 + 1e-9


@pytest.mark.parametrize("per_second", [0.3, 3, 30])
def test_at_the_very_tolerance_false_alarms_are_as_far_apart_as_promised_at_any_rate(per_second):
    random, apart = np.random.default_rng(0), 30
    alarm, alarms, now = Alarm.on(4), 0, 0.0
    alarm.last_at = now
    for pause, hit in zip(
        random.exponential(1 / per_second, 40_000), random.random(40_000) < 0.1, strict=True
    ):
        now += pause
        alarm.observe(bets.on_rate(hit, 0.1), now, math.log(apart))
        if alarm.ringing:
            alarm, alarms = Alarm.on(4), alarms + 1
            alarm.last_at = now
    assert alarms > 0
    assert apart <= now / alarms < 10 * apart


def test_a_mean_at_the_tolerance_is_seldom_ruled_out_however_often_one_looks():
    runs = np.random.default_rng(0).uniform(0, 2, (200, 120))
    wrong = sum(any(bounds.mean_below(run[:count], 1) for count in range(10, 121, 10)) for run in runs)
    assert wrong <= 0.05 * len(runs)


def test_the_bounds_keep_tightening():
    draws = Draws(False, 64, 0.7, [], [], 0.0, 100.0)
    assert bounds.mean_below([0.001] * 400, 0.012) < bounds.mean_below([0.001] * 20, 0.012) / 2
    assert bounds.excess_within([draws] * 400, 0.1) < bounds.excess_within([draws] * 20, 0.1) / 3
    assert bounds.excess_within([draws], 0.1) is None


def test_a_run_with_an_end_spends_at_most_one_percent_of_a_false_alarm_however_long_it_is():
    assert 0.0099 < sum(map(one_off_credit, range(100_000))) / YEAR_SECONDS < 0.01
