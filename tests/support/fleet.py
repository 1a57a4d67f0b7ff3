"""A real redis-server, and the real roles around it."""

import contextlib
import itertools
import os
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import redis

from proxy.launch.ports import LOOPBACK, free_port
from tests.engines.programs import HOME
from tests.support.running import Serve, chat, until

SETTINGS = Path(__file__).parents[2] / "deploy/helm/driftline/files/redis.conf"


class Redis:
    """With the settings that Driftline ships, and then these."""

    def __init__(self, folder, *flags, program="redis", tls=False):
        self.port = free_port()
        self.url = f"redis{'s' * tls}://{LOOPBACK}:{self.port}"
        self.client = redis.Redis(LOOPBACK, self.port, protocol=2)
        place = ("--bind", LOOPBACK, "--dir", folder, "--port", *(0, "--tls-port") * tls, self.port)
        self._command = [*map(str, (HOME / f"{program}/bin/{program}-server", SETTINGS, *place, *flags))]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        until(lambda: psutil.Process(self.process.pid).net_connections("tcp"))

    def close(self):
        self.process.kill()
        self.process.wait()

    def entries(self, kind="exchanges"):
        return sum(map(self.client.xlen, self.client.keys(f"driftline:*:{kind}*")))


class Fleet:
    def __init__(self, stack, folder, *arguments, redis_flags=()):
        self._stack, self._folder, self._arguments = stack, folder, arguments
        self._numbers = itertools.count()
        self.redis = stack.enter_context(contextlib.closing(Redis(folder, *redis_flags)))
        self.monitor = None

    def start(self, role, *arguments, **options):
        folder = self._folder / f"{role}{next(self._numbers)}"
        folder.mkdir()
        shared = ("--role", role, "--queue", self.redis.url, "--data-dir", self._folder / "data")
        started = Serve(folder, *shared, *self._arguments, *arguments, **options)
        self._stack.enter_context(contextlib.closing(started)).wait_until_ready()
        self.monitor = started if role == "monitor" else self.monitor
        return started

    def send(self, relays, count, at_once=4, **fields):
        """Greedy requests that all differ, to each relay in turn. Gives how often each status came."""

        def ask(number):
            body = chat(f"#{number}", temperature=0) | fields
            return relays[number % len(relays)].post(body).status_code

        with ThreadPoolExecutor(at_once) as pool:
            return Counter(pool.map(ask, itertools.islice(self._numbers, count)))


def kill(role):
    """All its processes at once, as when its machine dies."""
    main = psutil.Process(role.process.pid)
    processes = [main, *main.children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for each in processes:
            os.kill(each.pid, number)
    role.process.wait()
