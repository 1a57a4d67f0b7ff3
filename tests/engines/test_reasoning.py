"""Streamed reasoning and tool calls through vLLM's own parsers, with a model that was taught the markup."""

import contextlib
import json

import openai
import pytest

from tests.engines import programs
from tests.support import traffic
from tests.support.shim import Shim, messages

pytestmark = [pytest.mark.engines, pytest.mark.slow]

MODEL = str(programs.HOME / "reasoner")
PARSERS = ("--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
TEXT = {"type": "string"}
TOOLS = [
    {
        "name": "search",
        "parameters": {"type": "object", "properties": {"query": TEXT, "limit": {"type": "integer"}}},
    },
    {"name": "write_note", "parameters": {"type": "object", "properties": {"title": TEXT, "text": TEXT}}},
]


@pytest.fixture(scope="module")
def primary():
    with programs.vllm(*PARSERS, model=MODEL) as url:
        yield url


@pytest.fixture(scope="module")
def reference():
    with programs.bundled(MODEL) as url:
        yield url


@pytest.fixture
def judged(primary, reference, serve, stack):
    def run(count, temperatures, stream=True, **changes):
        url = stack.enter_context(contextlib.closing(Shim(primary, **changes))).url if changes else primary
        proxy = serve("--primary", url, "--reference", reference)
        bodies = traffic.requests(count, 5, temperatures, max_tokens=120, stream=stream)
        for index, body in enumerate(bodies):
            if index % 3:
                body["tools"] = [{"type": "function", "function": TOOLS[index % 3 - 1]}]
        replies = traffic.send(proxy.url, bodies, MODEL, at_once=12)
        reasons = proxy.settled(count, 600)
        (pair,) = proxy.status()["pairs"]
        print(reasons, pair["summary"], pair["figures"])
        return pair, replies

    return run


def test_a_healthy_stream_is_ok_and_most_of_its_tokens_are_judged(judged):
    pair, replies = judged(48, (0, 0.7))
    deltas = [[chunk.choices[0].delta for chunk in reply if chunk.choices] for reply in replies]
    assert all(any(getattr(delta, "reasoning", None) for delta in each) for each in deltas)
    assert sum(any(delta.tool_calls for delta in each) for each in deltas) >= 24
    assert (pair["verdict"], pair["reasons"]) == ("ok", {"scored": 48})
    assert pair["figures"]["compared_tokens"] > 48 * 30


def test_whole_answers_are_ok_too(judged):
    assert judged(24, (0,), stream=False)[0]["verdict"] == "ok"


def test_a_hidden_penalty_is_caught(judged):
    pair, _ = judged(24, (0,), request=lambda body: body.update(repetition_penalty=1.15))
    assert pair["causes"] == ["sampling"]


def test_an_answer_that_is_cut_short_after_its_reasoning_is_caught(judged):
    def cut(chunks):
        if (message := messages(chunks)[0]).get("content"):
            message["content"] = " ".join(message["content"].split()[:2])

    assert judged(24, (0,), stream=False, answer=cut)[0]["causes"] == ["stop"]


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_a_fault_that_is_only_in_the_arguments_is_structure(judged, temperature):
    def garble(chunks):
        for call in messages(chunks)[0].get("tool_calls") or ():
            call["function"]["arguments"] = call["function"]["arguments"].replace(" a", " e")

    assert judged(36, (temperature,), stream=False, answer=garble)[0]["causes"] == ["structure"]


def test_arguments_that_a_parser_has_only_respelled_are_no_fault(judged):
    def respell(chunks):
        for call in messages(chunks)[0].get("tool_calls") or ():
            values = json.loads(call["function"]["arguments"])
            call["function"]["arguments"] = json.dumps(values, sort_keys=True, separators=(",", ":"))

    assert judged(24, (0,), stream=False, answer=respell)[0]["verdict"] == "ok"


def test_hidden_reasoning_is_not_comparable(judged):
    pair, _ = judged(
        18, (0,), answer=lambda chunks: [each.pop("reasoning", None) for each in messages(chunks)]
    )
    assert (pair["verdict"], pair["reasons"]) == ("inconclusive", {"hidden_reasoning": 18})


def test_responses_calls_with_tools_are_scored(primary, reference, serve):
    proxy = serve("--primary", primary, "--reference", reference)
    options = {
        "model": MODEL,
        "temperature": 0,
        "max_output_tokens": 120,
        "tools": [TOOLS[0] | {"type": "function"}],
    }
    with openai.OpenAI(base_url=proxy.url + "/v1", api_key="unused") as client:
        question = [{"role": "user", "content": "Tell me about tides."}]
        output = client.responses.create(input=question, **options).output
        result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "None found."}
        list(client.responses.create(input=[*question, *output, result, *question], stream=True, **options))
    assert proxy.settled(2) == {"scored": 2}
    assert all(each["gap"] < 0.03 and not each["prompt_mismatch"] for each in proxy.comparisons(2))
