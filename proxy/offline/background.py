"""Running another Driftline command in the background, and waiting for what it should do."""

import contextlib
import json
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

from backends.request import Json
from proxy.errors import StartError
from proxy.launch.supervisor import python_module, tethered

WAIT_SECONDS = 900


@dataclass(frozen=True)
class Background:
    name: str
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def wait_for(self, condition: Callable[[], object]) -> None:
        give_up = time.monotonic() + WAIT_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(OSError):
                if condition():
                    return
            time.sleep(0.05)
        self.log.seek(0)
        last_line = self.log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise StartError(f"`{self.name}` could not go on: {last_line.removeprefix('driftline: ')}")


@contextlib.contextmanager
def running(name: str, *arguments: str) -> Iterator[Background]:
    command = tethered(python_module("proxy.cli", name, *arguments))
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield Background(name, process, log)
        finally:
            process.terminate()


def get(url: str) -> Json:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=60) as response:
        content: Json = json.load(response)
    return content
