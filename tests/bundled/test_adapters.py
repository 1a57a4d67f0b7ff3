import asyncio

import numpy as np
import peft
import pytest
import torch
import transformers

from backends.bundled.engine import Engine
from backends.bundled.network import Network
from backends.errors import ModelFilesError
from backends.model.loading import load_model_files
from backends.request import parse_request
from backends.scores import ScoreRequest

PROMPT, ANSWER = [*range(20, 50)], [*range(60, 80)]


def adapted(base, seed, **options):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, **options)
    return peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).eval()


@torch.inference_mode()
def plainly(model):
    logits = model(torch.tensor([PROMPT + ANSWER])).logits[0, len(PROMPT) - 1 : -1]
    return logits.log_softmax(-1)[range(len(ANSWER)), ANSWER].numpy()


@pytest.fixture(scope="module")
def engine(tiny_model, tmp_path_factory):
    paths = {name: str(tmp_path_factory.mktemp("adapter")) for name in ("one", "v1.5")}
    for seed, path in enumerate(paths.values()):
        adapted(tiny_model, seed, lora_alpha=8).save_pretrained(path)
    base = str(tiny_model)
    return Engine("base", load_model_files(base), Network(base, None, "float32", "cpu", paths))


def test_requests_that_wait_together_each_get_their_own_adapter_and_strength(engine, tiny_model):
    base = plainly(transformers.AutoModelForCausalLM.from_pretrained(tiny_model))
    expected = {
        ("base", 1): base,
        ("one", 1): plainly(adapted(tiny_model, 0, lora_alpha=8)),
        ("v1.5", 1): plainly(adapted(tiny_model, 1, lora_alpha=8)),
        ("one", 0.25): plainly(adapted(tiny_model, 0, lora_alpha=2)),
    }

    async def score_all():
        asks = (ScoreRequest(name, PROMPT, ANSWER, strength=strength) for name, strength in expected)
        return await asyncio.gather(*map(engine.score, asks))

    for _ in range(2):  # The second time, the base model's prompt is in the cache.
        served = [each.served for each in asyncio.run(score_all())]
        np.testing.assert_allclose(served, [*expected.values()], atol=5e-4)
    assert all(np.abs(each - base).max() > 0.1 for each in served[1:])


def test_generating_uses_the_adapter_that_is_named(engine, tiny_model):
    body = b'{"model": "v1.5", "prompt": [9, 8, 7], "temperature": 0, "max_tokens": 12}'

    async def generate():
        job = engine.prepare(parse_request("completions", body))
        return [step.token.id async for step in engine.generate(job)]

    model = adapted(tiny_model, 1, lora_alpha=8)
    expected = model.generate(input_ids=torch.tensor([[9, 8, 7]]), do_sample=False, max_new_tokens=12)
    assert asyncio.run(generate()) == expected[0, 3:].tolist()


def test_an_adapter_that_cannot_be_scaled_or_found_is_refused_by_name(tiny_model, tmp_path):
    adapted(tiny_model, 0, use_dora=True).save_pretrained(tmp_path / "dora")
    for path, said in (("dora", "use_dora"), ("missing", "cannot load the weights of .*missing")):
        with pytest.raises(ModelFilesError, match=said):
            Network(str(tiny_model), None, "float32", "cpu", {"one": str(tmp_path / path)})
