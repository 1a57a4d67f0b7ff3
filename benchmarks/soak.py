"""Traffic while all behind the relay is killed and the disk fills: `python -m benchmarks.soak [SECONDS]`

As root the disk is a small tmpfs that really fills. Otherwise the monitor's files may not grow.
"""

import asyncio
import contextlib
import itertools
import os
import random
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil
import uvloop

from backends.transport import Origin
from benchmarks.relay import load
from proxy.launch.ports import free_port
from proxy.store.database import opened
from tests.engines.programs import running
from tests.support import tiny
from tests.support.running import CHAT, Serve, until

RATE, CLIENTS, TROUBLE_SECONDS, SAMPLE_SECONDS = 900, 96, 15, 10
REFERENCES = 2


class Clients:
    def __init__(self, primary):
        kinds = {
            (CHAT, load.body(load.SMALL), False): 600,
            (CHAT, load.body(load.SMALL, stream=True), False): 300,
            (CHAT, load.body(load.SMALL, temperature=0.7, store=True), False): 20,
            (CHAT, load.body(load.SMALL, stream=True, pace=True), False): 10,
            (CHAT, load.body(load.SMALL, stream=True, pace=True), True): 10,
            (CHAT, load.body(load.LARGE), False): 10,
            (CHAT, b"not JSON", False): 20,
            ("/v1/other", b"{}", False): 30,
        }
        self.expected = {
            (path, body): httpx.post(primary + path, content=body).content for path, body, _ in kinds
        }
        self.counts, self._kinds, self._random = Counter(), kinds, random.Random(0)

    async def run(self, url, seconds):
        origin, started, turns = Origin(url), time.monotonic(), itertools.count()

        async def client():
            while (due := next(turns) / RATE) < seconds:
                await asyncio.sleep(started + due - time.monotonic())
                await self._ask(origin, *self._random.choices([*self._kinds], self._kinds.values())[0])

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        await origin.close()

    async def _ask(self, origin, path, body, leaves):
        self.counts.update(requests=1, completions=path == CHAT)
        try:
            with contextlib.closing(await origin.send("POST", path, [], body)) as response:
                got, expected = (
                    await (response.body.readany() if leaves else response.body.read()),
                    self.expected[path, body],
                )
                same = expected.startswith(got) if leaves else got == expected
                self.counts.update(errors=response.status != 200, changed=not same)
        except Exception:
            self.counts["errors"] += 1


@contextlib.contextmanager
def small_disk(folder):
    """Gives a function that fills it, or frees it again."""
    if os.geteuid():
        yield lambda proxy, full: proxy.child("monitor").rlimit(
            resource.RLIMIT_FSIZE, (0 if full else -1, -1)
        )
        return

    def fill(_, full):
        with contextlib.suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
            while full:
                filler.write(bytes(1 << 20))

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", folder], check=True)
    try:
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Reference:
    def __init__(self, stack):
        self.port, self._stack = free_port(), stack
        self.start()

    def start(self):
        command = [sys.executable, "-m", "benchmarks.relay.engine", self.port]
        self.url, self.process = self._stack.enter_context(running(command, self.port, "/v1/models"))


def cause_trouble(proxy, reference, fill, done, counts):
    steps = {
        "worker killed": lambda: proxy.child("worker").kill(),
        "reference killed": lambda: reference.process.kill(),
        "disk filled": lambda: fill(proxy, True),
        "reference restarted": reference.start,
        "child engine killed": lambda: proxy.child("transformers").kill(),
        "disk freed": lambda: fill(proxy, False),
    }
    for name, step in itertools.cycle(steps.items()):
        if done.wait(TROUBLE_SECONDS):
            return
        step()
        counts[name] += 1


def take_samples(proxy, done, samples):
    processes = {"relay": psutil.Process(proxy.process.pid), "monitor": proxy.child("monitor")}
    while not done.wait(SAMPLE_SECONDS):
        samples.append(
            {name: (each.memory_info().rss / 1e6, each.num_fds()) for name, each in processes.items()}
        )


def main(seconds=600):
    with contextlib.ExitStack() as stack:
        folder, disk = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        fill, primary, reference = stack.enter_context(small_disk(disk)), Reference(stack), Reference(stack)
        model = tiny.write_model(folder / "model")
        references = (f"{reference.url} deadline=5", f"transformers:{model} model={model}")
        arguments = (
            "--primary",
            primary.url,
            *(f"--reference={each}" for each in references),
            "--data-dir",
            disk,
        )
        proxy = stack.enter_context(contextlib.closing(Serve(folder, *arguments, "--capture")))
        clients, done, troubles, samples = Clients(primary.url), threading.Event(), Counter(), []
        beside = [
            threading.Thread(target=cause_trouble, args=(proxy, reference, fill, done, troubles)),
            threading.Thread(target=take_samples, args=(proxy, done, samples)),
        ]
        for thread in beside:
            thread.start()
        try:
            uvloop.run(clients.run(proxy.url, int(seconds)))
        finally:
            done.set()
            for thread in beside:
                thread.join()
        fill(proxy, False)
        until(lambda: not proxy.status()["shadows"]["pending"], 300, pause=1)
        report(proxy, clients.counts, troubles, samples)
        with opened(disk) as store:
            assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def report(proxy, counts, troubles, samples):
    status = proxy.status()
    print(dict(counts), dict(troubles), status["shadows"], sep="\n")
    print(sum((Counter(pair["reasons"]) for pair in status["pairs"]), Counter()))
    print(f"store errors: {proxy.metric('store_errors_total'):.0f}")
    quarter = len(samples) // 4
    for name in samples[0]:
        peaks = [
            [max(each[name][index] for each in samples[n * quarter : (n + 1) * quarter]) for n in range(4)]
            for index in (0, 1)
        ]
        print(f"{name}, by quarter, at most: {[round(each) for each in peaks[0]]} MB, {peaks[1]} descriptors")
        assert all(each[3] < 1.25 * max(each[:2]) for each in peaks), "it grows"
    assert (counts["errors"], counts["changed"]) == (0, 0)
    assert sum(status["shadows"].values()) == REFERENCES * counts["completions"], "shadows do not add up"


if __name__ == "__main__":
    main(*sys.argv[1:])
