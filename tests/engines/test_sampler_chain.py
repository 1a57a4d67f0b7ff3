"""The one sampler chain, against what real engines draw."""

import json

import httpx
import pytest

from backends.engines.transformers import SCORE_PATH, unpack_scores
from backends.sampling import LLAMACPP_CHAIN, Chain, Sampling
from proxy.compare.expectation import Expectation, combine
from proxy.compare.fits import other_chain
from proxy.compare.served import Served
from tests.support import traffic
from tests.support.direct import results_of
from tests.support.running import SMOL

pytestmark = pytest.mark.engines

PROMPT = "The cat sat on the mat. The dog sat on the rug. Then the"


def expectation(rig, answer, sampling, chain):
    prompt = rig.files.vocabulary.encode(PROMPT)
    ask = {"model": SMOL, "prompt": prompt, "answer": answer, "extra_ids": [*sampling.logit_bias]}
    scores = unpack_scores(httpx.post(rig.reference + SCORE_PATH, json=ask, timeout=120).content)
    return Expectation(combine(Served(prompt, answer), scores, ()), sampling, chain)


@pytest.mark.parametrize(
    "values",
    [
        {"temperature": 1.6, "top_p": 0.6},
        {"temperature": 2.0, "top_k": 12, "min_p": 0.15},
        {"top_k": 10, "repetition_penalty": 1.2, "presence_penalty": 0.5, "logit_bias": {2767: 2}},
    ],
)
def test_the_chain_gives_the_very_probabilities_that_llamacpp_draws_from(rig, llamacpp, values):
    body = values | {"repeat_penalty": values.get("repetition_penalty", 1), "n_predict": 1}
    body |= {"prompt": PROMPT, "n_probs": 64, "post_sampling_probs": True}
    (step,) = httpx.post(llamacpp + "/completion", content=json.dumps(body), timeout=120).json()[
        "completion_probabilities"
    ]
    theirs = {entry["id"]: entry["prob"] for entry in step["top_probs"]}

    def distance(chain):
        view = expectation(rig, [step["id"]], Sampling(**values), chain)
        ours = dict(zip(view.candidates.ids[0, :-1].tolist(), view.masses[0, :-1], strict=True))
        return sum(abs(ours.get(token, 0) - theirs.get(token, 0)) for token in ours.keys() | theirs.keys())

    assert distance(LLAMACPP_CHAIN) < 0.01
    assert distance(Chain()) > 0.05


def test_vllm_draws_within_the_chains_support_and_penalizes_as_it_says(rig, vllm):
    def drawn(**values):
        body = {
            "model": SMOL,
            "prompt": PROMPT,
            "max_tokens": 100,
            "return_token_ids": True,
            "ignore_eos": True,
        }
        reply = httpx.post(vllm + "/v1/completions", json=body | values | {"seed": 1}, timeout=300).json()
        answer = reply["choices"][0]["token_ids"]
        return (
            expectation(rig, answer, Sampling(**values), chain) for chain in (Chain(), other_chain(Chain()))
        )

    right, wrong = drawn(temperature=1.5, min_p=0.05, top_p=0.9)
    assert right.kept.mean() > 0.95 > 0.92 > wrong.kept.mean()
    right, wrong = drawn(temperature=0, repetition_penalty=1.15, frequency_penalty=0.7, presence_penalty=1)
    assert right.gaps.mean() < 0.005 < 0.03 < wrong.gaps.mean()


def test_ollama_as_a_reference_is_given_what_its_v1_route_cannot_carry(rig, llamacpp):
    bodies = [
        {"messages": [{"role": "system", "content": "Be kind."}, *body["messages"]], "max_tokens": 24}
        | {"temperature": 0, "repeat_penalty": penalty}
        for body, penalty in zip(traffic.requests(8), [1, 1.4] * 4, strict=True)
    ]
    results = results_of(llamacpp, rig.ollama(), bodies)
    assert {result.evidence.self_test.problem for result in results} == {None}
    assert sum(result.comparison.exact_match for result in results) >= 6
