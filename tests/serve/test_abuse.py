"""Promise 5 under abuse: past each stated limit comes a quick, clear refusal, and others are served on."""

import base64
import contextlib
import gzip
import json
import socket
import threading
import time
import urllib.request

import psutil
import pytest

from backends.request import MAX_DEPTH
from backends.transport import IDLE_SECONDS
from proxy.shadow.reading import MAX_CHARACTERS
from tests.support.running import CHAT, Serve, chat, until
from tests.support.scripted import MODEL, Scripted, delta, hangs, says

MEBIBYTE = 1024 * 1024
BODY = json.dumps(chat()).encode()
LIMITS = {"MAX_BODY_MEBIBYTES": "2", "MAX_OPEN_REQUESTS": "12", "CLIENT_TIMEOUT": "1"}


@contextlib.contextmanager
def rig_with(folder, limits):
    with contextlib.closing(Scripted()) as primary, contextlib.closing(Scripted()) as reference:
        environment = {f"DRIFTLINE_{name}": value for name, value in limits.items()}
        proxy = Serve(folder, "--primary", primary.url, "--reference", reference.url, env=environment)
        with contextlib.closing(proxy):
            proxy.primary, proxy.reference = primary, reference
            yield proxy


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    with (
        rig_with(tmp_path_factory.mktemp("a"), {}) as usual,
        rig_with(tmp_path_factory.mktemp("b"), LIMITS) as tight,
    ):
        yield usual, tight


def fresh(proxy):
    proxy.primary.seen.clear()
    yield proxy
    proxy.primary.script = proxy.reference.script = says("Hello")
    until(lambda: not proxy.metric("open_requests"))
    proxy.send(1)
    assert not [line for line in proxy.log.splitlines() if '"exception"' in line]


@pytest.fixture
def proxy(rigs):
    """With the default limits."""
    yield from fresh(rigs[0])


@pytest.fixture
def tight(rigs):
    yield from fresh(rigs[1])


def head(*lines):
    return "\r\n".join([f"POST {CHAT} HTTP/1.1", "Host: x", *lines, "", ""]).encode()


def answer_to(proxy, data):
    """The status, and the code of Driftline's own error if it is one."""
    with proxy.connect() as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        return read_answer(connection)


def read_answer(connection):
    received = b""
    while not received.endswith(b"}"):
        received += (chunk := connection.recv(65536))
        assert chunk, received
    return int(received[9:12]), json.loads(received.partition(b"\r\n\r\n")[2]).get("error", {}).get("code")


def reason_of(proxy, **request):
    reply = proxy.http.post(CHAT, **request)
    assert reply.status_code == 200
    path = "/api/findings/" + reply.headers["x-driftline-id"]
    return until(lambda: proxy.admin.get(path).json().get("entries"))[0]["figures"]["reason"]


def resident(proxy):
    return psutil.Process(proxy.process.pid).memory_info().rss


def test_a_30_mb_multimodal_request_is_relayed_and_its_shadow_skipped(proxy):
    url = "data:image/png;base64," + base64.b64encode(bytes(23_000_000)).decode()
    body = chat([{"type": "image_url", "image_url": {"url": url}}])
    before = proxy.metric("shadows_total", reason="too_large")
    assert proxy.post(body).status_code == 200
    assert proxy.primary.seen[0].json == body
    assert proxy.metric("shadows_total", reason="too_large") == before + 1


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_gets_413_even_in_a_client_that_sends_it_all_first(tight, chunked):
    reply = tight.http.post(CHAT, content=iter([bytes(MEBIBYTE)] * 20) if chunked else bytes(20 * MEBIBYTE))
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")
    assert not tight.primary.seen


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["Authorization: Bearer " + "k" * 60_000], 200),
        ([f"X-{n}: 1" for n in range(250)], 200),
        (["Cookie: " + "c" * 70_000], 431),
        ([f"X-{n}: 1" for n in range(300)], 431),
    ],
    ids=["a long token", "many headers", "too long", "too many"],
)
def test_headers_have_limits_above_real_use(proxy, lines, status):
    assert answer_to(proxy, head(*lines, f"Content-Length: {len(BODY)}") + BODY)[0] == status


def test_a_header_that_never_ends_is_cut_off_without_being_kept(proxy):
    before = resident(proxy)
    with proxy.connect() as connection, pytest.raises(ConnectionError):  # noqa: PT012
        connection.sendall(head()[:-2] + b"X-Endless: ")
        for _ in range(200):
            connection.sendall(b"x" * MEBIBYTE)
    assert resident(proxy) < before + 20 * MEBIBYTE
    assert proxy.metric("refused_requests_total", limit="headers") >= 1


@pytest.mark.parametrize(
    "request_bytes",
    [
        head("Content-Length: 5", "Transfer-Encoding: chunked") + b"0\r\n\r\n",
        head("Content-Length: 2", "Content-Length: 9") + b"{}",
        head("Content-Length: -2") + b"{}",
        head("Transfer-Encoding: chunked, identity") + b"0\r\n\r\n",
        head("Transfer-Encoding : chunked") + b"0\r\n\r\n",
        head("Transfer-Encoding: chunked") + b"zz\r\n{}\r\n0\r\n\r\n",
    ],
    ids=["both", "two lengths", "negative", "chunked not last", "a space", "a bad chunk"],
)
def test_conflicting_framing_is_refused_and_reaches_no_primary(proxy, request_bytes):
    assert answer_to(proxy, request_bytes) == (400, "invalid_http")
    assert not proxy.primary.seen


def test_an_offer_to_upgrade_is_declined_and_keeps_its_body(proxy):
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
    assert answer_to(proxy, head(*offer, f"Content-Length: {len(BODY)}") + BODY) == (200, None)
    assert (proxy.primary.seen[0].body, proxy.primary.seen[0].header("http2-settings")) == (BODY, None)


def test_pipelined_requests_are_answered_and_a_flood_of_them_is_cut_off(proxy):
    one = head(f"Content-Length: {len(BODY)}") + BODY
    for count, expected in ((20, 20), (5000, 0)):
        with proxy.connect() as connection, contextlib.suppress(ConnectionError):
            received = b""
            connection.sendall(one * count)
            while received.count(b"200 OK") < count and (chunk := connection.recv(65536)):
                received += chunk
        assert expected <= received.count(b"200 OK") < 5000


@pytest.mark.parametrize(
    "start", [head()[:-2] + b"X-Slow: ", head("Content-Length: 5000")], ids=["head", "body"]
)
def test_a_trickling_client_gets_408(tight, start):
    with tight.connect() as connection:
        connection.sendall(start)
        connection.settimeout(0.1)
        for _ in range(300):
            with contextlib.suppress(TimeoutError):
                assert read_answer(connection) == (408, "slow_request")
                return
            connection.sendall(b"x")
    pytest.fail("it was never refused")


def test_a_slow_upload_a_slow_answer_and_a_pause_between_requests_are_no_trickle(tight):
    tight.primary.script = lambda seen, wire: (time.sleep(2.2), says("Hello")(seen, wire))
    with tight.connect() as silent, tight.connect() as connection:
        connection.sendall(head(f"Content-Length: {22 * 8000}"))
        for _ in range(22):
            time.sleep(0.1)
            connection.sendall(b" " * 8000)
        assert read_answer(connection) == (200, None)
        assert silent.recv(1) == b""


def test_past_the_limit_of_open_requests_comes_503_with_retry_after(tight, stack):
    tight.primary.script = hangs
    for _ in range(12):
        stack.enter_context(tight.connect()).sendall(head("Content-Length: 2") + b"{}")
    until(lambda: len(tight.primary.seen) == 12)
    reply = tight.post()
    assert (reply.status_code, reply.headers["retry-after"], reply.json()["error"]["code"]) == (
        503,
        "1",
        "open_requests",
    )
    assert tight.admin.get("/readyz").status_code == 200
    stack.close()


def test_large_bodies_are_refused_once_they_fill_the_memory_and_small_ones_are_not(tight, stack):
    tight.primary.script = lambda seen, wire: (hangs if len(seen.body) > 1000 else says("Hello"))(seen, wire)
    large = head(f"Content-Length: {2 * MEBIBYTE}") + bytes(2 * MEBIBYTE)
    for _ in range(4):
        stack.enter_context(tight.connect()).sendall(large)
    until(lambda: len(tight.primary.seen) == 4)
    assert answer_to(tight, large) == (503, "memory")
    assert tight.post().status_code == 200
    stack.close()


def test_a_slow_reader_holds_its_upstream_back_and_fills_no_memory(proxy):
    wires, before = [], resident(proxy)
    proxy.primary.script = lambda seen, wire: (
        wires.append(wire),
        wire.begin_stream(),
        wire.until_closed(bytes(65536)),
    )
    with proxy.connect() as connection:
        connection.sendall(head("Content-Length: 2", "X-Driftline-Shadow: off") + b"{}")

        def stalled():
            sent = wires[0].sent
            time.sleep(0.3)
            return sent == wires[0].sent and sent

        until(lambda: wires)
        held_at = until(stalled, 10)
        assert held_at < 64 * MEBIBYTE  # What the sockets' own buffers take.
        assert resident(proxy) < before + 10 * MEBIBYTE
        until(lambda: connection.recv(MEBIBYTE, socket.MSG_WAITALL) and wires[0].sent > held_at, pause=0)


def test_a_client_that_never_reads_is_dropped_with_its_upstream_request(scripted, serve):
    ended = []

    def script(seen, wire):
        wire.begin_stream()
        with contextlib.suppress(OSError):
            wire.until_closed(bytes(65536))
        ended.append(True)

    proxy = serve("--primary", scripted(script).url, "--timeout", 0.5)
    with proxy.connect() as connection:
        connection.sendall(head("Content-Length: 2") + b"{}")
        until(lambda: ended, 30)
    assert proxy.metric("request_errors_total", error="client_left") == 1


def test_what_is_too_deep_too_long_or_a_bomb_is_relayed_and_its_shadow_skipped(proxy):
    def nested(depth):
        return chat(metadata=json.loads("[" * (depth - 1) + "]" * (depth - 1)))

    assert reason_of(proxy, json=nested(MAX_DEPTH)) == "generated"
    assert reason_of(proxy, json=nested(MAX_DEPTH + 1)) == "unreadable_request"
    assert reason_of(proxy, json=chat("x" * (MAX_CHARACTERS + 1))) == "too_large"

    bomb, encoded = gzip.compress(b" " * 200 * MEBIBYTE, 1), {"Content-Encoding": "gzip"}
    processes = [psutil.Process(proxy.process.pid), proxy.child("worker")]
    before = [each.memory_info().rss for each in processes]
    assert reason_of(proxy, content=bomb, headers=encoded) == "too_large"
    proxy.primary.script = lambda seen, wire: wire.reply(bomb, headers=encoded.items())
    with proxy.http.stream("POST", CHAT, json=chat()) as reply:
        assert b"".join(reply.iter_raw()) == bomb
    until(lambda: [e for e in proxy.events("shadow skipped") if e["id"] == reply.headers["x-driftline-id"]])
    assert all(
        each.memory_info().rss < was + 100 * MEBIBYTE for each, was in zip(processes, before, strict=True)
    )


NAN = (
    b'{"choices": [{"message": {"content": "x"}, "logprobs": {"content": [{"token": "x", "logprob": NaN}]}}]}'
)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda seen, wire: wire.reply(bytes(range(256))), "bad_answer"),
        (lambda seen, wire: wire.reply(NAN), "bad_answer"),
        (
            lambda seen, wire: (wire.begin_stream(), wire.until_closed(delta(content="x" * MEBIBYTE))),
            "bad_answer",
        ),
        (lambda seen, wire: wire.reply(status=302, headers=[("Location", "/elsewhere")]), "bad_answer"),
    ],
    ids=["garbage", "NaN", "an endless stream", "a redirect"],
)
def test_a_reference_that_misbehaves_is_a_counted_failure(proxy, script, reason):
    before = proxy.metric("shadows_total", outcome="failed")
    proxy.reference.script = script
    assert reason_of(proxy, json=chat(temperature=0)) == reason
    assert proxy.metric("shadows_total", outcome="failed") == before + 1


def test_promise_4_a_primary_whose_framing_breaks_mid_stream_looks_broken(proxy):
    def script(seen, wire):
        wire.begin_stream()
        wire.chunk(b"first")
        time.sleep(0.1)
        wire.write(b"not a chunk size\r\n")
        wire.wait_for_close()

    proxy.primary.script = script
    with proxy.connect() as connection:
        connection.sendall(head("Content-Length: 2") + b"{}")
        assert b"".join(iter(lambda: connection.recv(65536), b"")).endswith(b"5\r\nfirst\r\n")


def test_promise_1_an_answer_that_comes_after_its_client_has_left_goes_to_nobody_else(proxy):
    proxy.primary.script = lambda seen, wire: (time.sleep(0.2 * (seen.body == b"{}")), wire.reply(seen.body))
    with proxy.connect() as connection:
        connection.sendall(head("Content-Length: 2") + b"{}")
        until(lambda: proxy.primary.seen)
    assert [proxy.post(chat(model=MODEL, seed=n)).json()["seed"] for n in range(20)] == [*range(20)]


def test_promise_1_what_a_primary_says_unasked_is_nobodys_answer(proxy):
    said = threading.Event()
    proxy.primary.script = lambda seen, wire: (
        wire.reply(b"1"),
        time.sleep(0.1),
        wire.reply(b"stale"),
        said.set(),
    )
    time.sleep(IDLE_SECONDS + 0.1)  # So that it is the only connection to the primary.
    proxy.post()
    assert said.wait(30)
    proxy.admin.get("/healthz")
    proxy.primary.script = lambda seen, wire: wire.reply(seen.body)
    assert [proxy.post(chat(seed=n)).json()["seed"] for n in range(3)] == [0, 1, 2]


def test_trailers_reach_no_primary_and_have_the_limit_of_headers(proxy):
    chunked = head("Transfer-Encoding: chunked") + b"2\r\n{}\r\n0\r\n"
    assert answer_to(proxy, chunked + b"X-Trailer: 1\r\n\r\n") == (200, None)
    assert proxy.primary.seen[0].header("x-trailer") is None
    with proxy.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(chunked + b"X-Trailer: 1\r\n" * 5_000_000)


def test_a_client_that_closes_after_each_request_gets_its_413_too(tight):
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            tight.url + CHAT, bytes(20 * MEBIBYTE)
        )


def test_a_malformed_request_does_not_cost_the_one_before_it_its_answer(proxy):
    assert answer_to(proxy, head("Content-Length: 2") + b"{}" + b"NOT HTTP\r\n\r\n") == (200, None)
