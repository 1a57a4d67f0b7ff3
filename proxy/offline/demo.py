"""`driftline demo`: a healthy primary is `ok`, and then one with a real fault is `drift`."""

import contextlib
import importlib.util
import itertools
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from backends.errors import ModelFilesError
from backends.model.loading import load_model_files
from backends.request import Json
from proxy.config.settings import Settings
from proxy.errors import StartError
from proxy.launch.ports import LOOPBACK, free_port
from proxy.offline.background import get, running
from proxy.report.document import Section
from proxy.report.figures import figures_table
from proxy.report.terminal import STYLES, draw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWER_TOKENS = 32
MOST_REQUESTS = 80
OPENINGS = (
    "Explain {}.",
    "Write a few lines of verse on {}.",
    "What is surprising about {}?",
    "Teach me {}.",
)
SUBJECTS = (
    "rainbows",
    "sleep",
    "reverse proxies",
    "lighthouses",
    "vaccines",
    "chess",
    "baking",
    "trains",
    "bees",
)


def run_demo() -> None:
    if importlib.util.find_spec("openai") is None:
        raise StartError("the demo needs the official client: install Driftline with its extra, [demo]")
    console = Console(highlight=False)
    port, admin_port = (free_port(Settings.model_fields[name].default) for name in ("port", "admin_port"))
    url, admin, engine_port = f"http://{LOOPBACK}:{port}/v1", f"http://{LOOPBACK}:{admin_port}", free_port()
    primary, requests = f"http://{LOOPBACK}:{engine_port}", _requests(url)
    engine = ("engine", MODEL, "--dtype", "bfloat16", "--port", str(engine_port))
    console.print(f"Primary:   {MODEL} in bfloat16\nReference: the same model in float32")

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        proxy = stack.enter_context(running(
            "serve", "--port", str(port), "--admin-port", str(admin_port), "--data-dir", folder, "--capture",
            "--primary", primary, "--reference", f"transformers:{MODEL}",
        ))  # fmt: skip

        def until_verdict(wanted: str) -> Json:
            with console.status("Sending requests") as spinner:
                for sent, _ in enumerate(itertools.islice(requests, MOST_REQUESTS), 1):
                    proxy.wait_for(lambda: not get(admin + "/api/status")["shadows"]["pending"])
                    status = get(admin + "/api/status")
                    spinner.update(f"{sent} requests answered and compared: {status['verdict']}")
                    if status["verdict"] == wanted:
                        return _announce(console, sent, status)
            raise StartError(f"the demo expected `{wanted}`, and got: {json.dumps(status['pairs'])}")

        console.print("\n[bold]1. Healthy traffic[/], greedy and sampled, half of it streamed")
        with running(*engine) as healthy:
            with console.status("Starting both engines (the first run downloads 270 MB)"):
                healthy.wait_for(lambda: get(primary + "/health"))
                proxy.wait_for(lambda: get(admin + "/readyz"))
            console.print(draw(Section("", [figures_table(until_verdict("ok"))])))

        console.print(
            "\n[bold]2. A fault[/]: the primary restarts with one newline missing from its template"
        )
        faulty = stack.enter_context(running(*engine, "--chat-template", str(_broken_template(Path(folder)))))
        with console.status("Restarting the primary"):
            faulty.wait_for(lambda: get(primary + "/health"))
        until_verdict("drift")
        if sys.stdin.isatty():
            _offer(console, url, admin)


def _requests(url: str) -> Iterator[None]:
    """Each step sends one more request with the official client."""
    import openai

    prompts = (opening.format(subject) for opening, subject in itertools.product(OPENINGS, SUBJECTS))
    with openai.OpenAI(base_url=url, api_key="unused") as client:
        for index, prompt in enumerate(itertools.cycle(prompts)):
            reply = client.chat.completions.create(
                model=MODEL,
                messages=[{"role": "user", "content": prompt}],
                temperature=(0, 0.7)[index % 2],
                max_tokens=ANSWER_TOKENS,
                stream=index % 4 < 2,
            )
            if isinstance(reply, openai.Stream):
                list(reply)
            yield


def _broken_template(folder: Path) -> Path:
    try:
        source = load_model_files(MODEL).templates["default"].source
    except ModelFilesError as error:
        raise StartError(str(error)) from error
    path = folder / "template.jinja"
    path.write_text(source.replace("assistant\n", "assistant"))
    return path


def _announce(console: Console, sent: int, status: Json) -> Json:
    (pair,) = status["pairs"]
    verdict = " ".join([pair["verdict"], *(f"({cause})" for cause in pair["causes"])])
    console.print(f"\nAfter {sent} requests: [{STYLES[pair['verdict']]}]{verdict}")
    console.print(pair["summary"], markup=False, width=min(console.width, 100))
    figures: Json = pair["figures"]
    return figures


def _offer(console: Console, url: str, admin: str) -> None:
    request = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]})
    console.print(
        f"\nThe page, with each finding token by token: {admin}/\n"
        f"\nTry:\n  curl {admin}/api/status\n  curl {admin}/metrics\n"
        f"  curl {url}/chat/completions -H 'content-type: application/json' -d '{request}'",
        markup=False,
        soft_wrap=True,
    )
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        input("\nStill serving. Press Enter to stop. ")
