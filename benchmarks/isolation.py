"""Does trouble behind the relay reach a client? `python -m benchmarks.isolation`

Each proxy gets 200 requests on one connection, from a scripted primary that answers at once. The cases
take turns within each round, and each is given as a ratio to the proxy with no reference in that round.
"""

import contextlib
import http.client
import json
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.running import CHAT, Serve, chat
from tests.support.scripted import Scripted, hangs

REQUESTS = 200
ROUNDS = 9


def seconds_for_requests(url):
    body = json.dumps(chat()).encode()
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        started = time.perf_counter()
        for _ in range(REQUESTS):
            connection.request("POST", CHAT, body)
            assert b"Hello" in connection.getresponse().read()
        return time.perf_counter() - started


def run_round(primary, hung, healthy):
    cases = {
        "no reference": (),
        "reference hung": ("--reference", f"{hung.url} deadline=900"),
        "worker killed": ("--reference", healthy.url),
    }
    seconds = {"direct": seconds_for_requests(primary.url)}
    for name, arguments in cases.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Serve(Path(folder), "--primary", primary.url, *arguments)) as proxy,
        ):
            proxy.post()
            proxy.status()
            time.sleep(1.5)  # Until every child has started.
            if name == "worker killed":
                proxy.child("worker").kill()
            seconds[name] = seconds_for_requests(proxy.url)
    return seconds


def main():
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(contextlib.closing(Scripted(s))) for s in (None, hangs, None)]
        rounds = [run_round(*servers) for _ in range(ROUNDS)]
    for name in rounds[0]:
        each = statistics.median(seconds[name] for seconds in rounds) / REQUESTS * 1000
        ratios = sorted(seconds[name] / seconds["no reference"] for seconds in rounds)
        spread = f"{ratios[0]:.2f}-{ratios[-1]:.2f}"
        print(f"{name:15} {each:.3f} ms a request  {statistics.median(ratios):.2f}x ({spread})")


if __name__ == "__main__":
    main()
