"""Keeping one child process running."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import structlog

from proxy.launch import tether

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30
# A child that ran this long did not die of starting.
STEADY_SECONDS = 10


@dataclass
class Program:
    name: str
    command: Sequence[str]
    niceness: int = 0
    stdin: bytes = b""
    descriptors: Sequence[int] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    grace_seconds: float = 5
    """From SIGTERM to SIGKILL."""
    piped: bool = False


def python_module(module: str, *arguments: str) -> list[str]:
    # -P, or a proxy.py in the working directory would be imported in place of ours.
    return [sys.executable, "-P", "-m", module, *arguments]


def tethered(command: Sequence[str], niceness: int = 0) -> list[str]:
    """The command, run so that it does not outlive this process."""
    return python_module(tether.__name__, str(os.getpid()), str(niceness), *command)


class Supervised:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.log = structlog.get_logger().bind(process=program.name)
        self._process: asyncio.subprocess.Process | None = None
        self._running: asyncio.Task[NoReturn] | None = None

    def start(self) -> asyncio.Task[NoReturn]:
        self._running = asyncio.create_task(self._keep_running())
        return self._running

    async def stop(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])
        if process := self._process:
            with contextlib.suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                process.send_signal(signal.SIGCONT)
                await asyncio.wait_for(process.wait(), self.program.grace_seconds)
            self.kill()
            await process.wait()

    def kill(self) -> None:
        """End the child and whatever it has started."""
        if process := self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    async def watch(self, process: asyncio.subprocess.Process) -> None:
        """Return when the process has ended."""
        await process.wait()

    async def _keep_running(self) -> NoReturn:
        pause = FIRST_PAUSE_SECONDS
        while True:
            started = time.monotonic()
            try:
                self._process = await self._spawn()
            except OSError as error:  # Out of memory or descriptors, for now.
                self.log.error("process cannot start", cause=error.strerror)
            else:
                self.log.info("process started", pid=self._process.pid)
                await self.watch(self._process)
                self.kill()
                self.log.warning("process ended", status=self._process.returncode)
                self._process = None
            steady = time.monotonic() - started > STEADY_SECONDS
            pause = FIRST_PAUSE_SECONDS if steady else min(2 * pause, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _spawn(self) -> asyncio.subprocess.Process:
        program, pipe = self.program, asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *tethered(program.command, program.niceness),
            stdin=pipe,
            stdout=pipe if program.piped else None,
            stderr=asyncio.subprocess.STDOUT if program.piped else None,
            pass_fds=program.descriptors,
            env={**os.environ, **program.environment},
        )
        assert process.stdin is not None
        process.stdin.write(program.stdin)
        process.stdin.close()
        return process
