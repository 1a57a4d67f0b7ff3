"""Verdicts as the operator meets them: on the admin port, and in the log."""

import itertools
from codecs import BOM_UTF8

import pytest

from tests.support.running import chat, until
from tests.support.scripted import says, whole_answer, with_logprobs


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
    status = proxy.send(40)
    assert (status["verdict"], status["causes"]) == ("drift", ["decoding"])
    assert "on replica pod__c_" in status["pairs"][0]["summary"]
    assert proxy.metric("verdict", verdict="drift") == proxy.metric("replica_drift", replica="pod__c_") == 1
    assert proxy.metric("checks_total", check="special_token", result="failed") == 10
    until(lambda: [line for line in proxy.events("verdict") if line["causes"] == ["decoding"]])

    primary.script = lambda seen, wire: wire.reply(
        whole_answer("Hi"), headers=[("X-Pod", f'pod "{next(turns)}"')]
    )
    assert proxy.send(100)["verdict"] == "inconclusive"  # With no reference, nothing is ok.


def test_ok_turns_inconclusive_when_the_reference_goes_down(scripted, serve):
    reference = scripted(with_logprobs("Hello"))
    proxy = serve("--primary", scripted(says("Hello")).url, "--reference", reference.url)
    assert proxy.send(20)["verdict"] == "ok"
    reference.script = lambda seen, wire: wire.reset()
    assert proxy.send(3)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("self_test", "verdict"), [(says("Red."), "drift"), (says("!!!!!!"), "inconclusive")]
)
def test_a_reference_that_fails_its_self_test_does_not_blame_the_primary(scripted, serve, self_test, verdict):
    reference = scripted(with_logprobs("Hello"))
    reference.self_test = self_test
    assert (
        serve("--primary", scripted(says("He?")).url, "--reference", reference.url).send(20)["verdict"]
        == verdict
    )


def test_a_baseline_is_saved_only_when_asked_and_holds_after_a_restart(scripted, serve, tmp_path):
    arguments = ("--primary", scripted(says("He?")).url, "--data-dir", tmp_path / "data")
    arguments += ("--reference", scripted(with_logprobs("Hello", rival_gap=0.5)).url)
    proxy = serve(*arguments)
    assert proxy.send(40)["causes"] == ["unexplained"]

    def save(**options):
        return proxy.admin.post("/api/baseline", **options)

    assert "accept unexplained" in save().json()["error"]["message"]
    assert save(json={"accept": ["sampling"]}).status_code == save(content="{").status_code == 400
    assert save(json={"accept": ["unexplained"]}, headers={"Origin": "http://example.com"}).status_code == 403
    assert proxy.admin.get("/api/baselines").json() == {"format": 1, "baselines": []}
    assert proxy.admin.post("/api/accept", json={"causes": ["stop"]}).status_code == 409

    assert proxy.admin.post("/api/accept", json={"causes": ["unexplained"]}).status_code == 200
    exported = proxy.admin.get("/api/baselines").content
    for each in (proxy, serve(*arguments)):
        (pair,) = each.send(40)["pairs"]
        assert (pair["verdict"], pair["calibrated"], pair["accepted"]) == ("ok", True, ["unexplained"])

    assert proxy.admin.delete("/api/baseline").json()["baselines"] == []
    assert proxy.send(40)["causes"] == ["unexplained"]
    assert proxy.admin.post("/api/baselines", content=BOM_UTF8 + exported).content == exported
    assert proxy.status()["pairs"][0]["calibrated"]


def test_a_primary_that_hides_its_models_is_not_taken_to_serve_just_one(scripted, serve):
    proxy = serve("--primary", scripted(models=[]).url, "--reference", scripted().url)
    for count, name in enumerate(["alias", "another", "another"], 1):
        proxy.post(chat(model=name))
        reasons = proxy.settled(count)
    assert reasons == {"generated": 1, "unknown_model": 2}


@pytest.mark.parametrize(
    ("second", "odd"),
    [
        (with_logprobs("He?"), ["reference", None]),
        (with_logprobs("Hello"), ["primary", "primary"]),
        (says("Hello"), [None, None]),
    ],
    ids=["it sides with the primary", "it sides with the first", "it cannot measure"],
)
def test_a_second_reference_says_which_of_the_three_is_the_odd_one_out(scripted, serve, second, odd):
    urls = [scripted(script).url for script in (says("He?"), with_logprobs("Hello"), second)]
    proxy = serve(
        "--primary", urls[0], "--reference", f"{urls[1]} name=a", "--reference", f"{urls[2]} name=b"
    )
    pairs = sorted(proxy.send(20)["pairs"], key=lambda pair: pair["reference"])
    assert [pair["odd_one_out"] for pair in pairs] == odd
    assert ("odd one out" in proxy.admin.get("/").text) == any(odd)
