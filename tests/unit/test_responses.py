import json

import pytest

from backends.errors import BadAnswer, BadRequest, ServerError
from backends.responses.request import parse_as_chat
from backends.responses.wire import parse_response
from tests.support.scripted import event

USER = {"role": "user", "content": "Hi"}


def as_chat(**fields):
    return parse_as_chat(json.dumps({"model": "m", "input": "Hi", **fields}).encode())


def response(text="Hello there", **fields):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    usage = {"input_tokens": 9, "output_tokens": 3}
    return {"id": "resp_1", "status": "completed", "output": [message], "usage": usage} | fields


def whole(document, limit=None):
    return parse_response(json.dumps(document).encode(), streamed=False, limit=limit)


def streamed(*events):
    return parse_response(b"".join(b"event: x\n" + event(each) for each in events), streamed=True, limit=None)


def says(text, **fields):
    return {"type": "response.output_text.delta", "delta": text, **fields}


def test_a_call_becomes_the_chat_that_gives_the_same_prompt_and_draw():
    earlier = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Yes?"}]}
    request = as_chat(
        instructions="Be brief.",
        input=[USER, earlier, {"role": "user", "content": [{"type": "input_text", "text": "Go on"}]}],
        max_output_tokens=7,
        top_k=5,
        include=["message.output_text.logprobs"],
        top_logprobs=3,
        text={"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}},
        reasoning={"effort": "low"},
    )
    assert request.texts == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Yes?"),
        ("user", "Go on"),
    ]
    assert (request.sent, request.top_logprobs) == ({"max_tokens": 7, "top_k": 5}, 3)
    assert request.shaping == {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "n", "schema": {"type": "object"}},
        },
        "reasoning_effort": "low",
    }
    assert (request.unmodelled, request.has_side_effects) == ([], False)


@pytest.mark.parametrize(
    "fields",
    [
        {"store": True},
        {"previous_response_id": "resp_0"},
        {"conversation": {"id": "conv_0"}},
        {"prompt": {"id": "pmpt_0"}},
        {"background": True},
        {"tools": [{"type": "web_search"}]},
        {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "https://x.test/a"}]}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file_0"}]}]},
    ],
)
def test_promise_8_a_call_that_needs_the_servers_state_has_side_effects(fields):
    assert as_chat(**fields).has_side_effects


@pytest.mark.parametrize(
    "fields",
    [
        {"truncation": "auto"},
        {"max_completion_tokens": 5},
        {"tools": [{"type": "custom", "name": "f"}]},
        {"input": [USER, {"type": "reasoning", "summary": [], "encrypted_content": "x"}]},
        {"input": [USER, {"role": "assistant", "content": "Well,", "status": "incomplete"}]},
    ],
)
def test_a_call_that_engines_treat_differently_is_not_compared(fields):
    assert as_chat(**fields).unmodelled


def test_the_items_of_one_turn_with_tools_become_one_message():
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Add."}]}
    calls = [{"type": "function_call", "call_id": each, "name": "add", "arguments": "{}"} for each in "ab"]
    output = {"type": "function_call_output", "call_id": "a", "output": "4"}
    tool = {"type": "function", "name": "add"}
    request = as_chat(input=[USER, thought, *calls, output], tools=[tool], tool_choice=tool)
    _, turn, result = request.body["messages"]
    assert (turn["reasoning"], [call["id"] for call in turn["tool_calls"]]) == ("Add.", ["a", "b"])
    assert result == {"role": "tool", "tool_call_id": "a", "content": "4"}
    nested = {"type": "function", "function": {"name": "add"}}
    assert (request.shaping, request.unmodelled) == ({"tools": [nested], "tool_choice": nested}, [])


def test_the_defaults_spelled_out_change_nothing():
    plain = {"store": False, "truncation": "disabled", "tools": [], "text": {"format": {"type": "text"}}}
    request = as_chat(**plain, tool_choice="auto", previous_response_id=None, background=False)
    assert request.prompting == {"messages": [USER]}
    assert (request.unmodelled, request.has_side_effects) == ([], False)


def test_a_field_of_the_wrong_type_is_named():
    with pytest.raises(BadRequest, match="instructions"):
        as_chat(instructions=[1])


@pytest.mark.parametrize(
    ("fields", "limit", "reason"),
    [
        ({"incomplete_details": None}, None, "stop"),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, None, "length"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, None, None),
        ({"incomplete_details": None}, 3, "length"),
        ({}, None, None),
    ],
)
def test_an_end_token_is_assumed_only_where_the_engine_could_have_said_otherwise(fields, limit, reason):
    assert whole(response(**fields), limit).choices[0].finish_reason == reason


def test_a_stream_is_judged_by_what_its_deltas_said():
    entry = {"token": "Hello", "logprob": -0.5, "top_logprobs": []}
    end = {"type": "response.completed", "response": response()}
    answer = streamed(says("Hello", logprobs=[entry]), says("there"), end)
    (choice,) = answer.choices
    assert (choice.content, choice.deltas, len(choice.tokens)) == ("Hellothere", ["Hello", "there"], 1)
    assert (answer.finished, answer.id, answer.usage.prompt_tokens) == (True, "resp_1", 9)


def test_hidden_reasoning_is_not_taken_for_none():
    assert whole(response(output=[{"type": "reasoning", "summary": []}])).has_reasoning


def test_a_broken_or_failed_reply_is_no_answer():
    assert not streamed(says("Hello")).finished
    assert not whole(response(status="queued")).finished
    with pytest.raises(ServerError):
        streamed(says("Hello"), {"type": "error", "message": "no"})
    with pytest.raises(BadAnswer):
        streamed(says(7))
