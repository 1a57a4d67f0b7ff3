import json

import pytest

from backends.description import Description
from backends.engines.llamacpp import LlamaCpp
from backends.engines.ollama import Ollama
from backends.engines.openai import OpenAIServer
from backends.engines.vllm import Vllm
from backends.errors import NotHonoured
from backends.lookup import ENGINES, dialect_of
from backends.parameters import Parameter, intended, resolve
from backends.protocol import GenerateRequest, ServedModel
from backends.request import parse_request
from backends.spec import Remote, parse_spec
from proxy.config.settings import ReferenceSettings
from proxy.shadow.matching import match_model
from tests.support.running import chat


def request(**fields):
    return parse_request("chat", json.dumps(chat(**fields)).encode())


def spelled(reference, primary=Vllm, **fields):
    asked = request(**fields)
    ask = GenerateRequest(
        ServedModel("m", context=4096), asked, intended(asked, {}, {}), primary.dialect.chain
    )
    return reference(None, {}).spell(ask)


def test_intended_is_sent_then_the_operators_then_the_models_then_openais():
    operator, model = {"temperature": 0.2, "top_p": 0.2}, {"temperature": 0.3, "top_p": 0.3, "min_p": 0.3}
    sampling = intended(request(temperature=0.1, top_p=None), operator, model)
    assert (sampling.temperature, sampling.top_p, sampling.min_p, sampling.top_k) == (0.1, 0.2, 0.3, 0)
    assert intended(parse_request("completions", b'{"prompt": "a"}'), {}, {}).max_tokens == 16


def test_every_engines_names_and_off_values_read_alike():
    sent = request(
        repeat_penalty=1.1, top_k=-1, max_tokens=5, max_completion_tokens=7, logit_bias={"5": 2}
    ).sent
    assert sent == {"repetition_penalty": 1.1, "top_k": 0, "max_tokens": 7, "logit_bias": {5: 2}}


def test_llamacpp_is_left_none_of_its_own_defaults_and_gets_the_primarys_order():
    expected = {
        "temperature": 1,
        "top_p": 1,
        "top_k": 0,
        "min_p": 0,
        "repeat_penalty": 1.2,
        "repeat_last_n": 4096,
        "samplers": ("penalties", "temperature", "min_p", "top_k", "top_p"),
    }
    body = spelled(LlamaCpp, repetition_penalty=1.2)
    assert {name: tuple(body[name]) if name == "samplers" else body[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("reference", "primary", "fields"),
    [
        (OpenAIServer, Vllm, {"min_p": 0.1}),
        (OpenAIServer, Vllm, {"chat_template_kwargs": {"enable_thinking": False}}),
        (LlamaCpp, Vllm, {"presence_penalty": 1}),
        (LlamaCpp, Vllm, {"ignore_eos": True}),
        (Vllm, LlamaCpp, {"repeat_penalty": 1.1}),
        (Vllm, LlamaCpp, {"temperature": 0.5, "top_p": 0.9}),
    ],
)
def test_what_an_engine_cannot_do_is_refused(reference, primary, fields):
    with pytest.raises(NotHonoured):
        spelled(reference, primary, **fields)


def test_truncation_does_not_matter_to_a_greedy_answer():
    assert spelled(OpenAIServer, temperature=0, top_k=20, top_p=0.5)["top_p"] == 1


@pytest.mark.parametrize(
    ("fingerprint", "name"),
    [("vllm-0.32.0-c10806d4", "vllm"), ("b9222-3c585b3", "llamacpp"), ("fp_44709d", "openai")],
)
def test_an_engine_is_recognised_from_its_answers(fingerprint, name):
    assert dialect_of(fingerprint).name == name


@pytest.mark.parametrize(
    ("asked", "primary", "reference", "matched"),
    [
        ("alias", {"alias": "a"}, {"file.gguf": None}, "file.gguf"),
        ("alias", {}, {"file.gguf": None}, "file.gguf"),
        ("alias", {"alias": "a", "other": "a"}, {"x": None}, "x"),
        ("alias", {"alias": "b"}, {"a": None, "b": None}, "b"),
        ("unlisted", {}, {}, "unlisted"),
        ("adapter", {"base": "a", "adapter": "/lora"}, {"a": "a"}, None),
        ("c", {}, {"a": None, "b": None}, None),
    ],
)
def test_model_names_are_matched_where_that_is_no_guess(asked, primary, reference, matched):
    models = [{name: ServedModel(name, root) for name, root in side.items()} for side in (primary, reference)]
    model = match_model(asked, *models, ReferenceSettings(spec="http://reference"))
    assert (model and model.name) == matched


def rows_of(dialect, description=None, model_defaults=(), **fields):
    files = None if model_defaults is None else dict(model_defaults)
    return {
        row.name: row
        for row in resolve(request(**fields), {}, files, dialect, description or Description()).table
    }


def differing(*arguments, **fields):
    return [name for name, row in rows_of(*arguments, **fields).items() if row.differs]


def test_each_parameter_has_its_three_values_and_their_origins():
    rows = rows_of(LlamaCpp.dialect, Description({"top_k": 40}), {"top_k": 20}, temperature=0.7)
    assert rows["temperature"] == Parameter("temperature", 0.7, 0.7, "request", 0.7, "request")
    assert rows["top_k"] == Parameter("top_k", None, 20, "model", 40, "engine", differs=True)


def test_only_what_is_known_and_changes_the_answer_differs():
    reported = Description({"top_k": 40})
    assert differing(LlamaCpp.dialect, reported, temperature=0) == []
    assert differing(LlamaCpp.dialect, reported, None) == []  # The model's files may well ask for it.
    assert differing(LlamaCpp.dialect) == []  # Its flags may have changed the built-in defaults.
    assert differing(LlamaCpp.dialect, repetition_penalty=1.2) == ["repetition_penalty"]
    assert differing(LlamaCpp.dialect, repetition_penalty=1.2, repeat_penalty=1.2) == []
    assert differing(Vllm.dialect, Description(disabled=frozenset({"top_p"})), top_p=0.5) == ["top_p"]


def test_ollama_is_asked_natively_with_every_option():
    body = spelled(Ollama, LlamaCpp, top_k=5, repeat_penalty=1.2, max_tokens=9)
    expected = {"top_k": 5, "min_p": 0, "top_p": 1, "repeat_penalty": 1.2, "num_predict": 9, "temperature": 1}
    assert expected.items() <= body["options"].items()


def test_what_an_engine_makes_of_the_openai_penalties_is_reported():
    def effective(engine, **fields):
        rows = rows_of(ENGINES[engine].dialect, **fields)
        return {name: row.effective for name, row in rows.items() if row.differs}

    assert effective("tgi", presence_penalty=0) == {"repetition_penalty": 2}
    assert effective("tgi", temperature=0, top_p=0.9) == {"temperature": 1}
    assert effective("tgi", temperature=0.7, top_p=0.9) == {}
    assert effective("transformers-serve", frequency_penalty=0.5) == {
        "frequency_penalty": 0,
        "repetition_penalty": 1.5,
    }


@pytest.mark.parametrize("written", ["TensorRT-LLM", "tensorrt_llm", "tensorrtllm"])
def test_an_engines_name_may_be_spelled_as_people_do(written):
    assert parse_spec(f"{written}=http://gpu:8000/v1") == Remote("http://gpu:8000", "tensorrt-llm")
