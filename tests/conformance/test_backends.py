"""What every backend promises. Some are real engines, and some are imitations: conftest.py says which."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from backends.engines.openllm import OpenLLM
from backends.errors import NotHonoured
from backends.lookup import ENGINES
from backends.protocol import GenerateRequest, ServedModel, can_score, can_score_text
from backends.request import request_of
from backends.sampling import Chain, Sampling
from backends.scores import ScoreRequest
from backends.spec import LIBRARIES
from tests.conformance.conftest import IMITATED, KEY, REAL
from tests.engines.programs import HOME
from tests.support import traffic
from tests.support.running import SMOL

pytestmark = pytest.mark.engines

# The model is sure of these, so rounding changes nothing. neural-speed needs the token that they begin with.
COUNTING = {"prompt": "<|im_start|>user\nCount.<|im_end|>\n<|im_start|>assistant\none, two, three, four,"}
CAPITAL = {"messages": [{"role": "user", "content": "What is the capital of France?"}]}
STORY = {"prompt": "<|im_start|>user\nWrite a story.<|im_end|>\n<|im_start|>assistant\nOne day, a"}


def generate(subject, body, chain=None, **parameters):
    async def use(backend, model):
        sampling = Sampling(**{"temperature": 0, "max_tokens": 8} | parameters)
        ask = GenerateRequest(model, request_of(body), sampling, chain or backend.dialect.chain)
        return (await backend.generate(ask)).answer.choices[0]

    return subject(use)


def bundled(subject):
    return replace(subject, spec=subject.reference)


def test_the_suite_leaves_no_engine_out():
    assert {*IMITATED, *REAL, *LIBRARIES} >= ENGINES.keys()


def test_it_is_recognised(subject):
    async def name(backend, _):
        return backend.dialect.name

    assert subject(name) == subject.engine


def test_a_greedy_completion_is_the_models_and_keeps_to_its_limit(subject):
    choice = generate(subject, COUNTING)
    assert (choice.content.strip(), choice.finish_reason) == ("five, six, seven, eight,", "length")


def test_a_chat_ends_by_itself_with_no_end_token_in_its_text(subject):
    choice = generate(subject, CAPITAL, max_tokens=200)
    assert (choice.finish_reason, "Paris" in choice.content, "<|" in choice.content) == ("stop", True, False)


def test_a_stop_string_ends_the_answer_or_is_refused(subject):
    if "stop" not in ENGINES[subject.engine].dialect.parameters:
        with pytest.raises(NotHonoured):
            generate(subject, COUNTING, stop=(" seven",))
        return
    choice = generate(subject, COUNTING, stop=(" seven",))
    assert (choice.content.removesuffix(" seven").strip(), choice.finish_reason) == ("five, six,", "stop")


def test_a_temperature_samples_and_a_tiny_top_p_undoes_that(subject):
    greedy = generate(subject, STORY, max_tokens=2).content
    assert len({generate(subject, STORY, temperature=1, max_tokens=6).content for _ in range(3)}) > 1
    assert generate(subject, STORY, temperature=1, top_p=0.001, max_tokens=2).content == greedy


@pytest.mark.parametrize("body", [COUNTING, CAPITAL], ids=["completion", "chat"])
def test_a_repetition_penalty_has_the_scope_that_its_dialect_claims(subject, body):
    dialect, penalty = ENGINES[subject.engine].dialect, {"repetition_penalty": 1.8, "max_tokens": 4}
    if "repetition_penalty" not in dialect.parameters:
        with pytest.raises(NotHonoured):
            generate(subject, body, **penalty)
    elif (subject.name, body) != ("ollama", CAPITAL):  # It has another template.
        expected = generate(bundled(subject), body, dialect.chain, **penalty)
        assert expected.content != generate(bundled(subject), body, max_tokens=4).content or body is CAPITAL
        assert generate(subject, body, **penalty).content.strip() == expected.content.strip()


def test_a_penalty_scope_that_it_does_not_have_is_refused(subject):
    scope = Chain(penalty_window=7)
    if subject.engine in ("transformers", "llamacpp", "ollama"):
        expected = generate(bundled(subject), COUNTING, scope, presence_penalty=2, frequency_penalty=2)
        got = generate(subject, COUNTING, scope, presence_penalty=2, frequency_penalty=2)
        assert got.content[:6] == expected.content[:6]
    else:
        with pytest.raises(NotHonoured):
            generate(subject, COUNTING, scope, repetition_penalty=1.2)


def test_the_prompt_that_it_shows_is_the_one_that_it_reads(subject, smol_files):
    request = request_of(CAPITAL | {"model": subject.model})
    shown = subject(lambda backend, _: backend.render(request))
    if subject.engine in ("transformers", "vllm", "llamacpp", "sglang", "tgi"):
        assert shown == smol_files.prompt_ids(request)[0]
    else:
        assert "France" in shown if subject.engine == "ollama" else shown is None


def test_its_scores_are_the_models(subject, smol_files):
    prompt, ending = "The old ferry leaves the", " harbour at nine, unless walruses object."
    tokens = map(smol_files.vocabulary.encode, (prompt, ending))
    ask = ScoreRequest(SMOL, *tokens)

    async def score(backend, _):
        if can_score_text(backend):
            return [each.logprob for each in await backend.score_text(SMOL, prompt + ending)][
                len(ask.prompt) :
            ], None
        if can_score(backend):
            scores = await backend.score(ask)
            return scores.served, scores.logprobs.max(axis=1)
        return None

    scores = subject(score)
    assert bool(scores) == (subject.name in ("transformers", "vllm", "sglang", "lightllm", "tgi"))
    for ours, expected in zip(scores, bundled(subject)(score), strict=True) if scores else ():
        if ours is not None:
            np.testing.assert_allclose(ours, expected, atol=0.4 if subject.name == "vllm" else 1e-3)


def compared(serve, primary, reference, model, files):
    proxy = serve("--primary", primary, "--reference", reference, "--model", files, env={"KEY": KEY})
    bodies = traffic.requests(4, temperatures=[0], max_tokens=12)
    traffic.send(proxy.url, bodies, model, KEY)
    assert proxy.settled(len(bodies), 300).keys() <= {"scored", "generated"}
    (pair,) = proxy.status()["pairs"]
    return pair, proxy.comparisons(len(bodies))


def files_of(subject):
    return SMOL if subject.name == "ollama" else subject.model


def test_as_a_reference_it_passes_its_self_test_and_finds_no_fault(subject, serve):
    reference = f"{subject.spec} key_env=KEY"
    pair, comparisons = compared(serve, subject.reference, reference, files_of(subject), files_of(subject))
    assert (pair["causes"], "self-test" in pair["summary"]) == ([], False)
    assert not [each["failed"] for each in comparisons if "failed" in each]


def test_as_a_primary_it_is_scored(subject, serve):
    if subject.name == "openllm":
        pytest.skip("it is supported as a reference only")
    pair, comparisons = compared(serve, subject.spec, subject.reference, subject.model, files_of(subject))
    assert pair["causes"] == (["template"] if subject.name == "ollama" else [])
    assert subject.name == "ollama" or max(each["gap"] for each in comparisons) < 0.03


def test_explain_finds_nothing_wrong_with_a_healthy_imitation(subject, driftline):
    if subject.name not in IMITATED:
        pytest.skip("the real engines' own faults are in tests/engines")
    sides = [f"{subject.spec} key_env=KEY", subject.reference][:: -1 if subject.name == "openllm" else 1]
    fields = ("--set", "temperature=0.4", "--set", "top_p=0.9", "--set", "max_tokens=6", "--model", SMOL)
    done = driftline(
        "explain", "Hi", "--primary", sides[0], "--reference", sides[1], *fields, "--json", env={"KEY": KEY}
    )
    assert (done.json["causes"], done.status in (0, 3)) == ([], True)


def test_openllms_own_request_model_keeps_every_parameter():
    sampling = Sampling(temperature=0.3, top_p=0.8, repetition_penalty=1.2, max_tokens=9, stop=("x",))
    ask = GenerateRequest(ServedModel(SMOL), request_of(COUNTING), sampling, Chain())
    body = OpenLLM(None, {}).spell(ask) | COUNTING
    script = (
        "import json, sys; from openllm_core import _schemas, config;"
        "model = _schemas.GenerationInput.from_llm_config(config.LlamaConfig());"
        "print(json.dumps(model(**json.load(sys.stdin)).model_dump()))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(body),
        cwd=HOME / "schemas",
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    read = json.loads(done.stdout)
    assert (read["stop"], body["llm_config"].items() - read["llm_config"].items()) == (["x"], set())
