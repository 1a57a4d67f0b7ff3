"""Engines that Driftline starts itself: the bundled one, vLLM, and libraries behind the bridge."""

import asyncio
import importlib.util
import os
import shutil
import sysconfig
from importlib import resources

from backends.spec import Child
from proxy.config.settings import BackendSettings, ReferenceSettings, Settings
from proxy.errors import StartError
from proxy.launch.ports import LOOPBACK, free_port
from proxy.launch.supervisor import Program, Supervised, python_module
from proxy.launch.tether import LOWEST_PRIORITY

KEPT_OUTPUT_BYTES = 4096
PROBE_SECONDS = 0.2


class ChildEngine(Supervised):
    """An engine's output may quote prompts. So it is shown only if the engine dies before it has listened."""

    def __init__(self, backend: BackendSettings, child: Child, *, essential: bool = False) -> None:
        """A primary, or an `essential` reference, that cannot start ends the command."""
        self._port = free_port()
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.is_primary = not isinstance(backend, ReferenceSettings)
        self._essential = essential or self.is_primary
        self.listening = False
        self._has_listened = False
        self._output = b""
        launcher = {"vllm": _vllm, "transformers": _bundled}.get(child.engine, _bridged)
        command, environment = launcher(backend, child)
        command += [*backend.args, "--host", LOOPBACK, "--port", str(self._port)]
        niceness = 0 if self.is_primary else LOWEST_PRIORITY
        super().__init__(
            Program(backend.spec, command, niceness, environment=environment, grace_seconds=15, piped=True)
        )

    async def watch(self, process: asyncio.subprocess.Process) -> None:
        self._output = b""
        assert process.stdout is not None
        reading = asyncio.create_task(self._read(process.stdout))
        try:
            # Polled: wait() may also wait for the pipe, which the engine's own children hold open.
            while process.returncode is None:
                if not self.listening and await self._accepts():
                    self.listening = self._has_listened = True
                    self.log.info("engine listening", url=self.url)
                await asyncio.sleep(PROBE_SECONDS)
            if not self.listening:
                self._report_failed_start()
        finally:
            self.listening = False
            reading.cancel()

    def _report_failed_start(self) -> None:
        lines = [line for line in self._output.decode(errors="replace").splitlines() if line.strip()]
        if self._essential and not self._has_listened:
            cause = lines[-1].removeprefix("driftline: ") if lines else "it printed nothing"
            raise StartError(f"{'primary: ' * self.is_primary}{self.program.name} did not start: {cause}")
        self.log.error("engine did not start", output=lines[-12:])

    async def _read(self, output: asyncio.StreamReader) -> None:
        while chunk := await output.read(65536):
            if not self.listening:
                self._output = (self._output + chunk)[-KEPT_OUTPUT_BYTES:]

    async def _accepts(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(LOOPBACK, self._port)
        except OSError:
            return False
        writer.close()
        return True


def child_engines(settings: Settings) -> dict[str, ChildEngine]:
    routes = settings.routes.values()
    backends = [route.primary for route in routes if settings.runs("relay")]
    backends += [each for route in routes for each in route.references if settings.runs("worker")]
    return {
        line: ChildEngine(backend, child)
        for line, backend in {backend.launch_line: backend for backend in backends}.items()
        if isinstance(child := backend.target, Child)
    }


def require_bundled_engine() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise StartError("the bundled engine needs torch: install Driftline with its extra, [transformers]")


def _bundled(backend: BackendSettings, child: Child) -> tuple[list[str], dict[str, str]]:
    require_bundled_engine()
    return python_module("proxy.cli", "engine", child.model, "--device", backend.device or "auto"), {}


def _bridged(backend: BackendSettings, child: Child) -> tuple[list[str], dict[str, str]]:
    bridge = str(resources.files("backends") / "bridge.py")
    # -I, or the modules beside the bridge would hide those of the same names.
    return [str(backend.python), "-I", bridge, child.engine, child.model], {}


def _vllm(backend: BackendSettings, child: Child) -> tuple[list[str], dict[str, str]]:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    program = shutil.which("vllm", path=path)
    if program is None:
        raise StartError(f"{backend.spec}: no `vllm` on PATH; install Driftline with its extra, [vllm]")
    environment = {"VLLM_API_KEY": backend.key} if backend.key else {}
    # vLLM has no flag for its device: it takes what CUDA shows it.
    kind, _, index = (backend.device or "").partition(":")
    if kind == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    elif index:
        visible = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
        environment["CUDA_VISIBLE_DEVICES"] = visible.get(int(index), index)
    return [program, "serve", child.model], environment
