"""Does trouble behind the relay reach a client?"""

import contextlib
import statistics
from collections import defaultdict

from benchmarks.relay import load, proxies
from benchmarks.relay.peers import RATE
from benchmarks.spread import spread
from proxy.launch.ports import LOOPBACK, free_port
from tests.support.running import SMOL, until

ROUNDS, SECONDS = 5, 2


def isolation(primary, reference):
    """p99 of the time to the first byte in ms, at 500 requests a second, less that with no shadowing"""
    bodies, p99s = [load.body(load.SMALL, seed) for seed in range(16)], defaultdict(list)
    with contextlib.ExitStack() as stack:
        hung, slow = (stack.enter_context(proxies.engine("engine", delay)) for delay in (3600, 0.5))
        cases = {
            "no shadowing": (reference, "--sample", 0),
            "a healthy reference": (reference,),
            "a hung one": (f"{hung} deadline=900",),
            "a slow one": (slow,),
            "a dead one": (f"http://{LOOPBACK}:{free_port()} deadline=1",),
            "the worker stopped": (reference,),
            "the bundled engine busy": (f"transformers:{SMOL}",),
        }
        running = {
            name: stack.enter_context(proxies.driftline(primary, *case)) for name, case in cases.items()
        }
        running["the worker stopped"].serve.child("worker").suspend()
        busy = running["the bundled engine busy"]
        load.at_rate(busy.url, bodies, RATE, 1)
        until(busy.compared, 300, pause=0.5)
        # Only one case runs at a time, with all its processes.
        engine = busy.serve.child("transformers")
        for _ in range(ROUNDS):
            for name, proxy in running.items():
                engine.resume() if proxy is busy else engine.suspend()
                timings = load.at_rate(proxy.url, bodies, RATE, SECONDS)
                assert not timings.errors
                assert proxy is not busy or engine.cpu_percent(0.2) > 50
                p99s[name].append(1000 * timings.quantile(0.99))
        engine.resume()
    print(f"  no shadowing: {statistics.median(alone := p99s.pop('no shadowing')):.2f} in all")
    for name, each in p99s.items():
        print(f"  {name:24} {spread([a - b for a, b in zip(each, alone, strict=True)], '{:+.2f}')}")
