"""`driftline check`. Scripted servers give the faults; tests/engines has it on real engines."""

import itertools
import json
import threading
import zlib

import pytest

from proxy.launch.ports import free_port
from tests.support import traffic
from tests.support.running import SMOL, chat
from tests.support.scripted import DONE, delta, hangs, says, whole_answer


def hosted(version=0, ignoring=(), refusing=()):
    """An API with no logprobs, whose answer follows from the prompt and each parameter that has an effect."""

    def script(seen, wire):
        body = {name: value for name, value in seen.json.items() if name not in ignoring}
        if any(name in body for name in ("logprobs", *refusing)):
            return wire.reply({"error": {"message": "Not here"}}, 400)
        hot = body.get("temperature", 1) > 0 and body.get("top_p", 1) > 0.001
        shaping = [body.get(name) for name in ("frequency_penalty", "presence_penalty", "logit_bias")]
        text = f"{zlib.crc32(repr([version, hot, shaping, body['messages']]).encode()):x} is what I say"
        if "response_format" in body:
            text = json.dumps({"subject": text, "remark": ""})
        if body.get("stream"):
            return wire.stream([delta(content=text[:8]), delta("stop", content=text[8:]), DONE])
        choices = [whole_answer(text)["choices"][0] | {"index": index} for index in range(body.get("n", 1))]
        return wire.reply({"choices": choices})

    return script


def test_with_no_reference_a_sound_api_is_inconclusive_and_says_what_is_unverified(driftline, scripted):
    done = driftline("check", "--primary", scripted(hosted(refusing=["logit_bias"])).url, "--json")
    assert done.result == (3, "inconclusive", [])
    assert "found no fault" in done.json["summary"]
    assert {"greedy answers", "logit_bias (the primary refuses it)"} <= set(done.json["unverified"])
    assert done.err.startswith("Estimated use: about ")


@pytest.mark.parametrize(
    ("ignored", "cause", "named"),
    [
        ("presence_penalty", "sampling", "no effect: presence_penalty."),
        ("response_format", "structure", "JSON"),
    ],
)
def test_with_no_reference_an_ignored_field_is_found(driftline, scripted, ignored, cause, named):
    done = driftline("check", "--primary", scripted(hosted(ignoring=[ignored])).url, "--json")
    assert done.result == (1, "drift", [cause])
    assert named in done.json["summary"]


def test_a_snapshot_tells_whether_the_api_has_changed(driftline, scripted, tmp_path):
    api = scripted(hosted(ignoring=["presence_penalty"]))
    assert driftline("check", "--primary", api.url, "--save-snapshot", "then.json").status == 1
    assert (tmp_path / "then.json").stat().st_mode & 0o077 == 0
    against = ("check", "--primary", api.url, "--against", "then.json", "--json")
    assert driftline(*against).result == (0, "ok", [])
    api.script = hosted(ignoring=["presence_penalty", "top_p"])
    assert driftline(*against).result == (1, "drift", ["sampling"])
    api.script = hosted(version=1, ignoring=["presence_penalty"])
    assert driftline(*against).result == (1, "drift", ["unexplained"])


def test_a_run_that_was_cut_short_leaves_an_earlier_snapshot_alone(driftline, scripted, tmp_path):
    (tmp_path / "then").write_text("earlier")
    done = driftline(
        "check", "--primary", scripted(hosted()).url, "--save-snapshot", "then", "--budget", 2500
    )
    assert (done.status, (tmp_path / "then").read_text()) == (2, "earlier")


def with_logprobs(words):
    """Answers every request with these words, each nearly certain, and then an end token."""
    pieces = [*(f" {word}" for word in words), ""]
    chosen = [{"token": each, "logprob": -0.001} for each in pieces]
    entries = [each | {"top_logprobs": [each, {"token": "?", "logprob": -9}]} for each in chosen]
    choice = whole_answer("".join(pieces))["choices"][0] | {"logprobs": {"content": entries}}
    return lambda _, wire: wire.reply({"choices": [choice]})


@pytest.mark.parametrize("length", [3, 20])
@pytest.mark.parametrize(
    "command", [("check", "--requests", "rows"), ("explain", "Hi", "--set", "temperature=0")]
)
def test_a_generating_reference_shows_an_end_too_soon_or_too_late(
    driftline, scripted, tmp_path, command, length
):
    (tmp_path / "rows").write_text("\n".join(f"Question {number}" for number in range(30)))
    primary, reference = (scripted(with_logprobs(range(count))).url for count in (length, 10))
    done = driftline(*command, "--primary", primary, "--reference", reference, "--json")
    assert done.result == (1, "drift", ["stop"])


@pytest.mark.parametrize(("failing", "status"), [("once", 0), ("always", 3)])
def test_one_failure_is_tried_again_and_lasting_ones_rule_out_ok(
    driftline, scripted, tmp_path, failing, status
):
    sound, turns = with_logprobs(range(10)), itertools.count()

    def script(seen, wire):
        fails = next(turns) == 5 if failing == "once" else b"Question 2" in seen.body
        return wire.reply({}, 503) if fails else sound(seen, wire)

    (tmp_path / "rows").write_text("\n".join(f"Question {number}" for number in range(22)))
    sides = ("--primary", scripted(script).url, "--reference", scripted(sound).url)
    assert driftline("check", "--requests", "rows", *sides).status == status


def test_an_api_that_takes_only_max_completion_tokens_is_checked(driftline, scripted):
    done = driftline("check", "--primary", scripted(hosted(refusing=["max_tokens"])).url, "--json")
    assert set(done.json["reasons"]) == {"no_reference"}


def test_a_log_of_several_models_is_not_held_against_one(driftline, scripted, tmp_path):
    rows = [{"request": chat(model=name), "response": "Hello"} for name in ("big", "small")]
    (tmp_path / "log").write_text(json.dumps(rows))
    done = driftline("check", "--exchanges", "log", "--reference", scripted().url)
    assert (done.status, "big, small" in done.err) == (2, True)


def test_the_budget_is_never_passed(driftline, scripted):
    api = scripted(hosted())
    done = driftline("check", "--primary", api.url, "--budget", 1000, "--json")
    assert (done.status, done.json["summary"][:19]) == (3, "The budget ran out.")
    assert 0 < done.json["tokens_used"] <= 1000
    assert sum("logprobs" not in seen.json for seen in api.seen) < 12


def test_every_answer_that_the_budget_has_paid_for_is_judged(driftline, scripted, tmp_path):
    api = scripted(hosted())
    (tmp_path / "rows").write_text("".join(f"Question {number}\n" for number in range(20)))
    done = driftline("check", "--primary", api.url, "--requests", "rows", "--budget", 600, "--json")
    paid_for = [seen for seen in api.seen if "Question" in str(seen.json) and "logprobs" not in seen.json]
    assert done.json["summary"].startswith("The budget ran out.")
    assert done.json["requests"] == len(paid_for) > 0


def test_ctrl_c_reports_what_has_been_found(driftline, scripted):
    stuck, sound = threading.Semaphore(0), hosted()

    def script(seen, wire):
        if len(api.seen) <= 30:
            return sound(seen, wire)
        stuck.release()
        return hangs(seen, wire)

    api = scripted(script)
    done = driftline("check", "--primary", api.url, "--parallel", 1, "--json", interrupt_when=stuck.acquire)
    assert (*done.result, done.json["interrupted"]) == (3, "inconclusive", [], True)
    assert done.json["requests"] > 20


@pytest.mark.parametrize("command", [["check"], ["explain", "Hi"]])
@pytest.mark.parametrize("side", ["primary", "reference"])
@pytest.mark.parametrize("wrong", ["URL", "key", "model name"])
def test_a_wrong_url_key_or_model_name_exits_2_and_says_which(driftline, scripted, command, side, wrong):
    refusals = {"key": ({}, 401), "model name": ({"error": {"message": "No such model"}}, 404)}
    bad = (
        f"http://127.0.0.1:{free_port()}"
        if wrong == "URL"
        else scripted(lambda _, w: w.reply(*refusals[wrong])).url
    )
    sides = {"primary": scripted().url, "reference": scripted().url, side: bad}
    done = driftline(*command, "--primary", sides["primary"], "--reference", sides["reference"])
    message = done.err.splitlines()[-1]
    assert (done.status, done.out) == (2, "")
    assert message.startswith(f"driftline: {side} {bad}: ")
    assert wrong in message


def test_each_key_goes_to_its_own_backend_and_into_no_report(driftline, scripted, tmp_path):
    primary, reference = scripted(says("Hello")), scripted(says("Hello"))
    done = driftline(
        *("explain", "Hi", "--repro", "script.py", "--html", "page.html"),
        *("--primary", f"{primary.url} key_env=ONE", "--reference", f"{reference.url} key_env=TWO"),
        env={"ONE": "sk-one", "TWO": "sk-two"},
    )
    assert {seen.header("authorization") for seen in primary.seen} == {"Bearer sk-one"}
    assert {seen.header("authorization") for seen in reference.seen} == {"Bearer sk-two"}
    assert "sk-" not in done.out + (tmp_path / "script.py").read_text() + (tmp_path / "page.html").read_text()


def test_a_row_with_side_effects_is_not_sent(driftline, scripted, tmp_path):
    api = scripted(hosted())
    (tmp_path / "rows").write_text(
        json.dumps({"messages": [{"role": "user", "content": "Keep"}], "store": True})
    )
    assert driftline("check", "--primary", api.url, "--requests", "rows", "--json").json["reasons"] == {
        "side_effects": 1
    }
    assert not any(b"Keep" in seen.body for seen in api.seen)


@pytest.mark.engines
def test_logged_answers_are_scored_with_no_primary(driftline, smol, tmp_path):
    def check(name, **served_with):
        rows = [
            {
                "request": body,
                "response": smol.http.post("/v1/chat/completions", json=body | served_with).text,
            }
            for body in traffic.requests(18, temperatures=(0,), max_tokens=10, model=SMOL)
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return driftline(
            "check", "--exchanges", name, "--reference", smol.url, "--json", "--html", "report.html"
        )

    assert check("healthy").result == (0, "ok", [])
    faulty = check("faulty", repetition_penalty=1.5)
    assert faulty.result == (1, "drift", ["sampling"])
    assert "Finding: " in (tmp_path / "report.html").read_text()

    (tmp_path / "report.json").write_text(faulty.out)
    again = driftline("check", "--primary", smol.url, "--requests", "report.json", "--json")
    assert again.json["requests"] == len(faulty.json["findings"])
