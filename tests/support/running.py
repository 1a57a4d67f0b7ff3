"""The real `driftline` command, run as a user runs it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.scripted import MODEL

DRIFTLINE = str(Path(sys.executable).with_name("driftline"))
CHAT = "/v1/chat/completions"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def until(condition, seconds=60, pause=0.02):
    """The first true value of `condition()`. The limit is a guard against hanging, not a measurement."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(pause)
    return value


def chat(content="Hi", **fields):
    return {"model": MODEL, "messages": [{"role": "user", "content": content}], **fields}


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Command:
    """A command that logs its URL when it starts."""

    def __init__(self, folder, *arguments, env=None, program=DRIFTLINE):
        self.folder = folder
        self.log_path = folder / "log"
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [program, *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | {"XDG_DATA_HOME": str(folder)} | (env or {}),
            )
        until(lambda: self.events("serving") or self.process.poll() is not None, 300)
        assert self.events("serving"), self.log
        self.url = (
            self.events("serving")[0].get("url", "").removesuffix("/v1").replace("0.0.0.0", "127.0.0.1")
        )
        self.http = httpx.Client(base_url=self.url, timeout=300, limits=httpx.Limits(max_connections=None))

    @property
    def log(self):
        return self.log_path.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.log.splitlines(keepends=True) if line.endswith("}\n")]
        return [line for line in lines if line["event"] == name]

    def connect(self):
        url = httpx.URL(self.url)
        return socket.create_connection((url.host, url.port), timeout=30)

    def close(self):
        self.http.close()
        for _ in range(2):  # The second signal gives up on open requests.
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
        self.process.wait(60)


class Serve(Command):
    def __init__(self, folder, *arguments, **options):
        super().__init__(folder, "serve", "--port", 0, "--admin-port", 0, *arguments, **options)
        self.admin_url = self.events("serving")[0]["admin"].replace("0.0.0.0", "127.0.0.1")
        self.admin = httpx.Client(base_url=self.admin_url, timeout=60)

    def wait_until_ready(self):
        until(lambda: self.admin.get("/readyz").status_code == 200, 600)

    def post(self, body=None, path=CHAT, **options):
        return self.http.post(path, json=body or chat(), **options)

    def status(self):
        return self.admin.get("/api/status").json()

    def settled(self, count, seconds=60):
        """The reasons of the shadows, once `count` have ended and none is pending."""

        def reasons():
            status = self.status()
            ended = sum(status["shadows"].values()) >= count and not status["shadows"]["pending"]
            return ended and [pair["reasons"] for pair in status["pairs"]]

        pairs = until(reasons, seconds)
        return {name: sum(pair.get(name, 0) for pair in pairs) for pair in pairs for name in pair}

    def send(self, count, **fields):
        """Greedy requests that all differ. Gives the status once their shadows have ended."""
        total = sum(self.status()["shadows"].values())
        for _ in range(count):
            self.post(chat(f"#{uuid.uuid4().int}", temperature=0) | fields)
        self.settled(total + count)
        return self.status()

    def comparisons(self, count):
        """The logged comparisons, in the order that they ended."""
        return until(lambda: len(found := self.events("comparison")) >= count and found)

    def samples(self):
        families = text_string_to_metric_families(self.admin.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        named = (sample for sample in self.samples() if sample.name == "driftline_" + name)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def child(self, name):
        """The newest process that was started under this name."""
        started = until(lambda: [e for e in self.events("process started") if e["process"].startswith(name)])
        return psutil.Process(started[-1]["pid"])

    def close(self):
        self.admin.close()
        super().close()


class Finished:
    """A command that runs to an end."""

    def __init__(self, folder, *arguments, env=None, interrupt_when=None):
        environment = os.environ | {"XDG_DATA_HOME": str(folder)} | (env or {})
        command, pipe = [DRIFTLINE, *map(str, arguments)], subprocess.PIPE
        with subprocess.Popen(
            command, stdout=pipe, stderr=pipe, text=True, cwd=folder, env=environment
        ) as process:
            try:
                if interrupt_when:
                    until(interrupt_when)
                    process.send_signal(signal.SIGINT)
                self.out, self.err = process.communicate(timeout=800)
            finally:
                process.kill()
        self.status = process.returncode
        assert "Traceback" not in self.err

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def result(self):
        return self.status, self.json["verdict"], self.json["causes"]
