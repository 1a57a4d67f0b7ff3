"""How workers add up, and what an exchange costs each role: `python -m benchmarks.fleet`

Redis and the roles are real. For the costs, both engines are the bundled one behind a memo, so that shadows
are scored as they would be, and take no time.
"""

import contextlib
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.relay import load, proxies
from benchmarks.spread import ratios, spread
from tests.support import traffic
from tests.support.fleet import Fleet, kill
from tests.support.running import CHAT, SMOL, Command, until
from tests.support.scripted import Scripted, hangs

ROUNDS, SECONDS = 3, 10
REFERENCE_SECONDS = 0.1
RATE, BURST_SECONDS = 5000, 1


@contextlib.contextmanager
def fleet_with(primary, reference):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fleet = Fleet(stack, folder, "--primary", primary, "--reference", reference)
        fleet.start("monitor")
        yield fleet, fleet.start("relay")


def compared_a_second(primary, reference, workers):
    """Under more traffic than they can compare."""
    with fleet_with(primary, reference) as (fleet, relay):
        for _ in range(workers):
            fleet.start("worker")
        marks = []
        for seconds in (2, SECONDS):
            load.at_rate(relay.url, [load.body(load.SMALL)], 150, seconds)
            marks.append((fleet.monitor.status()["shadows"]["compared"], time.monotonic()))
        return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


def seconds_to_take_over(primary):
    """From a worker's death until another asks the reference about its exchange."""
    with (
        contextlib.closing(Scripted(hangs)) as reference,
        fleet_with(primary, reference.url) as (fleet, relay),
    ):
        doomed = fleet.start("worker")
        relay.post()
        until(lambda: reference.seen)
        fleet.start("worker")
        kill(doomed)
        died_at = time.monotonic()
        until(lambda: len(reference.seen) > 1)
        return time.monotonic() - died_at


def costs(memo, stream):
    """Each process's CPU time in microseconds an exchange, and an exchange's bytes in Redis.

    The relay gets a burst, and the worker then clears it. So each works flat out, as it would at its limit.
    """
    requests = traffic.requests(8, model=SMOL, stream=stream)
    for each in requests:
        each["messages"].insert(0, json.loads(load.body(load.SMALL))["messages"][0] | {"role": "system"})
    bodies, measured = [json.dumps(each).encode() for each in requests], defaultdict(list)
    with fleet_with(memo, f"{memo} concurrency=8") as (fleet, relay):
        for body in 4 * bodies:
            relay.http.post(CHAT, content=body).raise_for_status()
        until(lambda: fleet.redis.entries() == 4 * len(bodies))
        (key,) = fleet.redis.client.keys("*:exchanges:*")
        size = fleet.redis.client.memory_usage(key, samples=0) / (4 * len(bodies))
        worker, sent = fleet.start("worker"), 4 * len(bodies)
        fleet.monitor.settled(sent, 300)
        processes = {
            "relay": psutil.Process(relay.process.pid),
            "publisher": relay.child("publisher"),
            "redis": psutil.Process(fleet.redis.process.pid),
            "worker": worker.child("worker"),
            "monitor": fleet.monitor.child("monitor"),
        }
        for turn in range(1 + ROUNDS):  # In the first, the memo learns the answers to experiments.
            before = {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}
            processes["worker"].suspend()
            load.at_rate(relay.url, bodies, RATE, BURST_SECONDS)
            processes["worker"].resume()
            sent += RATE * BURST_SECONDS
            until(lambda: not fleet.redis.entries(), 300, pause=0.5)
            assert fleet.monitor.settled(sent) == {"scored": sent}
            for name, each in processes.items() if turn else ():
                measured[name].append(
                    1e6 * (sum(each.cpu_times()[:2]) - before[name]) / (RATE * BURST_SECONDS)
                )
    return measured, size


def main():
    with proxies.engine() as primary, proxies.engine("engine", REFERENCE_SECONDS) as reference:
        rounds = [[compared_a_second(primary, reference, count) for count in (1, 4)] for _ in range(ROUNDS)]
        one, four = zip(*rounds, strict=True)
        print(f"1 worker {spread(one)}, 4 workers {spread(four)}: {spread(ratios(four, one))}x")
        print(f"taken over after {seconds_to_take_over(primary):.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        real = Command(Path(folder), "engine", SMOL, "--port", 0)
        with contextlib.closing(real), proxies.engine("memo", real.url) as memo:
            for stream in (False, True):
                measured, size = costs(memo, stream)
                print(f"{'streamed' if stream else 'whole'}: {size:,.0f} bytes in Redis")
                for name, values in measured.items():
                    print(f"  {name:10} {spread(values, '{:,.0f}')} µs", flush=True)


if __name__ == "__main__":
    main()
