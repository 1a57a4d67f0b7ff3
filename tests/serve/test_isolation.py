"""Promises 2, 5 and 9: nothing behind the relay reaches a client, and everything is counted and ends."""

import contextlib
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from proxy.launch.ports import free_port
from proxy.queue.interface import ROOM
from proxy.relay.models import MAX_LABELS
from tests.support.running import CHAT, DRIFTLINE, chat, is_gone, until
from tests.support.scripted import DONE, MODEL, delta, hangs, says


def send(proxy, count):
    assert all("Hello there" in proxy.post().text for _ in range(count))


def test_promise_2_a_hung_reference_does_not_hold_the_next_request_on_the_connection(scripted, serve):
    reference = scripted(hangs)
    proxy = serve("--primary", scripted().url, "--reference", f"{reference.url} deadline=900")
    send(proxy, 1)
    until(lambda: reference.seen)
    send(proxy, 199)
    assert proxy.status()["shadows"] == {
        "compared": 0,
        "skipped": 0,
        "dropped": 0,
        "failed": 0,
        "pending": 200,
    }


def test_promise_2_the_relay_serves_and_stays_ready_with_everything_behind_it_stopped(scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", scripted().url)
    send(proxy, 1)
    proxy.settled(1)
    children = psutil.Process(proxy.process.pid).children()
    assert len(children) == 2
    for child in children:
        child.suspend()
    big = chat("x" * 1_000_000)  # More than a socket's buffer holds.
    assert all(proxy.post(big).status_code == 200 for _ in range(10))
    send(proxy, 200)
    assert proxy.admin.get("/readyz").status_code == 200
    for child in children:
        child.resume()
    assert proxy.settled(211) == {"generated": 211}


def test_promise_2_a_log_that_nobody_reads_holds_up_nothing(scripted):
    port, admin = free_port(), free_port()
    command = [DRIFTLINE, "serve", "--primary", scripted().url, "--reference", scripted().url]
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while os.write(writing, b"\n" * 4096):
            pass
    os.set_blocking(writing, True)
    process = subprocess.Popen([*command, "--port", str(port), "--admin-port", str(admin)], stderr=writing)
    try:
        until(lambda: len(psutil.Process(process.pid).children()) == 2)
        with httpx.Client(timeout=60) as http:
            assert http.post(f"http://127.0.0.1:{port}{CHAT}", json=chat()).status_code == 200
            until(lambda: http.get(f"http://127.0.0.1:{admin}/api/status").json()["shadows"]["compared"])
    finally:
        process.terminate()
        process.wait(60)
        os.close(reading)
        os.close(writing)


def test_a_killed_worker_is_restarted_and_only_what_it_held_is_dropped(scripted, serve):
    reference = scripted(hangs)
    proxy = serve("--primary", scripted().url, "--reference", f"{reference.url} concurrency=1")
    send(proxy, 10)
    until(lambda: reference.seen)
    reference.script = says("Hello there")
    proxy.child("worker").kill()
    send(proxy, 190)
    assert proxy.settled(200) == {"worker_lost": 2, "generated": 198}


def test_a_killed_monitor_is_restarted_and_misses_nothing_that_happened_meanwhile(scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", scripted().url)
    proxy.status()
    proxy.child("monitor").kill()
    send(proxy, 20)
    assert proxy.settled(20) == {"generated": 20}


def test_a_killed_child_reference_is_restarted_and_its_shadows_wait(tiny_model, scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", f"transformers:{tiny_model}")
    send(proxy, 3)
    assert proxy.settled(3, 120) == {"scored": 3}
    assert proxy.child("transformers").nice() == proxy.child("worker").nice() == 19
    proxy.child("transformers").kill()
    send(proxy, 3)
    assert proxy.settled(6, 120) == {"scored": 6}


def test_promise_5_the_backlog_is_bounded_keeps_room_for_long_prompts_and_adds_up(scripted, serve):
    release = threading.Event()
    primary = scripted()
    reference = scripted(lambda seen, wire: (release.wait(120), says("Hello")(seen, wire)))
    proxy = serve("--primary", primary.url, "--reference", reference.url)
    send(proxy, ROOM + 50)
    proxy.post(chat("long " * 5000))
    primary.script = lambda seen, wire: wire.reply({}, 500)
    proxy.post(chat("longer " * 50_000))
    assert proxy.status()["shadows"]["pending"] == ROOM + 1

    release.set()
    assert proxy.settled(ROOM + 52) == {"generated": ROOM + 1, "reference_busy": 50, "primary_error": 1}
    assert proxy.metric("requests_total", backend="primary") == proxy.metric("shadows_total") == ROOM + 52
    assert proxy.metric("queue_depth") == proxy.metric("queue_bytes") == 0


def test_promise_5_an_answer_too_large_to_keep_is_relayed_whole(scripted, serve):
    primary = scripted(lambda seen, wire: wire.stream([b"x" * 1_000_000] * 20))
    proxy = serve("--primary", primary.url, "--reference", scripted().url)
    assert len(proxy.post().content) == 20_000_000
    assert proxy.settled(1) == {"too_large": 1}


def test_promise_5_a_client_cannot_multiply_labels_or_crowd_out_the_real_model(scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", scripted().url, "--sample", 0)

    def flood(names):
        for name in names:
            proxy.post(chat() | {"model": f'm"{name}'})
            proxy.http.get(f"/path/{name}")
        return len(proxy.samples())

    assert flood(range(100)) == flood(range(100, 400))
    send(proxy, 10)
    labels = {sample.labels.get("model") for sample in proxy.samples()}
    assert MODEL in labels
    assert len(labels) < MAX_LABELS


def test_counters_are_summed_over_relays_and_a_lost_relay_is_replaced(scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", scripted().url, "--workers", 2)
    main, other = psutil.Process(proxy.process.pid), proxy.child("relay")
    for paused in (main, other):  # The one that runs must take the connections.
        paused.suspend()
        for _ in range(10):
            assert httpx.post(proxy.url + CHAT, json=chat(), timeout=60).status_code == 200
        paused.resume()
    assert proxy.settled(20) == {"generated": 20}
    assert proxy.metric("requests_total", backend="primary") == 20
    assert proxy.metric("e2e_request_latency_seconds_count", backend="primary") == 20

    other.kill()
    until(lambda: len([e for e in proxy.events("process started") if e["process"] == "relay"]) == 2)
    assert proxy.metric("requests_total", backend="primary") == 20


@pytest.mark.parametrize("workers", [1, 2])
def test_promise_9_on_sigterm_readiness_fails_streams_finish_and_no_child_is_left(scripted, serve, workers):
    release = threading.Event()

    def script(seen, wire):
        wire.begin_stream()
        release.wait(60)
        for chunk in (delta("stop", content="the end"), DONE, b""):
            wire.chunk(chunk)

    primary = scripted(script)
    proxy = serve("--primary", primary.url, "--reference", scripted(hangs).url, "--workers", workers)
    proxy.status()
    children = psutil.Process(proxy.process.pid).children(recursive=True)
    with ThreadPoolExecutor(8) as pool:
        streams = [pool.submit(proxy.post) for _ in range(8)]
        until(lambda: len(primary.seen) == 8)
        proxy.process.terminate()
        until(lambda: proxy.admin.get("/readyz").status_code == 503)
        assert proxy.admin.get("/healthz").status_code == 200
        release.set()
        assert all(stream.result().content.endswith(DONE) for stream in streams)
    assert proxy.process.wait(60) == 0
    assert all(map(is_gone, children))


def test_promise_9_a_stream_that_outlasts_the_deadline_is_broken_off(scripted, serve):
    primary = scripted(lambda seen, wire: (wire.begin_stream(), wire.wait_for_close()))
    proxy = serve("--primary", primary.url, env={"DRIFTLINE_DRAIN": "1"})
    with proxy.http.stream("POST", CHAT, json=chat()) as response:
        proxy.process.terminate()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    assert proxy.process.wait(60) == 0


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_promise_9_child_engines_end_with_the_proxy(tiny_model, serve, ending):
    if ending == "kill" and not psutil.LINUX:
        pytest.skip("only Linux tells a child that its parent was killed")
    proxy = serve("--primary", f"transformers:{tiny_model}")
    assert proxy.admin.get("/readyz").status_code == 503
    proxy.wait_until_ready()
    assert proxy.post(chat(max_tokens=2) | {"model": str(tiny_model)}).status_code == 200
    children = psutil.Process(proxy.process.pid).children(recursive=True)
    getattr(proxy.process, ending)()
    until(lambda: all(map(is_gone, children)))
