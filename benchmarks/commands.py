"""Each command and page at a usual size and at ten times that: `python -m benchmarks.commands`

The engines are a scripted one and the bundled one on a tiny model, so the time is Driftline's own.
"""

import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.relay import load, proxies
from benchmarks.relay.engine import MODEL
from tests.support import tiny, traffic
from tests.support.running import Command, Finished, Serve, chat

ROUNDS = 3


def seconds_for(work):
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def compare(name, size, prepare):
    usual, large = (seconds_for(prepare(size * times)) for times in (1, 10))
    print(
        f"{name.format(size):42} {usual:7.3f} s, ten times that {large:7.3f} s, {large / usual:.1f}x",
        flush=True,
    )


class Bench:
    def __init__(self, stack):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.scripted, self._stack = stack.enter_context(proxies.engine()), stack
        self.model = tiny.write_model(self.folder / "model", max_position_embeddings=32768)
        self.bundled = stack.enter_context(
            contextlib.closing(Command(self.folder, "engine", self.model, "--port", 0))
        ).url

    def command(self, *arguments):
        def run():
            finished = Finished(self.folder, *arguments)
            assert finished.status != 2, finished.err

        return run

    def rows(self, rows):
        path = self.folder / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        return path

    def check(self, count):
        rows = self.rows(chat(f"#{number}", temperature=0, model=MODEL) for number in range(count))
        return self.command(
            "check", "--primary", self.scripted, "--reference", self.scripted, "--requests", rows, "--all"
        )

    def explain(self, size):
        body = json.loads(load.body(size, max_tokens=16, model=str(self.model)))
        return self.command(
            "explain", "--primary", self.bundled, "--reference", self.bundled, "--request", self.rows([body])
        )

    def evaluate(self, count):
        prompts = traffic.prompts()
        rows = (
            {"context": f"{n} {next(prompts)}", "choices": ["Yes.", "No.", "Why?", "Later."], "label": 0}
            for n in range(count + 5)
        )
        return self.command(
            "eval", self.rows(rows), "--backend", self.bundled, "--shots", 5, "--limit", count
        )

    def serving(self, models):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        routes = {
            f"m{n}": {"primary": self.scripted, "references": [f"{self.scripted} model={MODEL}"]}
            for n in range(models)
        }
        (folder / "config").write_text(json.dumps({"routes": routes}))
        proxy = Serve(folder, "--config", "config")
        for name in routes:
            proxy.send(100, model=name)
        return proxy

    def reading(self, path):
        def prepare(models):
            proxy = self._stack.enter_context(contextlib.closing(self.serving(models)))
            return lambda: proxy.admin.get(path).raise_for_status()

        return prepare

    def starting(self, wait):
        def prepare(models):
            (proxy := self.serving(models)).close()

            def start():
                wait(again := Serve(proxy.folder, "--config", "config"))
                again.process.kill()

            return start

        return prepare


def main():
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        print(f"{'--help':42} {seconds_for(bench.command('--help')):7.3f} s")
        compare("check, {} requests", 200, bench.check)
        compare("explain, a prompt of {} bytes", 1000, bench.explain)
        compare("eval, {} questions", 50, bench.evaluate)
        compare("start to ready, {} stored models", 4, bench.starting(Serve.wait_until_ready))
        compare("start to verdicts, {} stored models", 4, bench.starting(Serve.status))
        compare("the page, {} models", 4, bench.reading("/"))
        compare("/metrics, {} models", 4, bench.reading("/metrics"))


if __name__ == "__main__":
    main()
