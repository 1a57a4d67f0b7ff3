"""`driftline demo`: two real engines behind the proxy, with traffic from the official client."""

import contextlib
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from typing import IO

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from backends.request import Json
from proxy.config.settings import Settings
from proxy.errors import StartError
from proxy.launch.ports import LOOPBACK, free_port
from proxy.launch.supervisor import python_module, tethered

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS = 48
WAIT_SECONDS = 900
PROMPTS = (
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Give me three tips for sleeping well.",
    "What does a reverse proxy do?",
    "Describe a lighthouse at dawn.",
    "How do vaccines work?",
    "Draft a short note that thanks a neighbour.",
    "Explain compound interest to a child.",
    "What should I cook with eggs and spinach?",
    "Compare trains and planes for a long trip.",
)
FIGURES = {
    "greedy_exact_match": ("Identical greedy answers", "{:.0%}", "rounding alone makes texts part"),
    "top1_agreement": ("Top-1 agreement", "{:.1%}", "greedy tokens that the reference would pick too"),
    "logprob_gap": ("Logprob gap", "{:.4f}", "healthy up to 0.005, a fault from 0.03"),
    "excess_surprisal": ("Excess surprisal", "{:+.3f}", "near 0 when sampling is as asked"),
}


def run_demo() -> None:
    if importlib.util.find_spec("openai") is None:
        raise StartError("the demo needs the official client: install Driftline with its extra, [demo]")
    console = Console(highlight=False)
    port, admin_port = (free_port(Settings.model_fields[name].default) for name in ("port", "admin_port"))
    url, admin = f"http://{LOOPBACK}:{port}/v1", f"http://{LOOPBACK}:{admin_port}"
    console.print(f"Primary:   {MODEL} in bfloat16\nReference: the same model in float32\n")
    with _serving(port, admin_port) as wait:
        with console.status("Starting both engines (the first run downloads 270 MB)"):
            wait(lambda: _get(admin + "/readyz"))
        with Progress(console=console) as progress:
            total = 2 * len(PROMPTS)
            sent, ended = (progress.add_task(name, total=total) for name in ("Answered", "Compared"))

            def all_ended() -> bool:
                shadows = _get(admin + "/api/status")["shadows"]
                progress.update(ended, completed=shadows["compared"])
                return not shadows["pending"]

            for _ in _send_traffic(url):
                progress.advance(sent)
                all_ended()
            wait(all_ended)
        _show(console, _get(admin + "/api/status"))
        request = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]})
        console.print(
            f"\nTry:\n  curl {admin}/metrics\n  curl {admin}/api/status\n"
            f"  curl {url}/chat/completions -H 'content-type: application/json' -d '{request}'",
            markup=False,
            soft_wrap=True,
        )
        if sys.stdin.isatty():
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input("\nStill serving. Press Enter to stop. ")


@contextlib.contextmanager
def _serving(port: int, admin_port: int) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Run `driftline serve`, and give a way to wait for something that it should do."""
    command = python_module(
        "proxy.cli", "serve", "--port", str(port), "--admin-port", str(admin_port),
        "--primary", f"transformers:{MODEL} --dtype bfloat16", "--reference", f"transformers:{MODEL}",
    )  # fmt: skip
    with tempfile.TemporaryFile() as log, subprocess.Popen(tethered(command), stderr=log) as process:

        def wait(condition: Callable[[], object]) -> None:
            give_up = time.monotonic() + WAIT_SECONDS
            while process.poll() is None and time.monotonic() < give_up:
                with contextlib.suppress(OSError):
                    if condition():
                        return
                time.sleep(0.2)
            raise StartError(f"the demo could not go on: {_last_line(log)}")

        try:
            yield wait
        finally:
            process.terminate()


def _send_traffic(url: str) -> Iterator[None]:
    """Each prompt once greedy and once sampled, and every other one streamed."""
    import openai

    with openai.OpenAI(base_url=url, api_key="unused") as client:
        for index, prompt in enumerate(PROMPTS):
            for temperature in (0, 0.7):
                reply = client.chat.completions.create(
                    model=MODEL,
                    messages=[{"role": "user", "content": prompt}],
                    temperature=temperature,
                    max_tokens=ANSWER_TOKENS,
                    stream=index % 2 == 0,
                )
                if isinstance(reply, openai.Stream):
                    list(reply)
                yield


def _show(console: Console, status: Json) -> None:
    (pair,) = status["pairs"]
    if not status["shadows"]["compared"]:
        raise StartError(f"nothing was compared: {pair['reasons']}")
    figures = pair["figures"]
    console.print(f"\nCompared {status['shadows']['compared']} answers, {figures['compared_tokens']} tokens:")
    table = Table(box=None, show_header=False, padding=(0, 2))
    for key, (name, shape, meaning) in FIGURES.items():
        table.add_row(name, f"[bold]{shape.format(figures[key])}", f"[dim]{meaning}")
    console.print(table)


def _get(url: str) -> Json:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=60) as response:
        content: Json = json.load(response)
    return content


def _last_line(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("driftline: ")
