"""Running one row: its engines, a proxy with default settings, and its traffic."""

import contextlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import hf_hub_download

from backends.model.loading import load_model_files
from benchmarks.detection.workloads import LEAVES
from tests.engines import programs
from tests.support.running import CHAT, SMOL, Command, Serve, until
from tests.support.shim import Shim

BASELINE_REQUESTS = 100
# A long row is checked this often, and ends once the right cause has stood for one such stretch.
STRETCH = 100


class Rig:
    """The engines of one run. vLLM and the reference are slow to start, so rows share them."""

    def __init__(self, stack, model=SMOL):
        self.model, self.files = model, load_model_files(model)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.row = contextlib.ExitStack()
        self._stack, self._vllm, self._name = stack, None, model
        engine = Command(self.folder, "engine", model, "--port", 0, "--device", "cpu")
        self.reference = stack.enter_context(contextlib.closing(engine)).url

    def vllm(self):
        self._vllm = self._vllm or self._stack.enter_context(programs.vllm(model=self.model))
        return self._vllm

    def llama(self, *flags, weights="F32", **options):
        path = programs.HOME / f"{'' if self.model == SMOL else '360M-'}{weights}.gguf"
        return self.row.enter_context(programs.llamacpp(*flags, weights=path, **options))

    def llama_with(self, edit):
        return self.llama("--jinja", "--chat-template-file", self.template(edit))

    def template(self, edit):
        source = json.loads(Path(hf_hub_download(self.model, "tokenizer_config.json")).read_text())[
            "chat_template"
        ]
        assert edit(source) != source
        path = Path(tempfile.mkdtemp(dir=self.folder), "template.jinja")
        path.write_text(edit(source))
        return path

    def ollama(self, *modelfile):
        self._name = "smol"
        self.row.callback(setattr, self, "_name", self.model)
        return self.row.enter_context(programs.ollama(*modelfile))

    def shim(self, *arguments, **options):
        return self.row.enter_context(contextlib.closing(Shim(*arguments, **options))).url

    def serve(self, primary, folder=None, **route):
        folder = folder or Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "config").write_text(
            json.dumps({"primary": primary, "references": [self.reference]} | route)
        )
        return self.row.enter_context(contextlib.closing(Serve(folder, "--config", "config")))

    def run(self, row, seed):
        with self.row:
            folder = None
            if row.baseline_from:
                proxy = self.serve(row.baseline_from(self))
                self.send(proxy, row.workload(BASELINE_REQUESTS, seed + 1), row.at_once)
                proxy.admin.post("/api/baseline").raise_for_status()
                folder = proxy.folder
                self.row.close()
            proxy = self.serve(row.primary(self), folder, **row.route(self))
            outcome, bodies = Outcome(row.causes), row.workload(row.requests, seed)
            for start in range(0, len(bodies), STRETCH):
                self.send(proxy, bodies[start : start + STRETCH], row.at_once, outcome)
                if row.causes and outcome.right and outcome.right_since <= start:
                    break
            outcome.comparisons = proxy.events("comparison")
            return outcome

    def send(self, proxy, bodies, at_once=8, outcome=None):
        """Send the requests and wait for their shadows, watching the verdict all the while."""
        total = sum(proxy.status()["shadows"].values()) + len(bodies)

        def all_ended():
            status = proxy.status()
            if outcome:
                outcome.note(status)
            return sum(status["shadows"].values()) >= total and not status["shadows"]["pending"]

        with ThreadPoolExecutor(at_once) as pool:
            for body in bodies:
                pool.submit(_ask, proxy, body | {"model": self._name})
            until(all_ended, 1800, pause=0.2)


def _ask(proxy, body):
    leaves = body.pop(LEAVES, False)
    with proxy.http.stream("POST", CHAT, json=body) as reply:
        next(reply.iter_raw()) if leaves else reply.read()


@dataclass
class Outcome:
    causes: tuple[str, ...]
    status: dict = field(default_factory=dict)
    first_alarm: int | None = None
    first_ok: int | None = None
    right_since: int | None = None
    """The request from which on the verdict was the right one."""
    ever_named: set[str] = field(default_factory=set)
    comparisons: list = field(default_factory=list)

    @property
    def right(self):
        named = self.status["causes"]
        if self.causes:
            return len(named) == 1 and named[0] in self.causes
        return self.status["verdict"] == "ok" and not self.ever_named

    def note(self, status):
        self.status = status
        ended = sum(status["shadows"].values()) - status["shadows"]["pending"]
        self.ever_named.update(status["causes"])
        if status["verdict"] == "drift" and self.first_alarm is None:
            self.first_alarm = ended
        if status["verdict"] == "ok" and self.first_ok is None:
            self.first_ok = ended
        self.right_since = (self.right_since or ended) if self.right else None
