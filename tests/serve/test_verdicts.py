"""Verdicts as the operator meets them: on the admin port, in the log and in the baselines file."""

import itertools
import json
import subprocess

import pytest

from tests.support.running import DRIFTLINE, chat, until
from tests.support.scripted import says, whole_answer


def with_logprobs(text, rival_gap=5.0):
    """A script whose every token has "?" as its runner-up."""
    entries = [
        {
            "token": word,
            "logprob": -0.5,
            "top_logprobs": [{"token": word, "logprob": -0.5}, {"token": "?", "logprob": -0.5 - rival_gap}],
        }
        for word in text
    ]
    answer = whole_answer(text)
    answer["choices"][0]["logprobs"] = {"content": entries}
    return lambda seen, wire: wire.reply(answer)


def send(proxy, count, **fields):
    total = sum(proxy.status()["shadows"].values())
    for number in range(total, total + count):
        proxy.post(chat(f"#{number}", temperature=0, **fields))
    proxy.settled(total + count)
    return proxy.status()


def test_with_no_traffic_the_verdict_is_inconclusive(scripted, serve):
    status = serve("--primary", scripted().url, "--reference", scripted().url).status()
    assert (status["verdict"], status["causes"]) == ("inconclusive", [])


def test_the_checks_that_need_no_reference_run_without_one_and_name_the_replica(scripted, serve):
    turns = itertools.cycle("abcd")

    def script(seen, wire):
        replica = next(turns)
        wire.reply(
            whole_answer("Hi<|im_end|>" if replica == "c" else "Hi"), headers=[("X-Pod", f'pod "{replica}"')]
        )

    primary = scripted(script)
    proxy = serve("--primary", primary.url, "--replica-header", "x-pod")
    status = send(proxy, 40)
    assert (status["verdict"], status["causes"]) == ("drift", ["decoding"])
    assert "on replica pod__c_" in status["pairs"][0]["summary"]
    assert proxy.metric("verdict", verdict="drift") == proxy.metric("replica_drift", replica="pod__c_") == 1
    assert proxy.metric("checks_total", check="special_token", result="failed") == 10
    until(lambda: [line for line in proxy.events("verdict") if line["causes"] == ["decoding"]])

    primary.script = lambda seen, wire: wire.reply(
        whole_answer("Hi"), headers=[("X-Pod", f'pod "{next(turns)}"')]
    )
    assert send(proxy, 100)["verdict"] == "inconclusive"  # With no reference, nothing is ok.


def test_ok_turns_inconclusive_when_the_reference_goes_down(scripted, serve):
    reference = scripted(with_logprobs("Hello"))
    proxy = serve("--primary", scripted(says("Hello")).url, "--reference", reference.url)
    assert send(proxy, 20)["verdict"] == "ok"
    reference.script = lambda seen, wire: wire.reset()
    assert send(proxy, 3)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("self_test", "verdict"), [(says("Red."), "drift"), (says("!!!!!!"), "inconclusive")]
)
def test_a_reference_that_fails_its_self_test_does_not_blame_the_primary(scripted, serve, self_test, verdict):
    reference = scripted(with_logprobs("Hello"))
    reference.self_test = self_test
    assert (
        send(serve("--primary", scripted(says("He?")).url, "--reference", reference.url), 20)["verdict"]
        == verdict
    )


def test_a_baseline_is_saved_only_when_asked_and_holds_after_a_restart(scripted, serve, tmp_path):
    arguments = ("--primary", scripted(says("He?")).url, "--data-dir", tmp_path / "data")
    arguments += ("--reference", scripted(with_logprobs("Hello", rival_gap=0.5)).url)
    proxy = serve(*arguments)
    assert send(proxy, 40)["causes"] == ["unexplained"]

    def save(**options):
        return proxy.admin.post("/api/baseline", **options)

    assert "accept unexplained" in save().json()["error"]["message"]
    assert save(json={"accept": ["sampling"]}).status_code == save(content="{").status_code == 400
    assert save(json={"accept": ["unexplained"]}, headers={"Origin": "http://example.com"}).status_code == 403
    assert not (tmp_path / "data").exists()

    assert save(json={"accept": ["unexplained"]}).status_code == 200
    assert json.loads((tmp_path / "data/baselines.json").read_text())["format"] == 1
    for each in (proxy, serve(*arguments)):
        (pair,) = send(each, 40)["pairs"]
        assert (pair["verdict"], pair["calibrated"], pair["accepted"]) == ("ok", True, ["unexplained"])


@pytest.mark.parametrize(("text", "named"), [('{"format": 2}', "format 2"), ("{", "not a baselines file")])
def test_a_baselines_file_that_cannot_be_read_stops_the_start_and_is_left_alone(tmp_path, text, named):
    (tmp_path / "baselines.json").write_text(text)
    command = [DRIFTLINE, "serve", "--primary", "http://127.0.0.1:1", "--data-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert named in result.stderr
    assert (tmp_path / "baselines.json").read_text() == text


def test_a_primary_that_hides_its_models_is_not_taken_to_serve_just_one(scripted, serve):
    proxy = serve("--primary", scripted(models=[]).url, "--reference", scripted().url)
    for count, name in enumerate(["alias", "another", "another"], 1):
        proxy.post(chat(model=name))
        reasons = proxy.settled(count)
    assert reasons == {"generated": 1, "unknown_model": 2}
