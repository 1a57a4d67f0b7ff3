"""Real faults in real engines.

benchmarks/detection runs all the rows; these and test_check.py
have one for each cause.
"""

import itertools
from dataclasses import replace

import pytest

from benchmarks.detection.rig import Outcome
from benchmarks.detection.rows import CONTROLS, FAULTS, MIXED, SAMPLED
from benchmarks.detection.workloads import chats
from tests.support.shim import Shim

pytestmark = pytest.mark.engines

ROWS = {row.name: row for row in (*FAULTS, *CONTROLS)}


@pytest.mark.parametrize(
    ("name", "requests"),
    [
        ("long prompt cut", 6),
        pytest.param("RoPE base, greedy", 24, marks=pytest.mark.slow),
        ("hidden penalty, greedy", 16),
        ("spaces lost", 14),
        ("JSON format ignored", 8),
        pytest.param("vLLM, parameters", 80, marks=pytest.mark.slow),
    ],
)
def test_the_verdict_names_the_cause_and_no_other(engines, name, requests):
    outcome = engines.run(replace(ROWS[name], requests=requests), seed=0)
    assert outcome.right, outcome.status


@pytest.mark.slow
def test_a_temperature_that_no_metadata_shows_is_estimated(engines):
    outcome = engines.run(replace(ROWS["temperature altered"], requests=36), seed=0)
    assert outcome.right, outcome.status
    estimate = outcome.status["pairs"][0]["summary"].split("temperature is about ")[1].split(", not 0.7")[0]
    assert float(estimate) == pytest.approx(0.9, abs=0.08)


@pytest.mark.slow
def test_one_bad_replica_of_four_is_named_and_the_verdict_clears_once_it_is_mended(rig, vllm, stack):
    bad, turns = {"c": rig.llama(weights="Q4_0")}, itertools.cycle("abcd")

    class Balancer(Shim):
        def choose(self):
            replica = next(turns)
            return bad.get(replica, vllm), [("X-Replica", replica)]

    balancer = Balancer(vllm, hide=True)
    stack.callback(balancer.close)
    proxy = rig.serve(balancer.url, replica_header="x-replica")
    # The balancer shows no prompts, so only their counts can rule a template out.
    rig.send(proxy, chats(stream=False)(52, 0))
    (drift,) = proxy.status()["pairs"][0]["drifts"]
    assert (drift["cause"], drift["where"].get("replica")) == ("model", ["c"])

    bad.clear()
    outcome = Outcome(())
    rig.send(proxy, chats(max_tokens=24)(100, 1), 16, outcome)
    print("ok again after", outcome.first_ok - 52)
    assert proxy.status()["verdict"] == "ok"


@pytest.mark.slow
def test_replay_confirms_from_logprobs_what_text_alone_cannot_show(rig):
    proxy = rig.serve(rig.llama("--rope-freq-base", 10000), evidence="replay")
    rig.send(proxy, SAMPLED(14, 0))
    (drift,) = proxy.status()["pairs"][0]["drifts"]
    assert (drift["cause"], drift["confirmed"]) == ("model", True)


def test_a_reference_with_random_weights_fails_its_self_test(rig, llamacpp, tiny_model):
    proxy = rig.serve(llamacpp, references=[f"transformers:{tiny_model}"])
    rig.send(proxy, MIXED(12, 0))
    (pair,) = proxy.status()["pairs"]
    assert pair["verdict"] == "inconclusive", pair["summary"]
    assert "self-test" in pair["summary"]
