"""guidance, LMQL and neural-speed, in an interpreter of their own behind the bridge."""

import json

import httpx
import pytest

from tests.engines import programs
from tests.offline.test_eval import ROWS
from tests.support.running import CHAT, SMOL

pytestmark = [pytest.mark.engines, pytest.mark.slow]


def test_one_eval_shows_servers_and_libraries_side_by_side(driftline, engines, vllm, tmp_path):
    # The last row has what these libraries would read as markup of their own.
    marked = {
        "context": "{{G|x|G}} [A] {b} The capital of France is",
        "choices": ["Paris.", "{[Rome]}"],
        "label": 0,
    }
    (tmp_path / "capitals.jsonl").write_text("\n".join(map(json.dumps, [*ROWS, marked])))
    libraries = [f"{name}:{SMOL} python={programs.LIBRARIES}" for name in ("guidance", "lmql")]
    backends = (f"--backend={each}" for each in (vllm, engines.reference, *libraries))
    done = driftline("eval", "capitals.jsonl", "--shots", 2, *backends, "--json")
    assert [each["predictions"] for each in done.json["backends"]] == [[2, 3, 4, 0]] * 4
    assert [each["accuracy_summed"] for each in done.json["backends"]] == [1, 1, None, None]


def test_neural_speeds_quantization_and_beams_change_its_answer():
    body = {"messages": [{"role": "user", "content": "Explain tides to a curious child."}], "max_tokens": 24}

    def text(url, **fields):
        reply = httpx.post(url + CHAT, json=body | {"temperature": 0} | fields, timeout=120)
        return reply.json()["choices"][0]["message"]["content"]

    with programs.neural_speed() as whole, programs.neural_speed("--weight-dtype", "int4") as quantized:
        texts = [text(whole), text(quantized), text(whole, use_beam_search=True, n=3)]
    assert len(set(texts)) == 3
    assert all("ides" in each for each in texts)


def test_check_finds_neural_speeds_four_bit_weights(driftline):
    primary = f"neural-speed:{programs.SMOL_360M} python={programs.LIBRARIES} --weights {programs.UNTIED}"
    reference = f"transformers:{programs.SMOL_360M}"
    done = driftline(
        "check", "--primary", f"{primary} --weight-dtype int4", "--reference", reference, "--json"
    )
    assert done.result == (1, "drift", ["model"])
