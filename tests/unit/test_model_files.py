import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers

from backends.errors import BadRequest
from backends.model.loading import load_model_files
from backends.model.template import ChatTemplate
from backends.model.vocabulary import Vocabulary
from backends.request import parse_request
from tests.support import tiny
from tests.support.running import SMOL, chat


def test_text_is_split_as_tokenizer_json_says(smol_files):
    assert len(smol_files.vocabulary.encode("Steps:\n\n1. mix  2 eggs")) == 9


def test_a_chat_gives_the_prompt_that_transformers_gives(smol_files):
    body = chat("Привет 😀")
    expected = transformers.AutoTokenizer.from_pretrained(SMOL).apply_chat_template(
        body["messages"], add_generation_prompt=True
    )
    assert smol_files.prompt_ids(parse_request("chat", json.dumps(body).encode())) == [expected["input_ids"]]


@pytest.fixture(scope="module")
def sentencepiece():
    names = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "ab"]
    model = models.BPE(
        {name: i for i, name in enumerate(names)}, [("▁", "a"), ("a", "b")], byte_fallback=True
    )
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return Vocabulary(tokenizer.to_str())


@given(text=st.text("ab \né😀語"), start=st.integers(0, 3), end=st.integers(0, 30))
def test_a_continuation_keeps_its_bytes_even_when_cut_inside_a_character(
    smol_files, sentencepiece, text, start, end
):
    piece = text.encode()[start:end]
    for vocabulary in (smol_files.vocabulary, sentencepiece):
        assert vocabulary.pieces(vocabulary.encode_continuation(piece)) == piece


def test_end_tokens_and_defaults_come_from_generation_config(tmp_path):
    folder = tiny.write_files(tmp_path, eos_token_id=[7, 1], temperature=0.6, top_k=20, max_new_tokens=99)
    files = load_model_files(str(folder))
    assert set(files.end_ids) == {1, 7}
    assert files.defaults == {"temperature": 0.6, "top_k": 20, "max_tokens": 99}


def test_a_pinned_template_and_its_arguments_win_however_the_file_was_saved(tmp_path):
    (tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbf{{ bos_token }}{{ mood }}\r\n{{ messages[0].content }}")
    files = load_model_files(str(tiny.write_files(tmp_path)), None, tmp_path / "t.jinja", {"mood": "calm"})
    assert files.templates["default"].render(chat("Hi")) == "<s>calm\nHi"


def test_messages_reach_a_template_as_vllm_hands_them_over():
    call = {"function": {"name": "f", "arguments": '{"z": "<é>", "a": 1}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    source = (
        "{% for m in messages %}{{ m.role + ':' + m.content }};{% endfor %}"
        "{% generation %}{{ messages[1].tool_calls[0].function.arguments | tojson }}{% endgeneration %}"
    )
    assert (
        ChatTemplate(source, {}).render({"messages": messages})
        == 'system:a\nb;assistant:;{"z": "<é>", "a": 1}'
    )


def test_a_final_message_can_be_continued():
    body = chat("Once upon ", continue_final_message=True)
    assert ChatTemplate(tiny.TEMPLATE, {}).render(body) == "<s>user\nOnce upon "


def test_a_template_cannot_leave_its_sandbox_and_users_text_is_not_a_template():
    with pytest.raises(BadRequest):
        ChatTemplate("{{ messages.__class__.__mro__ }}", {}).render(chat())
    assert "{{ 1 + 1 }}" in ChatTemplate(tiny.TEMPLATE, {}).render(chat("{{ 1 + 1 }}"))


@pytest.mark.parametrize(
    ("fields", "rendered"),
    [
        ({}, ""),
        ({"reasoning_effort": "none"}, "False"),
        ({"reasoning_effort": "low"}, "True"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}, "False"),
    ],
)
def test_a_reasoning_effort_switches_thinking_as_it_does_in_vllm(fields, rendered):
    assert ChatTemplate("{{ enable_thinking }}", {}).render({"messages": [], **fields}) == rendered
