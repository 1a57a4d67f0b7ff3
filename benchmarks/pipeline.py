"""Exchanges that are parsed, compared and counted a second: `python -m benchmarks.pipeline [URL]`

The worker and the monitor share one core, and the relay that feeds them is on the other. Both engines are the
bundled one, on a real model, behind a memo that makes them instant. URL is such a memo that runs already.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.relay import load, proxies
from benchmarks.spread import spread
from tests.support import traffic
from tests.support.running import CHAT, SMOL, Command

DISTINCT, ROUNDS, SECONDS = 8, 3, 4
CASES = {
    "scored, greedy": ("", 0, False),
    "scored, sampled": ("", 0.7, False),
    "scored, greedy, streamed": ("", 0, True),
    "generated, sampled": ("mode=generate", 0.7, False),
    "generated, greedy, 20 logprobs a token": ("mode=generate", 0, False),
}


def compared_a_second(proxy, bodies, offered):
    """Offered more than it can compare, and counted over the time that the offer lasts."""
    before, started, during = proxy.compared(), time.monotonic(), []
    load.at_rate(
        proxy.url, bodies, offered, SECONDS, lambda: during.append((proxy.compared(), time.monotonic()))
    )
    proxy.settle()
    return (during[0][0] - before) / (during[0][1] - started)


def measure(memo, mode, temperature, stream):
    requests = traffic.requests(DISTINCT, temperatures=[temperature], model=SMOL, stream=stream)
    bodies = [json.dumps(each).encode() for each in requests]
    with proxies.driftline(memo, f"{memo} {mode}") as proxy:
        proxy.process.cpu_affinity([proxies.LOAD_CORE])
        for body in 4 * bodies:  # The memo learns the answers, and those to the experiments.
            proxy.serve.http.post(CHAT, content=body).raise_for_status()
        proxy.settle()
        compared_a_second(proxy, bodies, 1000)  # This uses up the time that trials have saved.
        offered = 1500
        while compared_a_second(proxy, bodies, offered) > 0.85 * offered:
            offered *= 1.4
        rates = [compared_a_second(proxy, bodies, offered) for _ in range(ROUNDS)]
        assert not proxy.serve.status()["shadows"]["failed"]
        return rates


def main(memo=None):
    with contextlib.ExitStack() as stack:
        if not memo:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            real = stack.enter_context(contextlib.closing(Command(folder, "engine", SMOL, "--port", 0)))
            os.sched_setaffinity(0, {proxies.LOAD_CORE})
            memo = stack.enter_context(proxies.engine("memo", real.url))
        for name, case in CASES.items():
            print(f"{name:40} {spread(measure(memo, *case), '{:,.0f}')} a second", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
