"""Promises 1, 3 and 4, and the ways that proxies have broken clients. All over real sockets."""

import contextlib
import gzip
import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import trustme

from proxy.launch.ports import free_port
from tests.support.running import CHAT, Serve, chat, until
from tests.support.scripted import DONE, Scripted, delta, event, hangs, says
from tests.support.sockets import sockets_of


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Scripted()) as primary, contextlib.closing(Scripted()) as reference:
        arguments = ("--primary", primary.url, "--reference", reference.url)
        with contextlib.closing(Serve(tmp_path_factory.mktemp("relay"), *arguments)) as proxy:
            yield primary, proxy


@pytest.fixture
def primary(shared):
    shared[0].seen.clear()
    shared[0].script = says("Hello")
    return shared[0]


@pytest.fixture
def proxy(shared):
    return shared[1]


def raw_request(body=b"{}", head=f"POST {CHAT} HTTP/1.1"):
    return f"{head}\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def read_until(connection, marker):
    received = b""
    while marker not in received:
        received += (chunk := connection.recv(65536))
        assert chunk, received
    return received


def test_promise_1_the_client_gets_the_primarys_status_headers_and_bytes_and_one_header_more(primary, proxy):
    body = bytes(range(256))
    headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Note", "café"), ("Server", "engine")]
    primary.script = lambda seen, wire: wire.reply(body, 418, [*headers, ("Keep-Alive", "timeout=5")])

    response = proxy.post()

    assert (response.status_code, response.content) == (418, body)
    assert response.headers.multi_items() == [
        ("content-length", "256"),
        *((name.lower(), value) for name, value in headers),
        ("x-driftline-id", response.headers["x-driftline-id"]),
    ]


def test_promise_1_the_primary_gets_the_request_as_it_was_written(primary, proxy):
    target = "/odd/../%2e%2e//p%2Fath{x}?b=2&a='1'&a=%20+"
    body = b'{ "unknown_field" :1,  "model":"test-model"}'
    extra = "X-Twice: 1\r\nX-Twice: 2\r\nX-Name: Zoë\r\nConnection: x-hop\r\nX-Hop: 1"
    with proxy.connect() as connection:
        connection.sendall(raw_request(body, f"PATCH {target} HTTP/1.1\r\n{extra}"))
        read_until(connection, b"Hello")

    (seen,) = primary.seen
    assert (seen.method, seen.target, seen.body) == ("PATCH", target, body)
    assert seen.headers == [
        ("host", primary.url.removeprefix("http://")),
        ("x-twice", "1"),
        ("x-twice", "2"),
        ("x-name", "Zoë"),
        ("content-length", str(len(body))),
    ]


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "OPTIONS"])
@pytest.mark.parametrize("path", ["/v1/files/f-1", "/metrics", "/healthz"])
def test_every_path_and_method_is_relayed(primary, proxy, method, path):
    primary.script = lambda seen, wire: wire.reply(f"{seen.method} {seen.target}".encode())
    assert proxy.http.request(method, path).text == f"{method} {path}"


@pytest.mark.parametrize(
    ("method", "status", "length"), [("HEAD", 200, "7"), ("GET", 204, None), ("GET", 304, "7")]
)
def test_a_response_without_a_body_leaves_the_connection_usable(primary, proxy, method, status, length):
    primary.script = lambda seen, wire: wire.head(status, [("Content-Length", length)] if length else [])
    with proxy.connect() as connection:
        for _ in range(2):
            connection.sendall(raw_request(b"", f"{method} /x HTTP/1.1"))
            assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 %d" % status)


def test_a_stream_is_neither_buffered_nor_compressed(primary, proxy):
    received = threading.Semaphore(0)

    def one_chunk_for_each_receipt(seen, wire):
        wire.begin_stream()
        for chunk in (b"d", b"ata: 1\n\n", b""):
            assert received.acquire(timeout=30)
            wire.chunk(chunk)

    primary.script = one_chunk_for_each_receipt
    with proxy.http.stream("POST", CHAT, json=chat(), headers={"Accept-Encoding": "gzip"}) as response:
        assert "content-encoding" not in response.headers
        chunks = response.iter_raw()
        for expected in (b"d", b"ata: 1\n\n", None):
            received.release()
            assert next(chunks, None) == expected


def test_a_compressed_answer_keeps_its_bytes_length_and_encoding(primary, proxy):
    packed = gzip.compress(b"x" * 5000)
    primary.script = lambda seen, wire: wire.reply(packed, headers=[("Content-Encoding", "gzip")])
    with proxy.http.stream("POST", CHAT, json=chat()) as response:
        assert b"".join(response.iter_raw()) == packed
    assert response.headers["content-length"] == str(len(packed))
    assert response.headers["content-encoding"] == "gzip"


def test_a_gzipped_request_is_relayed_as_it_is(primary, proxy):
    packed = gzip.compress(json.dumps(chat()).encode())
    assert proxy.http.post(CHAT, content=packed, headers={"Content-Encoding": "gzip"}).status_code == 200
    assert (primary.seen[0].body, primary.seen[0].header("content-encoding")) == (packed, "gzip")


def test_a_chunked_request_arrives_whole(primary, proxy):
    proxy.http.post(CHAT, content=iter([b'{"a":', b"1}"]))
    assert primary.seen[0].body == b'{"a":1}'


def test_a_30_mb_request_is_relayed(primary, proxy):
    body = json.dumps(chat("x" * 30_000_000)).encode()
    assert proxy.http.post(CHAT, content=body).status_code == 200
    assert primary.seen[0].body == body


def test_a_request_past_the_size_limit_is_refused_before_it_is_read(primary, proxy):
    with proxy.connect() as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {2**30}\r\n\r\n".encode())
        assert read_until(connection, b"request_too_large").startswith(b"HTTP/1.1 413")
    assert not primary.seen


def test_the_usage_chunk_unknown_fields_and_comments_pass(primary, proxy):
    chunks = [
        b": ping\n\n",
        delta("stop", novel=1),
        event({"choices": [], "usage": {"total_tokens": 3}}),
        DONE,
    ]
    primary.script = lambda seen, wire: wire.stream(chunks)
    assert proxy.post().content == b"".join(chunks)


def test_a_rejection_comes_back_with_its_retry_after(primary, proxy):
    error = {"error": {"message": "slow down"}}
    primary.script = lambda seen, wire: wire.reply(error, 429, [("Retry-After", "7")])
    response = proxy.post()
    assert (response.status_code, response.headers["retry-after"], response.json()) == (429, "7", error)


@pytest.mark.parametrize("answered", [False, True], ids=["before the first byte", "mid-stream"])
def test_promise_3_a_client_that_leaves_ends_the_upstream_request(primary, proxy, answered):
    ended = threading.Event()

    def script(seen, wire):
        if answered:
            wire.begin_stream()
            wire.chunk(delta(content="first"))
        wire.wait_for_close()
        ended.set()

    primary.script = script
    with proxy.connect() as connection:
        connection.sendall(raw_request())
        until(lambda: primary.seen)
        if answered:
            read_until(connection, b"first")
        assert not ended.is_set()
    assert ended.wait(30)


@pytest.mark.parametrize(
    ("framing", "ending"),
    [("chunked", "hang_up"), ("chunked", "reset"), ("length", "hang_up"), ("none", "reset")],
)
def test_promise_4_a_stream_that_broke_upstream_looks_broken_and_gets_no_done(
    primary, proxy, framing, ending
):
    first, arrived = delta(content="first"), threading.Event()

    def script(seen, wire):
        if framing == "chunked":
            wire.begin_stream()
            wire.chunk(first)
        else:
            wire.head(200, [("Content-Length", 9999)] if framing == "length" else [])
            wire.write(first)
        arrived.wait(30)
        getattr(wire, ending)()

    primary.script = script
    with proxy.http.stream("POST", CHAT, json=chat()) as response:
        chunks = response.iter_raw()
        assert next(chunks) == first
        arrived.set()
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)


def test_what_arrived_just_before_a_break_is_still_delivered(primary, proxy):
    def script(seen, wire):
        wire.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nlast\r\n")
        wire.hang_up()

    primary.script = script
    for _ in range(20):
        with proxy.connect() as connection:
            connection.sendall(raw_request())
            assert b"".join(iter(lambda: connection.recv(65536), b"")).endswith(b"\r\n\r\n4\r\nlast\r\n")


def test_a_stream_that_ends_by_closing_cleanly_is_complete(primary, proxy):
    def script(seen, wire):
        wire.head(200, [("Connection", "close")])
        wire.write(DONE)
        wire.hang_up()

    primary.script = script
    assert proxy.post().content == DONE


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
def test_promise_4_a_request_that_may_have_arrived_is_never_retried(primary, proxy, method):
    proxy.post()  # Leaves a used connection in the pool, which is when clients like to retry.
    primary.script = lambda seen, wire: wire.hang_up()
    assert proxy.http.request(method, "/once").status_code == 502
    assert [seen.target for seen in primary.seen].count("/once") == 1


def test_a_connection_is_retired_before_the_engine_would_close_it(primary, proxy):
    for pause in (0, 0, 3):
        time.sleep(pause)
        proxy.post()
    earlier, last = primary.seen[:2], primary.seen[2]
    assert last.connection not in {seen.connection for seen in earlier}


def test_a_connection_that_llamacpp_is_about_to_close_is_not_reused(primary, proxy):
    def script(seen, wire):
        wire.stream([DONE], [("Server", "llama.cpp"), ("Keep-Alive", "timeout=5, max=100")])
        time.sleep(0.2)
        wire.hang_up()

    primary.script = script
    assert [proxy.post().status_code for _ in range(200)] == [200] * 200


def test_there_is_no_cap_of_100_connections(primary, proxy):
    all_arrived = threading.Barrier(150, timeout=60)

    def script(seen, wire):
        all_arrived.wait()
        wire.reply(b"ok")

    primary.script = script
    with ThreadPoolExecutor(150) as pool:
        assert set(pool.map(lambda _: proxy.http.get("/wait").text, range(150))) == {"ok"}


def test_nagles_algorithm_is_off_on_both_of_the_relays_connections(primary, proxy):
    proxy.post()
    with proxy.connect() as connection:
        connection.sendall(raw_request())
        read_until(connection, b"Hello")
        with sockets_of(proxy.process.pid) as sockets:
            no_delay = {
                s.getpeername(): s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) for s in sockets
            }
        assert no_delay[connection.getsockname()]
        assert no_delay[primary.server_address]


def test_the_official_client_works_with_only_its_base_url_changed(primary, proxy):
    with openai.OpenAI(base_url=proxy.url + "/v1", api_key="key") as client:
        assert client.chat.completions.create(**chat()).choices[0].message.content == "Hello"
        chunks = client.chat.completions.create(**chat(stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello"
    assert primary.seen[0].header("authorization") == "Bearer key"


def test_an_unreachable_primary_gives_502_in_openais_shape(serve):
    proxy = serve("--primary", f"http://127.0.0.1:{free_port()}")
    response = proxy.post()
    assert response.status_code == 502
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert "x-driftline-id" in response.headers
    assert proxy.metric("request_errors_total", error="unreachable") == 1


def test_a_silent_primary_gives_504_and_a_stream_that_falls_silent_breaks(scripted, serve):
    primary = scripted(hangs)
    proxy = serve("--primary", primary.url, "--timeout", 0.3)
    response = proxy.post()
    assert (response.status_code, response.json()["error"]["code"]) == (504, "primary_timeout")

    primary.script = lambda seen, wire: (wire.begin_stream(), wire.wait_for_close())
    with pytest.raises(httpx.RemoteProtocolError):
        proxy.post()


def test_a_stream_may_run_longer_than_the_timeout_while_it_keeps_coming(scripted, serve):
    def script(seen, wire):
        wire.begin_stream()
        for chunk in [b"."] * 30 + [b""]:
            time.sleep(0.05)
            wire.chunk(chunk)

    assert serve("--primary", scripted(script).url, "--timeout", 1).post().text == "." * 30


def test_https_backends_are_verified_against_their_ca_bundle(scripted, serve, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    engine = scripted(tls=tls)
    trusted = f"{engine.url}/prefix/v1 ca_bundle={tmp_path}/ca.pem"

    assert serve("--primary", engine.url).post().status_code == 502
    proxy = serve("--primary", trusted, "--reference", trusted)
    assert proxy.post().status_code == 200
    assert proxy.settled(1) == {"generated": 1}
    assert {seen.target for seen in engine.seen} == {"/prefix" + CHAT}
