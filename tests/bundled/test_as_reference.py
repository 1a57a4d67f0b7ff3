"""The whole pipeline on a real model: the bundled engine against itself, with and without a fault."""

import contextlib

import httpx
import pytest

from tests.support.running import SMOL, Serve, chat
from tests.support.scripted import Scripted, whole_answer

STORY = chat("Tell me about foxes.", max_tokens=20, temperature=0) | {"model": SMOL}


@pytest.fixture(scope="module")
def shared(smol, tmp_path_factory):
    with contextlib.closing(Scripted()) as primary:
        references = ("--reference", smol.url)
        with contextlib.closing(
            Serve(tmp_path_factory.mktemp("p"), "--primary", primary.url, *references)
        ) as proxy:
            yield primary, proxy


@pytest.fixture
def compare(smol, shared):
    """Serve a request from the real engine, with `fault` added on the way, and return its comparison."""
    primary, proxy = shared

    def compare(body, fault=None, answer=None):
        def script(seen, wire):
            if answer:
                return wire.reply(answer)
            reply = httpx.post(smol.url + seen.target, json=seen.json | (fault or {}), timeout=120)
            return wire.reply(reply.content, headers=[("Content-Type", reply.headers["content-type"])])

        primary.script = script
        before = len(proxy.events("comparison"))
        proxy.post(body, "/v1/completions" if "prompt" in body else "/v1/chat/completions")
        return proxy.comparisons(before + 1)[-1]

    return compare


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": True},
        {"stop": ["e"], "min_tokens": 4},
        {"repetition_penalty": 1.5, "frequency_penalty": 1},
        {"logit_bias": {"30000": 18}, "presence_penalty": -1},
        {"messages": [{"role": "user", "content": "What is the capital of France?"}], "ignore_eos": True},
        {"messages": [{"role": "user", "content": "Repeat: 😀😀 你好"}], "max_tokens": 8, "logprobs": True},
    ],
    ids=["stream", "stop", "penalties", "bias", "ignore_eos", "emoji"],
)
def test_a_healthy_greedy_answer_has_no_gap_whatever_was_asked(compare, fields):
    comparison = compare(STORY | fields)
    assert comparison["mode"] == "score"
    assert comparison["gap"] < 1e-4
    assert not comparison.get("prompt_mismatch")


def test_a_special_token_that_stands_in_for_a_banned_end_and_leaves_no_text_is_no_gap(compare):
    turns = ["Greet snow.", "Hello 🦉🦉 dear snow!", "Greet tea.", "Hello 🦉🦉 dear tea!", "Greet the sea."]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    # What vLLM served, with <|im_start|> before each "user".
    served = whole_answer("Hello 🦉🦉 dear sea!user\nGreet the wind.user\nHello 🦉🦉 dear wind!")
    comparison = compare(STORY | {"messages": messages, "min_tokens": 30, "max_tokens": 32}, answer=served)
    assert (comparison["tokens"], comparison["gap"]) == (10, 0)


def test_each_prompt_of_a_batch_is_scored_with_its_own_answer(compare):
    body = {
        "model": SMOL,
        "prompt": ["The sun is", "def add(a, b):"],
        "n": 2,
        "max_tokens": 5,
        "temperature": 0,
    }
    comparison = compare(body)
    assert (comparison["tokens"], comparison["gap"]) == (20, 0)


def test_a_hidden_penalty_shows_as_a_gap_while_the_logprobs_agree(compare):
    comparison = compare(STORY | {"logprobs": True, "top_logprobs": 5}, fault={"repetition_penalty": 1.3})
    assert comparison["gap"] > 0.03
    assert comparison["logprob_difference"] < 1e-3
    assert comparison["kl"] < 1e-4


def test_a_hotter_sampler_shows_as_excess_surprisal(compare):
    sampled = STORY | {"temperature": 0.7, "seed": 1, "max_tokens": 40}
    assert abs(compare(sampled)["excess_surprisal"]) < 0.7
    assert compare(sampled, fault={"temperature": 1.5})["excess_surprisal"] > 2


def test_a_split_that_encoding_does_not_give_back_is_no_gap(compare, smol, smol_files):
    vocabulary = smol_files.vocabulary
    pattern = [token for text in (" un", "believable", ",") for token in vocabulary.encode(text)]
    body = {"model": SMOL, "prompt": pattern * 6, "max_tokens": 2 * len(pattern), "temperature": 0}
    (choice,) = smol.http.post("/v1/completions", json=body | {"return_token_ids": True}).json()["choices"]
    assert vocabulary.encode(choice["text"]) != choice["token_ids"]
    assert compare(body)["gap"] == 0


def test_junk_is_a_gap_under_every_split(compare):
    assert compare(STORY, answer=whole_answer("Foxes are qzx vlorp the the", "length"))["gap"] > 1


def test_the_engine_can_generate_as_a_reference_too(smol, serve):
    proxy = serve("--primary", smol.url, "--reference", f"{smol.url} mode=generate")
    proxy.post(STORY | {"stream": True, "logprobs": True, "top_logprobs": 5, "frequency_penalty": 1})
    (comparison,) = proxy.comparisons(1)
    assert (comparison["mode"], comparison["exact_match"], comparison["tokens"]) == ("generate", True, 20)
    assert comparison["kl"] < 1e-4
    proxy.settled(1)
    for name in ("time_to_first_token", "request_time_per_output_token", "e2e_request_latency"):
        assert proxy.metric(f"{name}_seconds_count", model=SMOL) == 2
        assert proxy.metric(f"{name}_seconds_sum", backend="primary") > 0
