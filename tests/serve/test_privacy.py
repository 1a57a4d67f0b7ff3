"""Promises 6 and 7."""

import json

import psutil
import pytest

from backends.errors import ModelFilesError
from tests.support import tiny
from tests.support.running import CHAT, chat
from tests.support.scripted import says

PROMPT, ANSWER, HEADER = "secret-in-prompt", "secret-in-answer", "secret-in-header"


def test_promise_6_secrets_reach_no_log_metric_or_file_and_headers_no_reference(
    tiny_model, scripted, serve, tmp_path
):
    primary, quiet = scripted(says(ANSWER)), scripted(says(ANSWER))
    complaints = iter([400, 500, 200] * 9)
    quoting = scripted(lambda seen, wire: wire.reply({"error": seen.body.decode()}, next(complaints)))
    places = {name: str(tmp_path) for name in ("TMPDIR", "HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
    references = (quiet.url, quoting.url, f"transformers:{tiny_model}")
    proxy = serve("--primary", primary.url, *(f"--reference={spec}" for spec in references), env=places)

    headers = {"Authorization": f"Bearer {HEADER}", "Cookie": HEADER, "X-Api-Key": HEADER}
    bodies = [chat(PROMPT), chat(PROMPT, stream=True), chat(PROMPT, temperature=PROMPT), chat([{PROMPT: 1}])]
    for body in bodies:
        proxy.post(body, f"{CHAT}?key={HEADER}", headers=headers)
    proxy.http.post(CHAT, content=PROMPT, headers=headers)
    primary.script = lambda seen, wire: wire.write(ANSWER.encode() + b"\r\n\r\n")
    proxy.post(chat(PROMPT), f"{CHAT}?key={HEADER}", headers=headers)
    assert proxy.settled(18, 120)["scored"] == 2

    files = [path for folder in (tmp_path, proxy.folder) for path in folder.rglob("*") if path.is_file()]
    published = [
        proxy.admin.get(path).content
        for path in ("/metrics", "/api/status", "/", "/api/findings", "/api/captures")
    ]
    assert proxy.log_path in files
    assert not [text for text in (*published, *(path.read_bytes() for path in files)) if b"secret-in" in text]
    assert all(json.loads(line) for line in proxy.log.splitlines())
    asked = [seen.raw for server in (quiet, quoting) for seen in server.seen + server.looks]
    assert any(PROMPT.encode() in raw for raw in asked)
    assert not any(HEADER.encode() in raw for raw in asked + [look.raw for look in primary.looks])
    assert primary.seen[0].header("authorization") == f"Bearer {HEADER}"


def test_promise_6_the_relay_adds_no_credentials_and_keeps_no_cookies(scripted, serve):
    primary = scripted(lambda seen, wire: wire.reply({"choices": [{}]}, headers=[("Set-Cookie", "id=1")]))
    proxy = serve(
        "--primary", f"{primary.url} key_env=KEY", "--reference", scripted().url, env={"KEY": "own"}
    )
    for _ in range(2):
        proxy.post()
        proxy.http.cookies.clear()
    proxy.settled(2)
    assert {(seen.header("authorization"), seen.header("cookie")) for seen in primary.seen} == {(None, None)}
    assert [look.header("authorization") for look in primary.looks] == ["Bearer own"]


def test_promise_6_redirects_are_not_followed(scripted, serve):
    elsewhere = scripted()

    def redirect(seen, wire):
        wire.reply(status=307, headers=[("Location", elsewhere.url + CHAT)])

    primary = scripted()
    proxy = serve("--primary", primary.url, "--reference", scripted(redirect).url)
    proxy.post()
    primary.script = redirect
    assert proxy.post().headers["location"] == elsewhere.url + CHAT
    assert proxy.settled(2) == {"bad_answer": 1, "primary_error": 1}
    assert not elsewhere.seen


def test_promise_7_both_ports_bind_to_loopback(scripted, serve):
    proxy = serve("--primary", scripted().url)
    listening = [c for c in psutil.Process(proxy.process.pid).net_connections("tcp") if c.status == "LISTEN"]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"] * 2


@pytest.mark.parametrize("token", ["", "t0ken"])
def test_promise_7_elsewhere_the_admin_port_needs_a_token(scripted, serve, token):
    proxy = serve("--primary", scripted().url, "--host", "0.0.0.0", env={"DRIFTLINE_ADMIN_TOKEN": token})

    def status(path, bearer=None):
        return proxy.admin.get(path, headers={"Authorization": bearer} if bearer else {}).status_code

    assert [status(path) for path in ("/metrics", "/healthz", "/readyz")] == [200] * 3
    assert [status("/api/status", bearer) for bearer in (None, "Bearer", "Bearer wrong")] == [401] * 3
    assert status("/api/status", "Bearer t0ken") == (200 if token else 401)


def test_promise_7_a_models_own_code_is_never_run(tmp_path):
    from backends.bundled.network import Network

    folder = tiny.write_files(tmp_path / "model")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    with pytest.raises(ModelFilesError, match="custom code"):
        Network(str(folder), None, "auto", "cpu")
    assert not (tmp_path / "ran").exists()
