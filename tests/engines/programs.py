"""The real engines and Prometheus, as `tests/engines/install` leaves them."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

import httpx

from proxy.launch.ports import LOOPBACK, free_port
from tests.support.running import DRIFTLINE, SMOL, until

HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "driftline-engines"
PROMTOOL = HOME / "prometheus/usr/bin/promtool"
COMPOSE = HOME / "compose/bin/docker-compose"
HELM = HOME / "helm/bin/helm"
LIBRARIES = HOME / "libraries/bin/python"
# neural-speed takes neither the 135M model's 30 layers nor an output layer that is tied to the embedding.
SMOL_360M, UNTIED = "HuggingFaceTB/SmolLM2-360M-Instruct", HOME / "untied-F32.gguf"
VLLM_ENVIRONMENT = {
    "PATH": f"{HOME / 'vllm/bin'}{os.pathsep}{os.environ['PATH']}",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "2",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
}
VLLM_FLAGS = ("--max-model-len", "2048", "--enforce-eager")
# llama-server's own defaults are temperature 0.8, top-k 40, top-p 0.95 and min-p 0.05.
NEUTRAL_SAMPLER = ("--temp", "1", "--top-k", "0", "--top-p", "1", "--min-p", "0")


@contextlib.contextmanager
def server(*arguments):
    with running(*arguments) as (url, _):
        yield url


@contextlib.contextmanager
def running(command, port, ready, environment=None):
    """Run a server until it answers at the path `ready`, and give its URL and process."""
    url = f"http://{LOOPBACK}:{port}"
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log,
            stderr=log,
            env=os.environ | (environment or {}),
            process_group=0,
        )

        def answers():
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command[0]} ended: {log.read().decode(errors='replace')[-3000:]}")
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(url + ready).status_code == 200

        try:
            until(answers, 600)
            yield url, process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def vllm(*flags, model=SMOL):
    port = free_port()
    command = [HOME / "vllm/bin/vllm", "serve", model, "--host", LOOPBACK, "--port", port, *VLLM_FLAGS]
    return server([*command, *flags], port, "/health", VLLM_ENVIRONMENT)


def llamacpp(*flags, weights=HOME / "F32.gguf", sampler=NEUTRAL_SAMPLER, port=None):
    port = port or free_port()
    command = [HOME / "llamacpp/bin/llama-server", "-m", weights, "--host", LOOPBACK, "--port", port]
    return server([*command, "-c", 8192, "-np", 8, "-t", 2, *sampler, *flags], port, "/health")


@contextlib.contextmanager
def ollama(*modelfile):
    """Ollama with the test model imported as `smol`, and these further lines in its Modelfile."""
    port, program = free_port(), HOME / "ollama/bin/ollama"
    with tempfile.TemporaryDirectory() as folder:
        environment = {"OLLAMA_HOST": f"{LOOPBACK}:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": folder}
        with server([program, "serve"], port, "/api/version", environment) as url:
            Path(folder, "Modelfile").write_text("\n".join([f"FROM {HOME / 'F16.gguf'}", *modelfile]))
            create = [program, "create", "smol", "-f", Path(folder, "Modelfile")]
            subprocess.run(create, env=os.environ | environment, check=True, capture_output=True)
            yield url


def bundled(model):
    port = free_port()
    return server([DRIFTLINE, "engine", model, "--port", port, "--device", "cpu"], port, "/health")


def transformers_serve():
    port, program = free_port(), Path(DRIFTLINE).with_name("transformers")
    command = [program, "serve", SMOL, "--host", LOOPBACK, "--port", port, "--dtype", "float32"]
    return server([*command, "--device", "cpu"], port, "/health")


def neural_speed(*flags):
    port, bridge = free_port(), resources.files("backends") / "bridge.py"
    command = [LIBRARIES, "-I", bridge, "neural-speed", SMOL_360M, "--port", port, "--weights", UNTIED]
    return server([*command, *flags], port, "/v1/models")


class Prometheus:
    def __init__(self, url):
        self.url = url

    def ask(self, path, **parameters):
        reply = httpx.get(f"{self.url}/api/v1/{path}", params=parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def __call__(self, expression):
        return next((float(row["value"][1]) for row in self.ask("query", query=expression)["result"]), None)


@contextlib.contextmanager
def prometheus(target, rules=()):
    """Scrape `target` and evaluate the rules every second."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        job = {"job_name": "driftline", "static_configs": [{"targets": [target.removeprefix("http://")]}]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = Path(folder, "prometheus.yml")
        config.write_text(
            json.dumps({"global": every, "scrape_configs": [job], "rule_files": [*map(str, rules)]})
        )
        command = [
            HOME / "prometheus/usr/bin/prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={LOOPBACK}:{port}",
        ]
        with server(command, port, "/-/ready") as url:
            yield Prometheus(url)
