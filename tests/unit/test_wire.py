import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.answer import Token, ToolCall, Usage
from backends.errors import BackendError, BadAnswer
from backends.events import event_data
from backends.wire import parse_answer
from tests.support.scripted import DONE, delta, event

STREAM = b"".join(
    [
        b": ping\n\n",
        delta(role="assistant", content=None),
        delta(reasoning="Hm, "),
        delta(index=1, content="Zwei"),
        delta(reasoning_content="é"),
        delta(content="Hi 😀\u2028"),
        delta(tool_calls=[{"index": 1, "function": {"name": "g", "arguments": "["}}]),
        delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": "{"}}]),
        delta(tool_calls=[{"index": 1, "function": {"name": "g", "arguments": "]"}}]),
        delta("length", index=1, content="!"),
        delta("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": "}"}}]),
        event({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 9}}),
        DONE,
    ]
)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_content_reasoning_tool_calls_choices_and_usage_are_reassembled(newline, prefix):
    answer = parse_answer(prefix + STREAM.replace(b"\n", newline), streamed=True)
    first, second = answer.choices
    assert (first.reasoning, first.content, first.finish_reason) == ("Hm, é", "Hi 😀\u2028", "tool_calls")
    assert first.tool_calls == [ToolCall("f", "{}"), ToolCall("g", "[]")]
    assert (second.index, second.content, second.finish_reason) == (1, "Zwei!", "length")
    assert (answer.usage, answer.finished) == (Usage(3, 9), True)


def test_a_stream_cut_at_any_point_is_a_prefix_and_finished_only_if_nothing_is_missing():
    whole = parse_answer(STREAM, streamed=True)
    endings = set()
    for at in range(len(STREAM) + 1):
        part = parse_answer(STREAM[:at], streamed=True)
        assert all(whole.choices[c.index].content.startswith(c.content) for c in part.choices)
        assert part.finished == (part.choices == whole.choices)
        endings.add(part.finished)
    assert endings == {False, True}


def test_events_follow_the_standard():
    stream = b"event: x\nid: 1\ndata:a\ndata:  b\n\n\n:comment\n\ndata:\n\ndata: unfinished\n"
    assert list(event_data(stream)) == [b"a\n b"]


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1))
def test_any_text_in_any_pieces_comes_back_whole(pieces):
    stream = b"".join(delta(content=piece) for piece in pieces) + DONE
    assert parse_answer(stream, streamed=True).choices[0].content == "".join(pieces)


@given(st.integers(0, len(STREAM) - 1), st.binary(max_size=4))
def test_a_damaged_stream_is_read_or_refused_and_never_crashes(at, damage):
    with contextlib.suppress(BackendError):
        assert isinstance(parse_answer(STREAM[:at] + damage + STREAM[at + 1 :], streamed=True).finished, bool)


def test_both_shapes_of_logprobs_read_alike():
    others = [{"token": "b", "logprob": -2.0}, {"token": "a", "logprob": -0.5}]
    chat = {"content": [{"token": "b", "bytes": [98], "logprob": -2.0, "top_logprobs": others}]}
    legacy = {"tokens": ["b"], "token_logprobs": [-2.0], "top_logprobs": [{"b": -2.0, "a": -0.5}]}
    for logprobs in (chat, legacy):
        body = json.dumps({"choices": [{"text": "b", "logprobs": logprobs}]}).encode()
        (token,) = parse_answer(body, streamed=False).choices[0].tokens
        assert token == Token(b"b", -2.0, None, (Token(b"a", -0.5), Token(b"b", -2.0)))


def test_an_error_about_an_answer_does_not_quote_it():
    with pytest.raises(BadAnswer) as raised:
        parse_answer(b'{"choices": "secret"}', streamed=False)
    assert "secret" not in str(raised.value)
