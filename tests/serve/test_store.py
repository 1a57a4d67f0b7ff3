"""What outlives a process, and what must not."""

import contextlib
import itertools
import resource
import threading

import httpx
import psutil
import pytest

from proxy.store.database import FIGURES, opened
from tests.support.running import chat, is_gone, until
from tests.support.scripted import says, whole_answer, with_logprobs

HOSTILE = "<script>alert(1)</script>\x1b[2J\x9b secret-in"


@pytest.fixture
def drifting(scripted, tmp_path):
    """The arguments for a primary that picks a token far behind the reference's best."""
    numbers = itertools.count()
    primary = scripted(
        lambda seen, wire: wire.reply(whole_answer("He?" + HOSTILE) | {"id": f"cmpl-{next(numbers)}"})
    )
    reference = scripted(with_logprobs("HeX"))
    return ["--primary", primary.url, "--reference", reference.url, "--data-dir", tmp_path / "data"]


def test_after_kill_9_under_load_the_store_opens_and_the_verdict_is_unchanged(serve, drifting, scripted):
    proxy = serve(*drifting)

    def load():
        with contextlib.suppress(httpx.TransportError):
            for number in range(100_000):
                proxy.post(chat(f"#{number}", temperature=0))

    loading = threading.Thread(target=load)
    loading.start()
    before = until(lambda: (status := proxy.status())["verdict"] == "drift" and status)["pairs"][0]
    processes = [*psutil.Process(proxy.process.pid).children(), psutil.Process(proxy.process.pid)]
    for process in processes:
        process.kill()
    loading.join()
    until(lambda: all(map(is_gone, processes)))

    with opened(drifting[-1]) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    again = serve(*drifting)
    (after,) = again.status()["pairs"]
    assert (after["verdict"], after["causes"]) == ("drift", before["causes"])
    assert after["drifts"][0]["since"] == before["drifts"][0]["since"]
    changes = again.admin.get("/api/history").json()["pairs"][0]["changes"]
    assert [change["verdict"] for change in changes].count("drift") == 1
    assert again.admin.get("/api/findings").json()["findings"][0]["cause"] == "unexplained"

    other = serve("--primary", scripted().url, *drifting[2:])
    assert other.status()["pairs"] == []  # What one primary did says nothing about another.


def test_promise_6_content_is_kept_only_while_captured_and_stays_text(serve, drifting, driftline):
    proxy, data = serve(*drifting), drifting[-1]
    body = chat(HOSTILE, temperature=0)

    def shadow():
        total = sum(proxy.status()["shadows"].values())
        reply = proxy.post(body)
        proxy.settled(total + 1)
        found = proxy.admin.get("/api/findings/" + reply.headers["x-driftline-id"]).json()
        assert found == proxy.admin.get("/api/findings/" + reply.json()["id"]).json()
        return found

    def holding_content():
        return [path.name for path in data.iterdir() if b"secret-in" in path.read_bytes()]

    proxy.send(15)
    bare = shadow()
    assert (bare["verdict"], bare["findings"], holding_content()) == ("drift", [], [])
    assert "not captured" in driftline("explain", "--id", bare["entries"][0]["id"], "--data-dir", data).out

    proxy.admin.post("/api/capture", json={"seconds": 600})
    kept = shadow()
    assert (kept["findings"][0]["request"], holding_content()) == (body, ["content.db"])
    assert {path.stat().st_mode & 0o077 for path in (data, *data.iterdir())} == {0}
    assert proxy.admin.get("/api/captures").json() == {"findings": kept["findings"]}
    shown = driftline("explain", "--id", kept["entries"][0]["completion_id"], "--data-dir", data)
    assert shown.status == 1
    assert r"<script>alert(1)</script>\x1b[2J\x9b" in shown.out
    assert not {"\x1b", "\x9b"} & set(shown.out + shown.err)
    assert "secret-in" not in proxy.log

    proxy.admin.post("/api/capture", json={"seconds": 0})
    assert shadow()["findings"] == []
    proxy.admin.delete("/api/captures")
    assert holding_content() == []
    assert "no stored shadow" in driftline("explain", "--id", "absent", "--data-dir", data).err


def test_captured_content_expires_by_itself(serve, drifting):
    proxy = serve(*drifting, "--capture", env={"DRIFTLINE_CAPTURE_HOURS": str(2 / 3600)})
    proxy.send(1)
    until(lambda: (drifting[-1] / "content.db").exists())
    until(lambda: not (drifting[-1] / "content.db").exists())


@pytest.mark.skipif(not psutil.LINUX, reason="needs prlimit")
def test_promise_2_a_full_disk_costs_findings_and_neither_answers_nor_verdicts(serve, drifting):
    proxy = serve(*drifting, "--capture")
    proxy.status()
    monitor, unlimited = proxy.child("monitor"), resource.RLIM_INFINITY
    monitor.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    assert proxy.send(30)["verdict"] == "drift"
    assert "Findings and history are being lost" in proxy.admin.get("/").text
    assert proxy.metric("store_errors_total") > 0
    assert proxy.admin.post("/api/accept", json={"causes": ["unexplained"]}).status_code in (409, 503)
    assert proxy.admin.get("/api/findings").json() == {"findings": []}

    monitor.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    proxy.send(1)
    assert len(proxy.admin.get("/api/findings").json()["findings"]) == 1
    monitor.kill()
    assert proxy.status()["verdict"] == "drift"


def test_a_data_dir_that_cannot_be_one_stops_the_start(driftline, tmp_path):
    (tmp_path / FIGURES).touch()
    refused = driftline("serve", "--primary", "http://127.0.0.1:1", "--data-dir", tmp_path / FIGURES)
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    assert "data_dir" in refused.err


def test_a_default_data_dir_that_cannot_be_written_stops_nothing(scripted, serve):
    proxy = serve("--primary", scripted(says("Hi")).url, env={"XDG_DATA_HOME": "/dev/null"})
    assert "/dev/null" in proxy.send(1)["store_error"]


def test_neither_a_twin_nor_a_store_that_is_away_for_a_while_costs_the_verdict(serve, drifting):
    proxy, twin, data = serve(*drifting), serve(*drifting), drifting[-1]
    twin.status()
    assert proxy.send(20)["verdict"] == "drift"
    twin.send(1)
    twin.close()
    monitor = proxy.child("monitor")
    data.rename(data.with_name("away"))
    data.touch()
    monitor.kill()
    until(lambda: is_gone(monitor))
    assert proxy.send(1)["verdict"] == "inconclusive"
    data.unlink()
    data.with_name("away").rename(data)
    until(lambda: proxy.status()["verdict"] == "drift", 10)
