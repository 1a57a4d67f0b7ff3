"""Rebuilding what a model wrote from its parsed reasoning and tool calls."""

import json
from dataclasses import replace

import pytest

from backends.answer import Choice, ToolCall
from backends.model.reply import rebuild_reply
from backends.model.template import ChatTemplate, plain_message
from tests.engines.teach_markup import TEMPLATE

BODY = {"messages": [{"role": "user", "content": "Hi"}]}
AS_XML = (
    "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}<function={{ c.function.name }}>"
    "{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>{{ v }}</parameter>{% endfor %}"
    "{% endfor %}<|im_end|>{% endfor %}"
)
DROPS_REASONING = "{% for m in messages %}{{ m.content }}{% endfor %}{{ opening if add_generation_prompt }}"


@pytest.fixture
def rebuilt(smol_files):
    def rebuild(template, opening="", body=(), **fields):
        files = replace(smol_files, templates={"default": ChatTemplate(template, {"opening": opening})})
        reply = rebuild_reply(files, BODY | dict(body), Choice(**fields))
        return reply and (reply.text, [reply.text.encode()[slice(*each)].decode() for each in reply.verbatim])

    return rebuild


def call(**arguments):
    return [ToolCall("look", json.dumps(arguments))]


@pytest.mark.parametrize("edge", ["", "\n"])
def test_the_frame_is_the_templates_whatever_space_a_parser_leaves(rebuilt, edge):
    assert rebuilt(TEMPLATE, reasoning=f"{edge}Né?{edge}", content=f"{edge}Yes.") == (
        "<think>\nNé?\n</think>\n\nYes.",
        ["Né?", "Yes."],
    )


def test_reasoning_that_was_cut_off_is_not_closed(rebuilt):
    assert rebuilt(TEMPLATE, reasoning="Let me", finish_reason="length") == ("<think>\nLet me", ["Let me"])


def test_of_a_call_only_what_has_one_spelling_is_verbatim(rebuilt):
    text, verbatim = rebuilt(TEMPLATE, tool_calls=call(q='say "né"', deep=[{"n": 3}], share=0.5, on=True))
    assert (text.startswith("<tool_call>"), text.endswith("</tool_call>")) == (True, True)
    assert verbatim == ["look", "say ", "n", "3"]


def test_a_call_is_written_in_the_models_own_format(rebuilt):
    expected = "<function=look><parameter=q>tides</parameter>"
    assert rebuilt(AS_XML, tool_calls=call(q="tides")) == (expected, ["look", "tides"])


@pytest.mark.parametrize(("opening", "written"), [("<think>\n", ""), ("", "<think>\n")])
def test_a_template_that_drops_reasoning_gets_the_usual_marks(rebuilt, opening, written):
    text, _ = rebuilt(DROPS_REASONING, opening, reasoning="Hm.", content="Yes.")
    assert text == f"{written}Hm.\n</think>\n\nYes."


def test_reasoning_that_is_only_space_keeps_its_marks(rebuilt):
    assert rebuilt(DROPS_REASONING, reasoning="\n\n", content="n") == ("<think>\n\n</think>\n\nn", ["n"])


def test_a_value_is_found_where_it_stands_though_its_key_has_it_too(smol_files):
    files = replace(smol_files, templates={"default": ChatTemplate(TEMPLATE, {})})
    reply = rebuild_reply(files, BODY, Choice(tool_calls=call(path="path", odd="\ud83d")))
    assert reply.text[: reply.verbatim[1][0]].endswith('{"path": "')


def test_what_a_grammar_may_have_forced_or_a_parser_moved_is_not_verbatim(rebuilt):
    strict = {"tools": [{"function": {"name": "look", "strict": True}}]}
    _, verbatim = rebuilt(AS_XML, body=strict, content="Let me see.", tool_calls=call(q="tides"))
    assert verbatim == [" me see.", "look"]


def test_a_template_that_knows_no_calls_rebuilds_none(rebuilt):
    assert rebuilt(DROPS_REASONING, tool_calls=call(q="tides")) is None


def test_earlier_reasoning_reaches_a_template_under_both_names():
    message = plain_message({"role": "assistant", "reasoning": "Hm."}, knows_developer=False)
    assert message["reasoning_content"] == "Hm."
