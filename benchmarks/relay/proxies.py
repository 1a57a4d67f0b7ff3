"""The proxies, each with all its processes on one core. Clients and engines have the other."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.relay.engine import MODEL
from benchmarks.relay.load import KEY
from proxy.launch.ports import LOOPBACK, free_port
from tests.engines.programs import HOME, running, server
from tests.support.running import Serve, until

PROXY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
PINNED = ("taskset", "-c", PROXY_CORE)
PEERS = HOME / "peers/bin"

_NGINX = """daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{ worker_connections 16384; }}
http {{
  access_log off; client_max_body_size 64m; client_body_buffer_size 1m; keepalive_requests 1000000;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream primary {{ server {primary}; keepalive 2048; keepalive_requests 1000000; }}
  upstream reference {{ server {reference}; keepalive 2048; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    location / {{ mirror /mirror; proxy_pass http://primary; }}
    location = /mirror {{ internal; proxy_pass http://reference$request_uri; }}
  }}
}}"""


@dataclass
class Proxy:
    url: str
    process: psutil.Process | None = None
    serve: Serve | None = None

    def cpu_seconds(self):
        """Of its main process. Driftline's is the relay."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def compared(self):
        return self.serve.status()["shadows"]["compared"] if self.serve else None

    def wait_until_idle(self):
        """LiteLLM goes on mirroring after the load has ended."""
        until(lambda: not self.process or self.process.cpu_percent(0.1) < 20)

    def settle(self):
        if self.serve:
            until(lambda: not self.serve.status()["shadows"]["pending"], 120, pause=0.1)


@contextlib.contextmanager
def handed_off(proxy):
    """Puts a worker that does nothing in the real one's place, so that the relay hands off everything."""
    proxy.serve.child("worker").suspend()
    proxy.serve.child("monitor").cpu_affinity([LOAD_CORE])
    (hub,) = proxy.serve.folder.glob("*/relay0")
    (control,) = proxy.serve.status()["controls"]
    command = [sys.executable, "-m", "benchmarks.relay.sink", hub, control["route"], control["reference"]]
    with subprocess.Popen(command) as sink:
        try:
            until(lambda: proxy.serve.post() and proxy.compared())
            yield
        finally:
            sink.kill()


def engine(module="engine", *arguments):
    port = free_port()
    return server([sys.executable, "-m", f"benchmarks.relay.{module}", port, *arguments], port, "/v1/models")


@contextlib.contextmanager
def direct(primary, _):
    yield Proxy(primary)


@contextlib.contextmanager
def driftline(primary, reference, *flags):
    references = ("--reference", reference) if reference else ()
    with tempfile.TemporaryDirectory() as folder, _on_the_proxy_core():
        serve = Serve(Path(folder), "--primary", primary, *references, *flags, env={"TMPDIR": folder})
        with contextlib.closing(serve):
            os.sched_setaffinity(0, {LOAD_CORE})
            serve.status()
            worker = serve.child("worker")
            until(lambda: worker.cpu_percent(0.3) < 5)
            yield Proxy(serve.url, psutil.Process(serve.process.pid), serve)


@contextlib.contextmanager
def nginx(primary, reference):
    port, hosts = free_port(), [url.removeprefix("http://") for url in (primary, reference)]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "nginx.conf")
        config.write_text(_NGINX.format(folder=folder, port=port, primary=hosts[0], reference=hosts[1]))
        with running([*PINNED, "nginx", "-e", "stderr", "-c", config], port, "/v1/models") as (url, process):
            yield Proxy(url, psutil.Process(process.pid))


@contextlib.contextmanager
def router(primary, _):
    """It cannot shadow."""
    port = free_port()
    command = [*PINNED, PEERS / "vllm-router", "--worker-urls", primary, "--host", LOOPBACK, "--port", port]
    metrics = ["--prometheus-host", LOOPBACK, "--prometheus-port", free_port(), "--log-level", "error"]
    with running([*command, *metrics, "--policy", "round_robin"], port, "/v1/models") as (url, process):
        yield Proxy(url, psutil.Process(process.pid))


@contextlib.contextmanager
def litellm(primary, reference):
    def model(name, url, **more):
        parameters = {"model": f"hosted_vllm/{MODEL}", "api_base": url + "/v1", "api_key": KEY, **more}
        return {"model_name": name, "litellm_params": parameters}

    port, models = free_port(), [model(MODEL, primary, silent_model="mirror"), model("mirror", reference)]
    environment = {"LITELLM_MASTER_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        print(json.dumps({"model_list": models}), file=config, flush=True)
        command = [*PINNED, PEERS / "litellm", "--config", config.name, "--host", LOOPBACK, "--port", port]
        with running([*command, "--telemetry", "False"], port, "/health/liveliness", environment) as (
            url,
            process,
        ):
            yield Proxy(url, psutil.Process(process.pid))


@contextlib.contextmanager
def _on_the_proxy_core():
    os.sched_setaffinity(0, {PROXY_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, {LOAD_CORE})
