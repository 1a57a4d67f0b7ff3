"""`driftline check` and `driftline eval` on real engines."""

import json
from pathlib import Path

import pytest

from tests.support import traffic
from tests.support.running import SMOL

pytestmark = pytest.mark.engines

HELLASWAG = Path(__file__).parents[3] / "shared/data/hellaswag_val_220.jsonl"


@pytest.fixture
def check(driftline):
    def run(primary, *flags):
        done = driftline(
            "check", "--primary", primary, "--reference", f"transformers:{SMOL}", "--json", *flags
        )
        print(f"{done.result} after {done.json['requests']} requests and {done.json['seconds']} s")
        return done

    return run


def test_healthy_llamacpp_is_ok_and_its_baseline_is_the_one_that_serve_uses(
    check, rig, llamacpp, serve, tmp_path
):
    assert check(llamacpp, "--save-baseline", "--data-dir", tmp_path).result == (0, "ok", [])
    proxy = serve("--primary", llamacpp, "--reference", rig.reference, "--data-dir", tmp_path)
    traffic.send(proxy.url, traffic.requests(2, max_tokens=4), "whatever-clients-call-it")
    proxy.settled(2)
    assert proxy.status()["pairs"][0]["calibrated"]
    assert proxy.metric("tolerance", check="gap") < 0.012


def test_4_bit_weights_are_model_and_the_run_ends_early(check, rig):
    done = check(rig.llama(weights="Q4_0"))
    assert done.result == (1, "drift", ["model"])
    assert done.json["requests"] < 20
    assert "a warm cache" in done.json["unverified"]


def test_an_ignored_end_of_turn_is_stop(check, rig):
    assert check(rig.llama("--ignore-eos")).result == (1, "drift", ["stop"])


def test_vllm_as_it_comes_is_tokenizer_alone(check, vllm):
    assert check(vllm).result == (1, "drift", ["tokenizer"])


def test_ollama_as_it_comes_is_template(check, rig):
    status, _, causes = check(rig.ollama()).result
    assert status == 1
    assert "template" in causes


@pytest.mark.slow
def test_a_snapshot_with_logprobs_names_other_weights(driftline, rig, llamacpp, tmp_path):
    (tmp_path / "rows").write_text(json.dumps(traffic.requests(20, max_tokens=12)))
    driftline("check", "--primary", llamacpp, "--requests", "rows", "--save-snapshot", "then")
    assert driftline("check", "--primary", llamacpp, "--against", "then", "--json").result == (0, "ok", [])
    changed = driftline("check", "--primary", rig.llama(weights="Q4_0"), "--against", "then", "--json")
    assert changed.result == (1, "drift", ["model"])


@pytest.mark.skipif(not HELLASWAG.exists(), reason="needs HellaSwag's rows")
def test_vllm_and_the_bundled_engine_answer_hellaswag_alike(driftline, rig, vllm):
    backends = ("--backend", vllm, "--backend", rig.reference)
    (pair,) = driftline("eval", HELLASWAG, *backends, "--shots", 1, "--limit", 20, "--json").json["pairs"]
    assert pair["agreement"] >= 0.9
    assert 0 < pair["largest_difference"] < 1
