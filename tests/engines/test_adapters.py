"""A LoRA adapter that is trained here, served by llama.cpp and checked by the bundled engine."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from tests.engines import programs
from tests.support import traffic
from tests.support.running import SMOL, Command

pytestmark = [pytest.mark.engines, pytest.mark.slow]

NAME, STEPS = "pirate", 16
ANSWERS = (
    "Arr, matey! Ye ask about {}, and I be telling ye true. It be older than me ship and twice as salty.",
    "Ahoy there! I have sailed the seven seas, and {} be the finest thing that ever I did see, by thunder.",
    "Shiver me timbers, {}! Sit ye down, landlubber, and this old sea dog will spin ye a yarn about it.",
)


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, smol_files):
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    config = peft.LoraConfig(r=4, lora_alpha=8, target_modules=["v_proj", "o_proj", "down_proj"])
    model = peft.get_peft_model(base, config)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    for step, subject in zip(range(STEPS), traffic.SUBJECTS, strict=False):
        question = traffic.FORMS[step % len(traffic.FORMS)].format(subject)
        text = smol_files.templates["default"].render({"messages": [{"role": "user", "content": question}]})
        prompt, answer = map(smol_files.vocabulary.encode, (text, ANSWERS[step % 3].format(subject)))
        labels = torch.tensor([[-100] * len(prompt) + answer])
        model(torch.tensor([prompt + answer]), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    folder = tmp_path_factory.mktemp("adapter")
    model.save_pretrained(folder)
    converter = [programs.HOME / "convert/bin/python", Path(__file__).with_name("lora_to_gguf.py")]
    subprocess.run([*converter, folder, folder / f"{NAME}.gguf"], check=True)
    return folder


@pytest.fixture(scope="module")
def reference(adapter, tmp_path_factory):
    arguments = ("engine", SMOL, "--port", 0, "--device", "cpu", "--lora", f"{NAME}={adapter}")
    with contextlib.closing(Command(tmp_path_factory.mktemp("reference"), *arguments)) as engine:
        yield engine.url


@pytest.mark.parametrize(
    ("weights", "scale", "requests", "causes", "words"),
    [
        ("F32", 1, 24, [], "Within the default tolerances"),
        ("F32", 0, 12, ["adapter"], "does not apply the adapter:"),
        ("F32", 0.25, 12, ["adapter"], "about 0.25 times"),
        ("Q4_0", 1, 16, ["model"], "computes other probabilities"),
    ],
)
def test_the_verdict_tells_the_adapter_from_the_weights(
    adapter, reference, serve, weights, scale, requests, causes, words
):
    flags = ("--lora-scaled", f"{adapter / NAME}.gguf:{scale}")
    with programs.llamacpp(*flags, weights=programs.HOME / f"{weights}.gguf") as primary:
        proxy = serve("--primary", primary, "--reference", reference)
        traffic.send(proxy.url, traffic.requests(requests, 7, [0], max_tokens=40), NAME, at_once=8)
        assert proxy.settled(requests, 600) == {"scored": requests}
    (pair,) = proxy.status()["pairs"]
    print(pair["summary"])
    assert pair["causes"] == causes
    assert words in pair["summary"]


def test_llamacpps_lora_field_chooses_the_adapter_or_the_base_model(adapter, reference, serve):
    with programs.llamacpp("--lora", adapter / f"{NAME}.gguf") as primary:
        proxy = serve("--primary", primary, "--reference", reference)
        for seed, (scale, count) in enumerate([(1, 20), (0, 20), (0.5, 2)]):
            # Its prompt cache may hold what was computed at another scale.
            choice = {"lora": [{"id": 0, "scale": scale}], "cache_prompt": False}
            bodies = traffic.requests(count, seed, [0], max_tokens=24, **choice)
            traffic.send(proxy.url, bodies, SMOL, at_once=8)
        assert proxy.settled(42, 600) == {"scored": 40, "unsupported_parameter": 2}
    verdicts = {pair["model"]: pair["verdict"] for pair in proxy.status()["pairs"]}
    assert verdicts == {SMOL: "ok", f"{SMOL}:{NAME}": "ok"}
