"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from proxy.errors import StartError

ERROR_STATUS = 2

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


_PRIMARY = Option(metavar="SPEC", help="The backend in question.")
_REFERENCE = Option(metavar="SPEC", help="The backend to compare it with.")
_MODEL = Option(metavar="REPO|DIR", help="The model's files. [default: what an engine reports]")
_CONFIG = Option(metavar="FILE", help="A YAML file of settings.")
_ROUTE = Option(metavar="NAME", help="Which of that file's routes.")
_DATA_DIR = Option(metavar="DIR", help="Where the store is. [default: ~/.local/share/driftline]")
_JSON = Option("--json", help="Print the report as JSON.")
_HTML = Option(metavar="FILE", help="Also write it as one HTML page.")


class Dtype(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("driftline", version("driftline"))
        raise typer.Exit


@app.callback()
def driftline(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """An OpenAI-API proxy that checks whether your LLM server still gives the model's true answers."""


@app.command()
def serve(
    primary: Annotated[str | None, Option(metavar="SPEC", help="The backend that answers clients.")] = None,
    reference: Annotated[
        list[str] | None, Option(metavar="SPEC", help="A backend to compare it with. May be repeated.")
    ] = None,
    port: Annotated[int | None, Option(help="The port for clients. [default: 8080]")] = None,
    admin_port: Annotated[int | None, Option(help="The port for metrics and status. [default: 9464]")] = None,
    host: Annotated[str | None, Option(help="The address of both ports. [default: 127.0.0.1]")] = None,
    model: Annotated[str | None, _MODEL] = None,
    sample: Annotated[
        float | None, Option(help="The largest share of requests to shadow. [default: 1]")
    ] = None,
    workers: Annotated[int | None, Option(help="Relay processes that share the port. [default: 1]")] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds that the primary may be silent. [default: 1800]")
    ] = None,
    evidence: Annotated[
        str | None, Option(metavar="served|replay", help="replay also asks the primary again, for logprobs.")
    ] = None,
    replica_header: Annotated[
        str | None, Option(metavar="NAME", help="The response header that names the replica.")
    ] = None,
    data_dir: Annotated[Path | None, _DATA_DIR] = None,
    capture: Annotated[
        bool | None, Option("--capture", help="Keep the prompts and answers of findings, for a day.")
    ] = None,
    role: Annotated[
        str | None,
        Option(metavar="relay|worker|monitor", help="Run one part of a fleet. [default: all three]"),
    ] = None,
    queue: Annotated[str | None, Option(metavar="redis://HOST", help="Where a fleet's roles meet.")] = None,
    allow_persistent_queue: Annotated[
        bool | None, Option("--allow-persistent-queue", help="Use a Redis that may write prompts to disk.")
    ] = None,
    config: Annotated[Path | None, _CONFIG] = None,
) -> None:
    """Relay requests to the primary and shadow them to the references.

    A SPEC is a URL, ENGINE=URL, transformers:MODEL, vllm:MODEL or neural-speed:MODEL. Settings and engine
    arguments may follow it within the same quotes:

    \b
      --reference "http://gpu2:8000 key_env=REFERENCE_KEY sample=0.1"
      --reference "transformers:MODEL device=cuda:1 --dtype float32"
    """
    flags = dict(locals())
    flags["references"] = flags.pop("reference")

    import structlog

    from proxy import logs
    from proxy.config.sources import ignored_variables, load_settings
    from proxy.launch import serve

    settings = load_settings(flags, os.environ)
    logs.configure()
    if ignored := ignored_variables(os.environ, settings):
        structlog.get_logger().warning("variables are not settings", names=ignored)
    serve.serve(settings)


@app.command()
def check(
    primary: Annotated[str | None, _PRIMARY] = None,
    reference: Annotated[str | None, _REFERENCE] = None,
    requests: Annotated[
        Path | None, Option(metavar="FILE", help="Send these, not the built-in probes.")
    ] = None,
    exchanges: Annotated[
        Path | None, Option(metavar="FILE", help="Score logged answers, with no primary.")
    ] = None,
    save_snapshot: Annotated[Path | None, Option(metavar="FILE", help="Keep the primary's answers.")] = None,
    against: Annotated[Path | None, Option(metavar="SNAPSHOT", help="Has the primary changed since?")] = None,
    save_baseline: Annotated[bool, Option("--save-baseline", help="Record tolerances for `serve`.")] = False,
    accept: Annotated[
        list[str] | None, Option(metavar="CAUSE", help="An intended difference, for the baseline.")
    ] = None,
    budget: Annotated[
        int | None, Option(min=1, metavar="TOKENS", help="The most to use on the primary.")
    ] = None,
    parallel: Annotated[int, Option(min=1, max=256, help="Requests at once.")] = 8,
    thorough: Annotated[bool, Option("--all", help="Go on though the evidence has decided.")] = False,
    model: Annotated[str | None, _MODEL] = None,
    data_dir: Annotated[Path | None, _DATA_DIR] = None,
    config: Annotated[Path | None, _CONFIG] = None,
    route: Annotated[str | None, _ROUTE] = None,
    as_json: Annotated[bool, _JSON] = False,
    html: Annotated[Path | None, _HTML] = None,
) -> int:
    """Give a verdict on a backend. Exits 0 for ok, 1 for drift, 2 for an error, 3 for inconclusive."""
    from proxy.offline.check.command import CheckCommand, Options, acceptable
    from proxy.offline.pairing import load_route

    flags = {"primary": primary, "reference": reference, "model": model, "data_dir": data_dir}
    if exchanges and primary:
        raise StartError("--exchanges scores logged answers, so it takes no --primary")
    settings, chosen = load_route(
        flags | {"config": config, "route": route}, os.environ, logged=bool(exchanges)
    )
    options = Options(
        requests=requests,
        exchanges=exchanges,
        against=against,
        save_snapshot=save_snapshot,
        save_baseline=save_baseline,
        accept=acceptable(accept or []),
        budget=budget,
        parallel=parallel,
        thorough=thorough,
        as_json=as_json,
        html=html,
    )
    return CheckCommand(chosen, options, settings.data_dir).run()


@app.command()
def explain(
    prompt: Annotated[str | None, Argument(help="A user's message.", show_default=False)] = None,
    primary: Annotated[str | None, _PRIMARY] = None,
    reference: Annotated[str | None, _REFERENCE] = None,
    request: Annotated[
        Path | None, Option(metavar="FILE", help="A request body, in place of PROMPT.")
    ] = None,
    stored: Annotated[
        str | None,
        Option(
            "--id", metavar="ID", help="An exchange that `serve` stored. With --primary it is asked again."
        ),
    ] = None,
    data_dir: Annotated[Path | None, _DATA_DIR] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A field of the request. May be repeated."),
    ] = None,
    repro: Annotated[Path | None, Option(metavar="FILE", help="Write a script for a bug report.")] = None,
    model: Annotated[str | None, _MODEL] = None,
    config: Annotated[Path | None, _CONFIG] = None,
    route: Annotated[str | None, _ROUTE] = None,
    as_json: Annotated[bool, _JSON] = False,
    html: Annotated[Path | None, _HTML] = None,
) -> int:
    """Show, stage by stage, why two backends answer one request differently. Exits like `check`."""
    from proxy.config.sources import load_data_dir
    from proxy.offline.explain.command import explain, request_from
    from proxy.offline.explain.recall import recall, show
    from proxy.offline.pairing import load_route

    if sum(each is not None for each in (prompt, request, stored)) != 1:
        raise StartError("give one of a PROMPT, --request FILE and --id ID")
    found = None
    if stored is not None:
        found = recall(stored, load_data_dir({"data_dir": data_dir, "config": config}, os.environ))
        if not (changes or repro or (primary and found.findings)):
            if primary:
                print("Its request was not captured, so nothing is asked again. As stored:", file=sys.stderr)
            return show(found, as_json=as_json, page=html)
    asked = request_from(prompt, request, found, changes or [])
    flags = {"primary": primary, "reference": reference, "model": model, "config": config, "route": route}
    _, chosen = load_route(flags, os.environ)
    return explain(chosen, asked, bare=prompt is not None, as_json=as_json, page=html, script=repro)


@app.command("eval")
def evaluate(
    file: Annotated[Path, Argument(help="HellaSwag's rows, or rows of context, choices and label.")],
    backend: Annotated[list[str], Option(metavar="SPEC", help="A backend that can score. May be repeated.")],
    shots: Annotated[int, Option(min=0, help="The first rows, shown as examples.")] = 20,
    limit: Annotated[int, Option(min=1, help="The most questions to ask.")] = 200,
    parallel: Annotated[int, Option(min=1, max=256, help="Questions at once, for each backend.")] = 8,
    model: Annotated[str | None, _MODEL] = None,
    result_file: Annotated[
        Path | None, Option(metavar="FILE", help="Append a line for each backend.")
    ] = None,
    as_json: Annotated[bool, _JSON] = False,
) -> int:
    """Measure few-shot multiple-choice accuracy on several backends at once."""
    from proxy.offline.evaluate.command import evaluate, exam_from

    exam = exam_from(file, shots, limit)
    return evaluate(
        file.stem, exam, backend, files=model, parallel=parallel, as_json=as_json, result_file=result_file
    )


@app.command()
def engine(
    model: Annotated[str, Argument(help="A Hugging Face repository or a folder.")],
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    host: str = "127.0.0.1",
    dtype: Annotated[Dtype, Option(help="auto is float32 on a CPU, else the checkpoint's.")] = Dtype.auto,
    device: Annotated[str, Option(help="cpu, cuda or cuda:N. auto is CUDA where there is one.")] = "auto",
    revision: Annotated[str | None, Option(help="A branch, tag or commit of the repository.")] = None,
    chat_template: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="A Jinja file to use in place of the model's.")
    ] = None,
    lora: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="An adapter to serve as the model NAME. Repeatable."),
    ] = None,
) -> None:
    """Serve a model with the bundled transformers engine."""
    from proxy import logs
    from proxy.launch.bundled import Weights, run_engine

    logs.configure()
    run_engine(Weights(model, revision, dtype.value, device, lora or ()), host, port, chat_template)


@app.command()
def demo() -> None:
    """Watch Driftline pass a healthy engine and then catch a fault in it, on this machine."""
    from proxy.offline.demo import run_demo

    run_demo()


def main() -> None:
    try:
        sys.exit(app(prog_name="driftline", standalone_mode=False))
    except StartError as error:
        message = str(error)
    except typer.TyperException as error:
        message = error.format_message()
    if len(sys.argv) == 1:
        print(message)
    else:
        # Escaped, because the message may quote a file or another program.
        print(
            "driftline:", "".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr
        )
    sys.exit(ERROR_STATUS)


if __name__ == "__main__":
    main()
