"""What differs between engines while serving: rate limits, adapters and the layout of tools."""

import itertools
import json
import time

import pytest

from backends.model.loading import load_model_files
from backends.model.tools import as_llamacpp, as_sglang, as_vllm
from backends.request import request_of
from tests.support import tiny
from tests.support.running import chat
from tests.support.scripted import MODEL, says, whole_answer


def test_a_hosted_api_is_left_alone_for_as_long_as_it_asks_and_loses_no_shadow(scripted, serve):
    asked_at, turns = [], itertools.count()

    def limited(seen, wire):
        asked_at.append(time.monotonic())
        says("Hello there")(seen, wire) if next(turns) else wire.reply({}, 429, [("Retry-After", "1")])

    hosted = scripted(limited)
    reference = f"{hosted.url}/v1beta/openai/ concurrency=1 requests_per_minute=3"
    hosted.script = lambda seen, wire: limited(seen, wire) if seen.body else wire.reply([{"id": MODEL}])
    proxy = serve("--primary", scripted().url, "--reference", reference)
    assert proxy.send(3)["pairs"][0]["reasons"] == {"generated": 2, "over_budget": 1}
    assert asked_at[1] - asked_at[0] >= 1
    assert {seen.target for seen in hosted.seen} == {
        "/v1beta/openai/models",
        "/v1beta/openai/chat/completions",
    }


def test_an_adapter_is_found_however_it_is_chosen_and_never_replaced_by_the_base_model(scripted, serve):
    def sglang():
        cards = [{"id": MODEL, "owned_by": "sglang"}, {"id": "pirate", "parent": MODEL, "root": "/pirate"}]
        return scripted(lambda seen, wire: wire.reply(whole_answer("Arr")), models=cards)

    reference = sglang()
    proxy = serve("--primary", sglang().url, "--reference", reference.url)
    choices = [
        {"model": f"{MODEL}:pirate"},
        {"lora_path": "pirate"},
        {"lora_request": {"lora_name": "pirate"}},
    ]
    for fields in (*choices, {"lora_path": "poet"}):
        status = proxy.send(1, **fields)
    reasons = {pair["model"]: pair["reasons"] for pair in status["pairs"]}
    assert reasons == {f"{MODEL}:pirate": {"generated": 3}, MODEL: {"unknown_model": 1}}
    assert [seen.json["model"] for seen in reference.seen] == [f"{MODEL}:pirate"] * 3


@pytest.mark.parametrize(("layout", "extra"), [(as_llamacpp, 0), (as_sglang, 0), (as_vllm, 1000)])
def test_an_engines_own_layout_of_tools_is_no_fault_of_the_template(scripted, serve, tmp_path, layout, extra):
    folder = tiny.write_files(tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ tools | tojson }}" + tiny.TEMPLATE)
    tools = [{"function": {"parameters": {"type": "object"}, "name": "look"}, "type": "function"}]
    asked = chat(tools=tools, tool_choice="none")
    (read,) = load_model_files(str(folder)).prompt_ids(request_of(chat(tools=layout(asked))))
    answer = json.dumps(whole_answer("Hello") | {"usage": {"prompt_tokens": len(read) + extra}}).encode()
    proxy = serve("--primary", scripted(lambda seen, wire: wire.reply(answer)).url, "--model", folder)
    proxy.post(asked)
    proxy.settled(1)
    counts = [
        proxy.metric("checks_total", check="prompt_length", result=each) for each in ("passed", "failed")
    ]
    assert counts == [not extra, bool(extra)]
