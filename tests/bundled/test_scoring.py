"""The bundled engine's numbers, against a plain forward pass. On CUDA too, where there is one."""

import asyncio

import numpy as np
import pytest
import torch
import transformers

from backends.bundled import network as limits
from backends.bundled import prefixes
from backends.bundled.engine import Engine
from backends.bundled.network import Network
from backends.errors import BadRequest
from backends.model.loading import load_model_files
from backends.request import parse_request
from backends.scores import ScoreRequest
from tests.support import tiny

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
# Gemma 2 caps its logits after the output layer and slides its attention; Granite scales them.
ARCHITECTURES = {
    "llama": {},
    "gemma2": {"final_logit_softcapping": 3.0, "sliding_window": 100},
    "granite": {"logits_scaling": 4.0},
}


@pytest.fixture(scope="module", params=[(a, d) for a in ARCHITECTURES for d in DEVICES], ids="-".join)
def engine(request, tmp_path_factory):
    architecture, device = request.param
    folder = str(tiny.write_model(tmp_path_factory.mktemp("m"), architecture, **ARCHITECTURES[architecture]))
    return Engine(folder, load_model_files(folder), Network(folder, None, "auto", device))


def plain_model(engine):
    return transformers.AutoModelForCausalLM.from_pretrained(engine.name).to(engine.network.device)


@pytest.mark.parametrize(("prompt", "answer"), [(1, 1), (30, 64), (limits.WINDOW + 70, 2 * limits.SLICE + 9)])
def test_scores_equal_a_plain_forward_pass_and_come_in_bounded_slices(engine, prompt, answer):
    network = engine.network
    tokens = np.random.default_rng(0).integers(network.vocabulary_size, size=prompt + answer).tolist()
    with torch.inference_mode():
        logits = (
            plain_model(engine)(torch.tensor([tokens], device=network.device))
            .logits[0, prompt - 1 : -1]
            .cpu()
        )
    plain = logits.log_softmax(-1).numpy()

    rows = []
    with network.module.lm_head.register_forward_hook(lambda _, __, output: rows.append(output.shape[1])):
        got = asyncio.run(engine.score(ScoreRequest("m", tokens[:prompt], tokens[prompt:], [5, 1])))

    served = plain[np.arange(answer), tokens[prompt:]]
    assert max(rows) <= limits.SLICE
    np.testing.assert_allclose(got.served, served, atol=5e-4)
    np.testing.assert_allclose(got.logprobs, np.take_along_axis(plain, np.array(got.ids), axis=1), atol=5e-4)
    np.testing.assert_allclose(got.log_normalizers, logits.logsumexp(-1), atol=5e-4)
    np.testing.assert_allclose(got.ranks, (plain > served[:, None]).sum(axis=1) + 1, atol=2)
    assert all({1, 5, best} <= set(ids) for ids, best in zip(got.ids, plain.argmax(axis=1), strict=True))
    counts = np.array(got.tail_counts)
    assert set(counts.sum(axis=1) + len(got.ids[0])) == {network.vocabulary_size}
    mass = np.exp(got.logprobs).sum(axis=1) + (counts * np.exp(got.tail_logprobs)).sum(axis=1)
    np.testing.assert_allclose(mass, 1, atol=1e-4)


def test_greedy_tokens_are_those_of_transformers_generate(engine):
    body = b'{"prompt": [9, 8, 7], "temperature": 0, "max_tokens": 30, "repetition_penalty": 1.3}'

    async def generate():
        return [
            step.token.id
            async for step in engine.generate(engine.prepare(parse_request("completions", body)))
        ]

    prompt = torch.tensor([[9, 8, 7]], device=engine.network.device)
    expected = plain_model(engine).generate(
        prompt, do_sample=False, max_new_tokens=30, repetition_penalty=1.3
    )
    assert asyncio.run(generate()) == expected[0, 3:].tolist()


def test_scoring_with_the_default_rope_is_the_model_without_its_base_and_leaves_it_as_it_was(tmp_path):
    def scores(name, base, **options):
        rope = {"rope_type": "default", "rope_theta": base}
        folder = str(tiny.write_model(tmp_path / name, rope_parameters=rope))
        engine = Engine("m", load_model_files(folder), Network(folder, None, "float32", DEVICES[-1]))
        asks = [ScoreRequest("m", [*range(30)], [*range(30)], **each) for each in (options, {})]
        return [asyncio.run(engine.score(ask)).served for ask in asks]

    lost, kept = scores("large", 500_000, default_rope=True)
    plain, _ = scores("plain", 10_000)
    np.testing.assert_allclose(lost, plain, atol=1e-3)
    assert not np.allclose(kept, plain, atol=0.1)


def test_a_token_outside_the_vocabulary_is_refused(engine):
    with pytest.raises(BadRequest, match="not in the vocabulary"):
        asyncio.run(engine.score(ScoreRequest("m", [1], [10**6])))


@pytest.mark.parametrize("device", DEVICES)
def test_the_default_is_float32_on_a_cpu_and_the_checkpoints_own_on_cuda(tmp_path, device):
    folder = str(tiny.write_model(tmp_path, dtype="bfloat16"))
    assert Network(folder, None, "auto", device).dtype == {"cpu": "float32", "cuda": "bfloat16"}[device]


def test_a_shared_beginning_is_computed_once_and_changes_no_score(engine, monkeypatch):
    network = engine.network
    shared = np.random.default_rng(1).integers(network.vocabulary_size, size=300).tolist()
    asks = [ScoreRequest("m", [*shared, *rest], [7, 8, 9]) for rest in ([1, 2, 3], [4, 5], [], [4, 5, 6])]
    read = []
    embedding = network.module.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, inputs, __: read.append(inputs[0].shape[1])):
        reused = [asyncio.run(engine.score(ask)).logprobs for ask in asks]
    slides = network.module.config.model_type == "gemma2"
    assert sum(read) > 1200 if slides else sum(read) < 330

    monkeypatch.setattr(prefixes, "MAX_BYTES", 0)
    monkeypatch.setattr(network, "prefixes", prefixes.Prefixes())
    np.testing.assert_allclose(reused, [asyncio.run(engine.score(ask)).logprobs for ask in asks], atol=1e-4)


def test_waiting_requests_share_passes_and_get_the_scores_that_they_would_alone(engine):
    network, random = engine.network, np.random.default_rng(2)

    def tokens(count):
        return random.integers(network.vocabulary_size, size=count).tolist()

    system = tokens(60)
    asks = [ScoreRequest("m", system[: 60 - n] + tokens(5 * n + 1), tokens(n + 1), [n]) for n in range(12)]
    follow_ups = [ScoreRequest("m", ask.prompt + tokens(3), tokens(4)) for ask in asks[6:]]

    async def at_once(some):
        return await asyncio.gather(*map(engine.score, some))

    asyncio.run(engine.score(ScoreRequest("m", system, [1])))
    passes = []
    with network.module.register_forward_hook(lambda *_: passes.append(1)):
        got = asyncio.run(at_once(asks))
    assert len(passes) == 12 if network.module.config.model_type == "gemma2" else len(passes) <= 3

    model = plain_model(engine)
    for ask, scores in zip(asks + follow_ups, got + asyncio.run(at_once(follow_ups)), strict=True):
        with torch.inference_mode():
            logits = model(torch.tensor([ask.prompt + ask.answer], device=network.device)).logits[0].cpu()
        plain = logits[len(ask.prompt) - 1 : -1].log_softmax(-1).numpy()
        np.testing.assert_allclose(scores.logprobs, np.take_along_axis(plain, scores.ids, axis=1), atol=1e-4)


def test_beams_are_the_likeliest_continuations_that_transformers_finds(engine):
    body = b'{"prompt": [9, 8, 7], "use_beam_search": true, "n": 3, "max_tokens": 12, "ignore_eos": true}'

    async def generate():
        steps = [step async for step in engine.generate(engine.prepare(parse_request("completions", body)))]
        return [[step.token.id for step in steps if step.choice == index] for index in range(3)]

    prompt = torch.tensor([[9, 8, 7]], device=engine.network.device)
    expected = plain_model(engine).generate(
        prompt, num_beams=3, num_return_sequences=3, max_new_tokens=12, eos_token_id=10**6, pad_token_id=0
    )
    assert asyncio.run(generate()) == expected[:, 3:].tolist()


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("mpt", {"max_seq_len": 512}),
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 32}),
        (
            "llama",
            {
                "max_position_embeddings": 96,
                "rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4},
            },
        ),
    ],
)
def test_an_architecture_that_cannot_share_a_pass_or_a_cache_is_not_made_to(tmp_path, architecture, config):
    folder = str(tiny.write_model(tmp_path, architecture, **config))
    engine = Engine(folder, load_model_files(folder), Network(folder, None, "float32", "cpu"))
    engine.network.context, model = 512, plain_model(engine)
    asks = [ScoreRequest("m", [*range(5, 65), *range(n, 3 * n)], [9] * 20) for n in (1, 30, 31, 32)]

    async def score():
        return [await engine.score(asks[0]), *await asyncio.gather(*map(engine.score, asks[1:]))]

    for ask, scores in zip(asks, asyncio.run(score()), strict=True):
        with torch.inference_mode():
            logits = model(torch.tensor([ask.prompt + ask.answer[:-1]])).logits[0, len(ask.prompt) - 1 :]
        np.testing.assert_allclose(scores.served, logits.log_softmax(-1)[:, 9], atol=1e-3)
