import json

import pytest

from backends.engines.llamacpp import LlamaCpp
from backends.engines.openai import OpenAIServer
from backends.engines.vllm import Vllm
from backends.errors import NotHonoured
from backends.lookup import dialect_of
from backends.parameters import intended
from backends.protocol import GenerateRequest, ServedModel
from backends.request import parse_request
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
