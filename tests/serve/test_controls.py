"""Steering what is shadowed."""

import json
import threading

from proxy.shadow.breaker import FAILURES_TO_OPEN
from tests.support.running import chat, until
from tests.support.scripted import says, whole_answer


def test_pause_and_sample_apply_at_once_to_the_chosen_reference_and_outlive_the_monitor(scripted, serve):
    release = threading.Event()
    slow = scripted(lambda seen, wire: (release.wait(60), says("Hello")(seen, wire)))
    references = (
        f"--reference={slow.url} name=slow concurrency=1",
        f"--reference={scripted().url} name=quick",
    )
    proxy = serve("--primary", scripted().url, *references)

    def count(reference, reason):
        return proxy.metric("shadows_total", reference=reference, reason=reason)

    for _ in range(10):
        proxy.post()
    until(lambda: slow.seen)
    assert proxy.admin.post("/api/pause", json={"reference": "slow"}).status_code == 200
    release.set()
    assert proxy.settled(20) == {"paused": 8, "generated": 12}

    assert proxy.admin.post("/api/sample", json={"reference": "quick", "sample": 0}).status_code == 200
    proxy.child("monitor").kill()
    assert "Shadowing is paused for slow" in proxy.admin.get("/").text
    proxy.send(5)
    assert count("slow", "paused") == count("quick", "not_sampled") == 5

    proxy.admin.post("/api/resume")
    proxy.admin.post("/api/sample", json={"sample": None})
    proxy.post()
    assert proxy.settled(12)["generated"] == 2

    for path, body, status in [
        ("pause", {"reference": "absent"}, 404),
        ("pause", {"refrence": "slow"}, 400),
        ("sample", {"sample": 2}, 400),
        ("sample", {}, 400),
        ("capture", {"seconds": 1e9}, 400),
    ]:
        reply = proxy.admin.post(f"/api/{path}", json=body)
        assert (reply.status_code, bool(reply.json()["error"]["message"])) == (status, True)
    assert proxy.admin.get("/api/pause").status_code == 405
    assert not any(control["paused"] for control in proxy.status()["controls"])


def test_rules_and_a_budget_keep_requests_from_a_reference(scripted, serve, tmp_path):
    usage = {"usage": {"prompt_tokens": 90, "completion_tokens": 10}}
    primary, reference = (
        scripted(lambda seen, wire: wire.reply(whole_answer("Hi") | usage)) for _ in range(2)
    )
    settings = {
        "primary": primary.url,
        "references": [f"{reference.url} tokens_per_minute=250 concurrency=1"],
        "never": {"models": ["*-private"]},
    }
    (tmp_path / "config").write_text(json.dumps(settings))
    proxy = serve("--config", tmp_path / "config")
    proxy.post(chat("secret"), headers={"X-Driftline-Shadow": "off"})
    proxy.post(chat("secret", model="very-private"))
    for _ in range(10):
        proxy.post()
    assert proxy.settled(12) == {"opted_out": 1, "excluded": 1, "generated": 3, "over_budget": 7}
    assert (len(primary.seen), len(reference.seen)) == (12, 3)
    assert not any(b"secret" in seen.body for seen in reference.seen)


def test_a_failing_reference_is_left_alone_and_asked_again_once_it_is_well(scripted, serve):
    reference = scripted(lambda seen, wire: wire.reply({}, 500))
    proxy = serve("--primary", scripted().url, "--reference", f"{reference.url} concurrency=1")
    (pair,) = proxy.send(100)["pairs"]
    assert FAILURES_TO_OPEN <= len(reference.seen) == pair["reasons"]["reference_error"] < 20
    assert pair["reasons"]["circuit_open"] > 80
    assert "reference_error" in pair["summary"]
    reference.script = says("Hello there")
    until(lambda: proxy.send(1)["shadows"]["compared"])
    assert proxy.events("circuit opened")


def test_from_the_first_request_after_a_restart_the_controls_hold_until_their_setting_changes(
    scripted, serve, tmp_path
):
    reference = scripted()
    arguments = ("--primary", scripted().url, "--reference", reference.url, "--data-dir", tmp_path)
    first = serve(*arguments)
    first.admin.post("/api/sample", json={"sample": 0})
    first.close()
    second = serve(*arguments)
    for _ in range(30):
        second.post()
    assert second.settled(30) == {"not_sampled": 30}
    assert not reference.seen
    second.admin.post("/api/pause")
    (control,) = serve(*arguments, "--sample", 0.5).status()["controls"]
    assert (control["sample"], control["paused"]) == (0.5, True)
