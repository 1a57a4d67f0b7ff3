"""The bundled engine as the official client sees it."""

import json

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.bundled.text import TextStream
from backends.events import event_data
from tests.support.openapi import validate
from tests.support.running import CHAT, SMOL, chat

QUESTION = {"model": SMOL, "messages": [{"role": "user", "content": "What is the capital of France?"}]}
ANSWER = "The capital of France is Paris."


@pytest.fixture
def client(smol):
    with openai.OpenAI(base_url=smol.url + "/v1", api_key="unused") as client:
        yield client


def test_an_answer_ends_at_the_end_token_with_usage_and_logprobs(client):
    reply = client.chat.completions.create(**QUESTION, temperature=0, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")
    assert "".join(entry.token for entry in choice.logprobs.content) == ANSWER + "<|im_end|>"
    assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in choice.logprobs.content)
    assert reply.usage.completion_tokens == len(choice.logprobs.content)


def test_a_stream_stops_before_a_stop_string_that_spans_tokens(client):
    options = {"temperature": 0, "stop": "nce is", "stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**QUESTION, **options)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "The capital of Fra"
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "stop")
    assert last.usage.completion_tokens == 5


def test_a_seed_repeats_a_sample_and_choices_differ(client):
    def texts():
        reply = client.completions.create(model=SMOL, prompt=["One day", "My"], n=2, seed=7, max_tokens=6)
        return [choice.text for choice in reply.choices]

    first = texts()
    assert len(set(first)) == 4
    assert texts() == first


def test_legacy_completions_tokenize_by_the_file_and_give_legacy_logprobs(client):
    reply = client.completions.create(
        model=SMOL, prompt="Steps:\n\n1. mix  2 eggs", logprobs=2, temperature=0
    )
    (choice,) = reply.choices
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, choice.finish_reason) == (
        9,
        16,
        "length",
    )
    assert "".join(choice.logprobs.tokens) == choice.text
    assert choice.text[choice.logprobs.text_offset[5] :].startswith(choice.logprobs.tokens[5])


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"model": "other"}, 404, "other"),
        ({"temperature": "hot"}, 400, "temperature"),
        ({"messages": []}, 400, "messages"),
        ({"max_tokens": 9000}, 400, "context is 8192"),
        ({"logit_bias": {"999999": 1}}, 400, "999999"),
        ({"response_format": {"type": "json_object"}}, 400, "format"),
        ({"mirostat": 2}, 400, "mirostat"),
    ],
)
def test_a_bad_request_is_refused_in_openais_shape(smol, fields, status, named):
    response = smol.http.post(CHAT, json=chat() | {"model": SMOL} | fields)
    assert response.status_code == status
    assert named in response.json()["error"]["message"]


@given(st.text("ab😀"), st.lists(st.text("ab😀", min_size=1, max_size=3), max_size=1), st.integers(1, 5))
def test_text_comes_out_whole_up_to_the_stop_string_however_tokens_cut_it(text, stop, size):
    stream, data, sent = TextStream(stop), text.encode(), ""
    for at in range(0, len(data), size):
        if not stream.stopped:
            sent += stream.add(data[at : at + size], last=at + size >= len(data))
    assert sent == (text.split(stop[0])[0] if stop else text)


@pytest.mark.parametrize("logprobs", [False, True])
def test_replies_are_what_openais_description_says(smol, logprobs):
    asked = QUESTION | {"max_tokens": 3, "n": 2} | ({"logprobs": True, "top_logprobs": 2} if logprobs else {})
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    legacy = {"prompt": ["a", "b"], "max_tokens": 2, "logprobs": 2 if logprobs else None}

    def chunks(path, body):
        return map(json.loads, [*event_data(smol.http.post(path, json=body | streaming).content)][:-1])

    validate("CreateChatCompletionResponse", smol.http.post(CHAT, json=asked).json())
    for chunk in chunks(CHAT, asked):
        validate("CreateChatCompletionStreamResponse", chunk)
    validate("CreateCompletionResponse", smol.http.post("/v1/completions", json=legacy).json())
    for chunk in chunks("/v1/completions", legacy):
        for choice in chunk["choices"]:  # The description forgets that a stream has none until its end.
            choice["finish_reason"] = choice["finish_reason"] or "length"
        validate("CreateCompletionResponse", chunk)
    validate("ListModelsResponse", smol.http.get("/v1/models").json())
    validate("Model", smol.http.get(f"/v1/models/{SMOL}").json())
    validate("ErrorResponse", smol.http.post(CHAT, json={}).json())
