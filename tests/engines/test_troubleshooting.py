"""The four situations of docs/troubleshooting.md, each explained in one run."""

import json

import pytest

pytestmark = pytest.mark.engines

CODE_AND_CHINESE = "def add(a, b):\n    return a + b\n请用中文解释这段代码。"
GREETINGS = ["Greet snow.", "Hello 🦉🦉 dear snow!", "Greet tea.", "Hello 🦉🦉 dear tea!", "Greet the sea."]


@pytest.fixture
def explain(driftline, rig, tmp_path):
    def run(primary, *turns, **fields):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        (tmp_path / "request.json").write_text(json.dumps({"messages": messages, **fields}))
        done = driftline(
            "explain",
            "--request",
            "request.json",
            "--primary",
            primary,
            "--reference",
            rig.reference,
            "--json",
        )
        print(done.json["summary"])
        return done

    return run


def test_with_no_temperature_vllm_samples_and_transformers_is_greedy_but_normalized_they_agree(explain, vllm):
    done = explain(vllm, "Tell me about the sea.", max_tokens=32)
    assert done.result == (0, "ok", [])
    assert [each["sampling"]["temperature"] for each in done.json["own_defaults"]] == [1, 0]
    assert "The defaults differ" in done.json["summary"]
    assert "Normalized, they agree" in done.json["summary"]


def test_a_cold_sampler_against_greedy_decoding_with_another_limit_is_no_fault(explain, vllm):
    done = explain(vllm, CODE_AND_CHINESE, temperature=0.1, top_p=0.4)
    assert done.result == (0, "ok", [])
    assert "samples with temperature 0.1, top_p 0.4, with no length limit" in done.json["summary"]
    assert "plain transformers is greedy, for up to 20 tokens" in done.json["summary"]


def test_the_same_settings_as_a_servers_own_defaults_are_sampling(explain, rig):
    done = explain(rig.llama("--temp", 0.1, "--top-p", 0.4, "-n", 40), CODE_AND_CHINESE)
    assert done.result == (1, "drift", ["sampling"])
    assert "temperature is 0.1, not 1; top_p is 0.4, not 1" in done.json["summary"]
    assert "The model itself agrees" in done.json["summary"]


@pytest.mark.parametrize("weights", ["Q4_0", "bfloat16"])
def test_4_bit_weights_and_a_character_cut_by_the_limit_are_told_apart(explain, rig, vllm, weights):
    primary = vllm if weights == "bfloat16" else rig.llama(weights=weights)
    done = explain(primary, *GREETINGS, use_beam_search=True, n=2, temperature=0, max_tokens=6)
    assert done.json["causes"] == ([] if weights == "bfloat16" else ["model"])
    assert "The length limit fell inside a character" in done.json["summary"]
    assert ("Both find the same beams" in done.json["summary"]) == (weights == "bfloat16")


@pytest.mark.parametrize("field", ["stop_token_ids", "eos_token_id"])
def test_an_end_token_of_the_clients_own_that_the_server_ignores_is_stop(explain, rig, vllm, llamacpp, field):
    request = {field: rig.files.vocabulary.encode("."), "temperature": 0, "max_tokens": 48}
    done = explain(llamacpp if field == "stop_token_ids" else vllm, "Tell me about the sea.", **request)
    assert done.result == (1, "drift", ["stop"])
    assert "runs past a stop that the request set" in done.json["summary"]


def test_vllm_keeps_to_min_tokens_as_the_reference_does(explain, vllm):
    done = explain(vllm, *GREETINGS, temperature=0, min_tokens=30, max_tokens=32)
    assert done.result == (0, "ok", [])
    assert done.json["comparisons"][0]["tokens"] >= 30
