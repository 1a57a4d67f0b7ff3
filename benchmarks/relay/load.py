"""Clients: wrk for as many requests as possible, and our own for a fixed rate and for timing each chunk."""

import asyncio
import gc
import json
import random
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import httptools
import uvloop
from yarl import URL

from benchmarks.relay.engine import CHUNKS, MODEL, PACE_SECONDS
from tests.support.running import CHAT
from tests.support.traffic import prompts

KEY = "sk-benchmark"
SMALL, LARGE = 1_000, 200_000


def body(size, seed=0, **fields):
    text, more = "", prompts(seed)
    while len(text) < size:
        text += next(more) + " "
    messages = [{"role": "user", "content": text[:size]}]
    return json.dumps(
        {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": CHUNKS, **fields}
    ).encode()


def request(data):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n"
    head += f"Authorization: Bearer {KEY}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def saturate(url, data, seconds, connections=32):
    """How many requests were answered, and how many a second."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "request").write_bytes(request(data))
        script = f'local raw = io.open("{folder}/request"):read("*a")\nrequest = function() return raw end'
        Path(folder, "post.lua").write_text(script)
        command = [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--timeout=30s",
            f"-s{folder}/post.lua",
            url,
        ]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in said, said
    return int(re.search(r"(\d+) requests in", said)[1]), float(
        re.search(r"Requests/sec: +([\d.]+)", said)[1]
    )


@dataclass
class Timings:
    first: list[float] = field(default_factory=list)
    """Seconds to the first byte of each body."""
    widest_gap: float = 0
    errors: int = 0

    def quantile(self, level):
        return sorted(self.first)[int(level * len(self.first))]


class _Client(asyncio.Protocol):
    def __init__(self, timings, idle):
        self.timings, self.idle = timings, idle
        self.parser, self.sent_at, self.last_at = httptools.HttpResponseParser(self), None, None

    def connection_made(self, transport):
        self.transport = transport

    def send(self, data):
        self.sent_at, self.last_at = time.perf_counter(), None
        self.transport.write(data)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, _):
        now = time.perf_counter()
        if self.last_at is None:
            self.timings.first.append(now - self.sent_at)
        else:
            self.timings.widest_gap = max(self.timings.widest_gap, now - self.last_at)
        self.last_at = now

    def on_message_complete(self):
        self.timings.errors += self.parser.get_status_code() != 200
        self.sent_at = None
        if self.parser.should_keep_alive():
            self.idle.append(self)

    def connection_lost(self, _):
        self.timings.errors += self.sent_at is not None
        self.sent_at = None
        if self in self.idle:
            self.idle.remove(self)


def at_rate(url, bodies, rate, seconds, during=None):
    """Requests arrive on schedule whatever became of earlier ones, each on a connection that is free."""
    requests, address = [request(each) for each in bodies], URL(url)

    async def run():
        loop, timings, idle, clients = asyncio.get_running_loop(), Timings(), [], []

        async def connect():
            clients.append(
                (await loop.create_connection(lambda: _Client(timings, idle), address.host, address.port))[1]
            )
            return clients[-1]

        idle += [await connect() for _ in range(8)]
        started, jitter = loop.time(), random.Random(0)
        for number in range(int(rate * seconds)):
            await asyncio.sleep(max(started + (number + jitter.random()) / rate - loop.time(), 0))
            (idle.pop() if idle else await connect()).send(requests[number % len(requests)])
        if during:
            during()
        for _ in range(3000):
            if not any(each.sent_at for each in clients):
                break
            await asyncio.sleep(0.01)
        for each in clients:
            each.transport.abort()
        await asyncio.sleep(0)
        return timings

    gc.disable()
    try:
        return uvloop.run(run())
    finally:
        gc.enable()


def paced(url, streams, seconds, size=SMALL, during=None):
    """So many are open at any time, each for 64 chunks that are 20 ms apart."""
    bodies = [body(size, seed, stream=True, pace=True) for seed in range(8)]
    return at_rate(url, bodies, streams / ((CHUNKS - 1) * PACE_SECONDS), seconds, during)
