"""The checks that need no reference, and those of the prompt."""

import json
import re

import pytest

from backends.answer import Answer, Choice, Token, ToolCall, Usage
from backends.description import Description
from backends.engines.vllm import Vllm
from backends.parameters import resolve
from backends.request import parse_request
from proxy.compare.case import Case
from proxy.compare.checks.prompt import Prompt
from proxy.compare.examine import examine
from proxy.messages import Body, Exchange
from tests.support.running import chat

OBJECT = {"response_format": {"type": "json_object"}}
TOOLS = {"tools": [{"type": "function", "function": {"name": "add", "parameters": {"required": ["a"]}}}]}
WORDS = re.findall(r"\w+", "The sky over the old harbour was as grey as it had ever been")


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def request_of(content="Hi", **fields):
    return parse_request("chat", json.dumps(chat(content) | fields).encode())


def failed(files, fields, choice, usage=None):
    request = request_of(**fields)
    parameters = resolve(request, {}, {}, Vllm.dialect, Description())
    answer = Answer([Choice(**{"finish_reason": "stop"} | choice)], usage or Usage())
    case = Case(request, answer, parameters, files, Vllm.dialect, Vllm.dialect.chain, 2048)
    exchange = Exchange("id", "m", "chat", Body(b""), Body(b""), False, 0, "")
    return [check.value for check, reading in examine(exchange, case).readings.items() if reading.value]


@pytest.mark.parametrize(
    ("fields", "choice", "check"),
    [
        ({}, {"content": " "}, "empty"),
        ({"stop": "\n"}, {"content": ""}, None),
        ({"stop": "END"}, {"content": "a END b c"}, "stop_string"),
        ({"stop": "END"}, {"content": "a END"}, None),
        ({}, {"content": "So" + "!" * 60, "finish_reason": "length"}, "loop"),
        ({}, {"content": "Title\n" + "=" * 60 + "\nText", "finish_reason": "length"}, None),
        ({}, {"content": "Hi \ufffd\ufffd\ufffd!"}, "replacement"),
        ({}, {"content": "Hi \ufffd\ufffd", "finish_reason": "length"}, None),
        ({}, {"content": "Hi 😀 \ufffd\ufffd!"}, None),
        ({"content": "What is \ufffd?"}, {"content": "It is \ufffd\ufffd."}, None),
        ({}, {"content": "Hi<|im_end|>"}, "special_token"),
        ({"content": "What is <|im_end|>?"}, {"content": "<|im_end|> ends a turn"}, None),
        ({}, {"content": "".join(WORDS), "deltas": WORDS}, "spaces"),
        ({}, {"content": " ".join(WORDS), "deltas": [word + " " for word in WORDS]}, None),
        ({}, {"content": "你好世界" * 5, "deltas": list("你好世界" * 5)}, None),
        (OBJECT, {"content": 'Sure: {"a": 1}'}, "format"),
        (OBJECT, {"content": "Sure, here", "finish_reason": "length"}, "format"),
        (OBJECT, {"content": '{"a": [1, "b', "finish_reason": "length"}, None),
        (with_schema({"required": ["b"]}), {"content": '{"a": 1}'}, "format"),
        (with_schema({"$ref": "#"}), {"content": "{}"}, None),
        (with_schema({"$ref": "elsewhere.json"}), {"content": "{}"}, None),
        (with_schema({"type": 5}), {"content": "{}"}, None),
        (TOOLS, {"tool_calls": [ToolCall("add", '{"a": 1')]}, "tool_call"),
        (TOOLS, {"tool_calls": [ToolCall("add", '{"a": 1')], "finish_reason": "length"}, None),
        (TOOLS, {"tool_calls": [ToolCall("sub", "{}")]}, "tool_call"),
        (TOOLS, {"tool_calls": [ToolCall("add", "{}")]}, None),
        (TOOLS | {"tool_choice": "required"}, {"tool_calls": [ToolCall("add", "{}")]}, "forced_call"),
        (TOOLS, {"content": '<tool_call> {"name": "add"}'}, "tool_call"),
        ({"repeat_penalty": 1.2}, {"content": "Hi"}, "parameters"),
    ],
)
@pytest.mark.parametrize("has_files", [True, False])
def test_each_fault_fails_its_own_check_and_what_only_resembles_it_fails_none(
    smol_files, has_files, fields, choice, check
):
    assert failed(smol_files if has_files else None, fields, choice) == ([check] if check else [])


def test_text_is_held_against_the_logprobs_that_came_with_it(smol_files):
    tokens = [Token(piece, -1) for piece in (b"Hi", b" there", b"<|im_end|>")]
    assert failed(smol_files, {}, {"content": "Hi there", "tokens": tokens}) == []
    assert failed(smol_files, {}, {"content": "Hi where", "tokens": tokens}) == ["text"]


@pytest.mark.parametrize(
    ("prompt", "written", "checks"), [(10, 200, 1), (10, 16, 1), (10, 64, 0), (2030, 16, 0)]
)
def test_max_tokens_must_be_kept_to_unless_the_context_ends_first(prompt, written, checks):
    choice = {"content": "Hi", "finish_reason": "length"}
    assert failed(None, {"max_tokens": 64}, choice, Usage(prompt, written)) == ["length_limit"] * checks


def prompt_of(files, content="Tell me of secret foxes.", context=None, quoting=False):
    request = request_of(content)
    return Prompt(request, files, files.prompt_ids(request)[0], context, quoting)


def test_another_prompt_is_put_down_to_one_stage_with_the_place_where_it_parts(smol_files):
    prompt = prompt_of(smol_files)
    by_letter = [token for letter in "fox" for token in smol_files.vocabulary.encode(letter)]
    at = prompt.tokens.index(smol_files.vocabulary.id_of(b" foxes"))
    split = [*smol_files.vocabulary.encode(" "), *by_letter, *smol_files.vocabulary.encode("es")]
    for theirs, check, place in [
        (prompt.tokens[:-1], "template", "after the last message"),
        (prompt.tokens[:1] + prompt.tokens, "template", "after token 1 of 36, before message 1"),
        (prompt.tokens[:at] + split + prompt.tokens[at + 1 :], "tokenizer", "inside message 1"),
    ]:
        ((found, reading),) = prompt.compare(theirs).items()
        assert found == check
        assert place in reading.detail
        assert "fox" not in reading.detail


def test_capturing_also_quotes_the_difference(smol_files):
    prompt = prompt_of(smol_files, quoting=True)
    assert prompt.compare(prompt.tokens[:-1])["template"].detail.endswith("('\\n' against '')")


def test_a_prompt_that_lost_its_middle_is_truncation_and_so_is_an_answer_beyond_the_context(smol_files):
    prompt = prompt_of(smol_files, "word " * 600, context=256)
    assert [*prompt.compare(prompt.tokens[:4] + prompt.tokens[-252:])] == ["truncation"]
    assert prompt.check(None, None)["truncation"].value


def test_a_custom_templates_signature_does_not_depend_on_what_is_said(smol_files):
    prompts = [prompt_of(smol_files, text) for text in ("Good day", "Something else entirely")]
    assert len({each.compare(each.tokens[:-1])["template"].signatures for each in prompts}) == 1
