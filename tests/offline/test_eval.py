import json

import numpy as np
import pytest
import torch
import transformers

from tests.support.running import SMOL

FACTS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo"}
ROWS = [
    {
        "context": f"The capital of {land} is",
        "choices": [f"the city of {each}." for each in FACTS.values()],
        "label": at,
    }
    for at, land in enumerate(FACTS)
]


@pytest.fixture
def evaluate(driftline, tmp_path):
    (tmp_path / "capitals.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return lambda *arguments, **options: driftline(
        "eval", "capitals.jsonl", "--shots", 2, *arguments, **options
    )


def test_only_the_endings_tokens_are_scored_as_a_plain_forward_pass_scores_them(evaluate, smol, smol_files):
    (score,) = evaluate("--backend", smol.url, "--json").json["backends"]
    assert (score["predictions"], score["accuracy"], score["num_requests"]) == ([2, 3, 4], 1, 3)

    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    shots = "".join(f"{row['context']} {row['choices'][row['label']]}\n\n" for row in ROWS[:2])
    context = smol_files.vocabulary.encode(shots + ROWS[4]["context"])
    expected = []
    for ending in (smol_files.vocabulary.encode(" " + choice) for choice in ROWS[4]["choices"]):
        with torch.inference_mode():
            logprobs = (
                model(torch.tensor([context + ending])).logits[0, len(context) - 1 : -1].log_softmax(-1)
            )
        expected.append(logprobs[range(len(ending)), ending].sum().item())
    np.testing.assert_allclose(score["loglikelihoods"][2], expected, atol=1e-3)


@pytest.mark.engines
def test_backends_are_compared_and_one_that_cannot_score_gets_no_accuracy(
    evaluate, smol, tiny_model, scripted, tmp_path
):
    backends = (smol.url, f"transformers:{tiny_model}", scripted().url)
    (tmp_path / "results").write_text('{"earlier": true}\n')
    done = evaluate(*(f"--backend={each}" for each in backends), "--json", "--result-file", "results")
    real, random, unable = done.json["backends"]
    assert (done.status, unable["accuracy"], unable["predictions"]) == (0, None, [])
    assert "cannot score" in unable["error"]

    differing = [at + 3 for at in range(3) if real["predictions"][at] != random["predictions"][at]]
    assert [each["line"] for each in done.json["differences"]] == differing != []
    assert done.json["pairs"][0]["only_first_right"] == len(differing)
    earlier, *lines = map(json.loads, (tmp_path / "results").read_text().splitlines())
    assert (earlier, [line["backend"] for line in lines]) == ({"earlier": True}, [*backends[:2]])
    assert (
        lines[0].items()
        >= {"task": "capitals", "accuracy": 1, "num_requests": 3, "latency": real["latency"]}.items()
    )


def test_with_no_backend_that_can_score_it_is_an_error(evaluate, scripted):
    done = evaluate("--backend", scripted().url)
    assert done.status == 2
    assert "cannot score" in done.err


def test_ctrl_c_reports_the_questions_that_were_answered(evaluate, smol, scripted):
    def script(seen, wire):
        if len(gate.seen) > len(FACTS):
            return wire.wait_for_close()
        return wire.reply(smol.http.post(seen.target, content=seen.body).content)

    gate = scripted(script, models=smol.http.get("/v1/models").json()["data"])
    done = evaluate("--backend", gate.url, "--json", interrupt_when=lambda: len(gate.seen) > len(FACTS))
    assert (done.status, done.json["backends"][0]["predictions"]) == (130, [2, None, None])
