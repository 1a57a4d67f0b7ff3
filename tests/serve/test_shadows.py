"""What is sent to references, and how each shadow is counted."""

import contextlib
import gzip
import json
import threading

import pytest

from proxy.launch.ports import free_port
from tests.support.running import CHAT, Serve, chat, until
from tests.support.scripted import DONE, MODEL, Scripted, delta, hangs, says, whole_answer


class Rig:
    def __init__(self, primary, reference, proxy):
        self.primary, self.reference, self.proxy = primary, reference, proxy

    def shadow(self, body=None, **options):
        """Send one request, and return the log line of its shadow."""
        options = options or {"json": body or chat(temperature=0)}
        response = self.proxy.http.post(CHAT, **options)
        return self.line_of(response.headers["x-driftline-id"])

    def line_of(self, request_id):
        def lines():
            kinds = ("comparison", "shadow skipped", "shadow failed")
            return [line for kind in kinds for line in self.proxy.events(kind) if line["id"] == request_id]

        (line,) = until(lines)
        return line


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with contextlib.closing(Scripted()) as primary, contextlib.closing(Scripted()) as reference:
        arguments = ("--primary", primary.url, "--reference", f"{reference.url} deadline=2 concurrency=8")
        with contextlib.closing(Serve(tmp_path_factory.mktemp("shadows"), *arguments)) as proxy:
            yield Rig(primary, reference, proxy)


@pytest.fixture
def rig(shared):
    for server in (shared.primary, shared.reference):
        server.script = says("Hello there")
        server.seen.clear()
    return shared


def test_one_json_line_reports_each_comparison_under_the_clients_id(rig):
    rig.reference.script = lambda seen, wire: wire.reply(whole_answer("Hello world", "length"))
    line = rig.shadow()
    assert (line["event"], line["model"], line["mode"]) == ("comparison", MODEL, "generate")
    assert (line["exact_match"], line["finish_mismatch"]) == (False, True)
    assert line["common_prefix"] == pytest.approx(6 / 11)


def test_a_stream_is_reassembled_wherever_it_is_split_even_inside_a_character(rig):
    text = "né 😀\u2028"
    stream = delta(content=text[:3]) + b": ping\r\n\r\n" + delta("stop", content=text[3:]) + DONE
    rig.reference.script = says(text)
    first_half_arrived = threading.Semaphore(0)

    def script(seen, wire):
        at = seen.json["seed"]
        wire.begin_stream()
        wire.chunk(stream[:at])
        first_half_arrived.acquire(timeout=30)
        wire.chunk(stream[at:])
        wire.chunk(b"")

    rig.primary.script = script
    ids = []
    for at in range(1, len(stream)):
        with rig.proxy.http.stream("POST", CHAT, json=chat(temperature=0, seed=at)) as response:
            chunks = response.iter_raw()
            assert next(chunks) == stream[:at]
            first_half_arrived.release()
            assert b"".join(chunks) == stream[at:]
        ids.append(response.headers["x-driftline-id"])
    rig.line_of(ids[-1])
    until(lambda: {line["id"] for line in rig.proxy.events("comparison") if line["exact_match"]} >= {*ids})


def test_interleaved_tool_calls_are_kept_apart(rig):
    def fragment(index, **function):
        return delta(tool_calls=[{"index": index, "function": function}])

    chunks = [
        fragment(0, name="add", arguments='{"a"'),
        fragment(1, name="sub", arguments='{"b"'),
        fragment(0, arguments=":1}"),
        fragment(1, arguments=":2}"),
        delta("tool_calls"),
        DONE,
    ]
    calls = [{"function": {"name": n, "arguments": a}} for n, a in [("add", '{"a": 1}'), ("sub", '{"b": 2}')]]
    rig.primary.script = lambda seen, wire: wire.stream(chunks)
    rig.reference.script = lambda seen, wire: wire.reply(
        {"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    )
    assert rig.proxy.post().content == b"".join(chunks)
    assert rig.shadow()["exact_match"]


def test_an_event_of_over_128_kb_with_unicode_line_breaks_is_read(rig):
    rig.primary.script = rig.reference.script = says("a\u2028b\u2029c\x85d\x0be\x0c" * 20_000)
    assert rig.shadow(chat(temperature=0, stream=True))["exact_match"]


def test_gzipped_requests_and_answers_are_compared(rig):
    answer = gzip.compress(json.dumps(whole_answer("Hello there")).encode())
    rig.primary.script = lambda seen, wire: wire.reply(answer, headers=[("Content-Encoding", "gzip")])
    request = gzip.compress(json.dumps(chat(temperature=0)).encode())
    assert rig.shadow(content=request, headers={"Content-Encoding": "gzip"})["exact_match"]


@pytest.mark.parametrize(
    ("last", "reason"), [(delta("stop") + DONE, None), (delta(content="!"), "client_left")]
)
def test_a_client_that_hangs_up_is_compared_only_if_it_had_the_whole_answer(rig, last, reason):
    def script(seen, wire):
        wire.begin_stream()
        wire.chunk(delta(content="Hello there") + last)
        wire.wait_for_close()

    rig.primary.script = script
    errors = rig.proxy.metric("request_errors_total", backend="primary")
    with rig.proxy.http.stream("POST", CHAT, json=chat()) as response:
        next(response.iter_raw())
    assert rig.line_of(response.headers["x-driftline-id"]).get("reason") == reason
    assert rig.proxy.metric("request_errors_total", backend="primary") == errors + bool(reason)


def test_the_reference_gets_every_parameter_and_nothing_about_the_client(rig):
    rig.shadow(chat(max_completion_tokens=9, stop="END", user="u-1", metadata={"k": "v"}))
    assert rig.reference.seen[0].json == chat(
        stream=True,
        stream_options={"include_usage": True},
        temperature=1,
        top_p=1,
        frequency_penalty=0,
        presence_penalty=0,
        max_tokens=9,
        stop=["END"],
        n=1,
    )


def test_a_reference_that_refuses_logprobs_beside_tools_is_compared_by_text(rig):
    def script(seen, wire):
        if "logprobs" in seen.json:
            wire.reply({}, 400)
        else:
            says("Hello there")(seen, wire)

    rig.reference.script = script
    assert rig.shadow(chat(temperature=0, tools=[{"type": "function"}]))["exact_match"]


@pytest.mark.parametrize(
    "fields",
    [
        {"store": True},
        {"web_search_options": {}},
        {"tools": [{"type": "code_interpreter"}]},
        chat([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]),
        chat([{"type": "image_url", "text": None, "image_url": {"url": "https://example.com/a.png"}}]),
        chat([{"type": "file", "file": {"file_id": "f-1"}}]),
    ],
)
def test_promise_8_requests_with_side_effects_are_relayed_not_shadowed(rig, fields):
    assert rig.shadow(chat() | fields)["reason"] == "side_effects"
    assert (len(rig.primary.seen), len(rig.reference.seen)) == (1, 0)


def test_an_inline_image_has_no_side_effect(rig):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert rig.shadow(chat([image], store=False))["event"] == "comparison"


@pytest.mark.parametrize("fields", [{"top_k": 40}, {"repetition_penalty": 1.1}, {"use_beam_search": True}])
def test_a_parameter_that_the_reference_cannot_honour_never_counts_as_agreement(rig, fields):
    assert rig.shadow(chat(**fields))["reason"] == "unsupported_parameter"


@pytest.mark.parametrize(
    "body",
    [b"", b"not json", b"[1]", b'{"messages": 3}', b'{"model": "\xff"}', b'{"a":' + b"[" * 100_000],
    ids=["empty", "text", "array", "wrong type", "not UTF-8", "deep"],
)
def test_a_request_that_cannot_be_parsed_is_relayed_and_its_shadow_skipped(rig, body):
    assert rig.shadow(content=body)["reason"] == "unreadable_request"
    assert rig.primary.seen[0].body == body


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda seen, wire: wire.reply(b"<html>"), "unreadable_answer"),
        (lambda seen, wire: wire.stream([delta(content="cut")]), "unreadable_answer"),
        (lambda seen, wire: wire.stream([b'data: {"error": {"code": 500}}\n\n', DONE]), "primary_error"),
    ],
)
def test_an_answer_that_is_none_is_skipped(rig, script, reason):
    rig.primary.script = script
    assert rig.shadow()["reason"] == reason


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (lambda seen, wire: wire.reply({}, 401), "unauthorized"),
        (lambda seen, wire: wire.reply({}, 429), "rate_limited"),
        (lambda seen, wire: wire.reply({}, 400), "rejected"),
        (lambda seen, wire: wire.reply({}, 500), "reference_error"),
        (lambda seen, wire: wire.reply(b"garbage"), "bad_answer"),
        (lambda seen, wire: wire.write(b"garbage\r\n\r\n"), "bad_answer"),
        (lambda seen, wire: wire.reset(), "unreachable"),
        (hangs, "timeout"),
    ],
)
def test_a_reference_that_fails_is_counted_by_reason(rig, script, reason):
    rig.reference.script = script
    before = rig.proxy.metric("shadows_total", outcome="failed", reason=reason)
    assert rig.shadow()["reason"] == reason
    until(lambda: rig.proxy.metric("shadows_total", outcome="failed", reason=reason) == before + 1)


def test_a_reference_that_is_down_at_the_start_is_waited_for(scripted, serve):
    port = free_port()
    proxy = serve("--primary", scripted().url, "--reference", f"http://127.0.0.1:{port}")
    assert [proxy.post().status_code for _ in range(200)] == [200] * 200
    assert proxy.status()["shadows"]["pending"] == proxy.metric("queue_depth") == 200
    assert proxy.metric("queue_age_seconds") > 0
    scripted(port=port)
    assert proxy.settled(200) == {"generated": 200}


def test_a_reference_that_never_comes_is_waited_for_no_longer_than_its_deadline(scripted, serve):
    proxy = serve("--primary", scripted().url, "--reference", f"http://127.0.0.1:{free_port()} deadline=1")
    for _ in range(20):
        proxy.post()
    assert proxy.settled(20) == {"unreachable": 20}


def test_each_reference_has_its_own_rate_key_model_and_concurrency(scripted, serve):
    release = threading.Event()
    slow = scripted(lambda seen, wire: (release.wait(60), says("Hello")(seen, wire)), models=[{"id": "only"}])
    half, never = scripted(), scripted()
    proxy = serve(
        *("--primary", scripted().url),
        *("--reference", f"{slow.url} name=slow concurrency=3 key_env=SLOW_KEY"),
        *("--reference", f"{half.url} name=half sample=0.5 model=chosen"),
        *("--reference", f"{never.url} name=never sample=0"),
        env={"SLOW_KEY": "sk-slow"},
    )
    for _ in range(100):
        proxy.post()
    until(lambda: len(slow.seen) >= 3 and proxy.metric("shadows_total", reference="half") == 100)
    assert len(slow.seen) == 3
    release.set()
    proxy.settled(300)

    assert {(s.json["model"], s.header("authorization")) for s in slow.seen} == {("only", "Bearer sk-slow")}
    assert {(s.json["model"], s.header("authorization")) for s in half.seen} == {("chosen", None)}
    assert len(slow.seen) == 100
    assert 20 < len(half.seen) < 80
    assert not never.seen


def test_routes_send_each_model_to_its_own_primary_and_references(scripted, serve, tmp_path):
    first, second, reference = scripted(says("first")), scripted(says("second")), scripted()
    config = tmp_path / "driftline.yaml"
    config.write_text(f"""
routes:
  one:
    primary: {first.url}
  two:
    primary: {second.url}
    defaults: {{temperature: 0.3}}
    references:
      - spec: {reference.url}
        models: {{two: their-name}}
""")
    proxy = serve("--config", config)
    assert "second" in proxy.post(chat() | {"model": "two"}).text
    assert "first" in proxy.post(chat() | {"model": "one"}).text
    assert "first" in proxy.post(chat() | {"model": "unknown"}).text
    assert "second" in proxy.http.post("/v1/audio/x", data={"model": "two"}, files={"file": b"..."}).text
    assert proxy.settled(3) == {"generated": 1, "no_reference": 2}
    assert (reference.seen[0].json["model"], reference.seen[0].json["temperature"]) == ("their-name", 0.3)
