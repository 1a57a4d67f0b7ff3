"""Driftline beside the others. They take turns within each round, and ratios are round by round."""

import contextlib
import statistics
from collections import defaultdict

import httpx
import numpy as np

from benchmarks.relay import load, proxies
from benchmarks.relay.load import LARGE, SMALL
from benchmarks.spread import ratios, spread

ROUNDS = 3
RATE = 500


@contextlib.contextmanager
def started(primary, reference, *kinds):
    with contextlib.ExitStack() as stack:
        yield {kind.__name__: stack.enter_context(kind(primary, reference)) for kind in kinds}


def counted(proxy, work, *arguments):
    """What the work gives, and the share of its requests that were compared in the end."""
    before = proxy.serve and proxy.serve.status()["shadows"]
    outcome = work(*arguments)
    if not proxy.serve:
        return outcome, None
    proxy.settle()
    after = proxy.serve.status()["shadows"]
    return outcome, (after["compared"] - before["compared"]) / (sum(after.values()) - sum(before.values()))


def show(case, name, figures, shares, what="compared"):
    compared = f", {statistics.median(shares):.1%} {what}" if shares[0] is not None else ""
    print(f"  {case:28} {name:10} {figures}{compared}")


def answered(*engines):
    return np.array([httpx.get(url + "/answered").json() for url in engines])


def throughput(primary, reference):
    """Requests a second, from wrk with 32 connections"""
    kinds = (proxies.direct, proxies.nginx, proxies.router, proxies.litellm, proxies.driftline)
    with started(primary, reference, *kinds) as running:
        for size in (SMALL, LARGE):
            rates, shares, body = defaultdict(list), defaultdict(list), load.body(size)
            for seconds in (1, *[3] * ROUNDS):  # The first is to warm up.
                for name, proxy in running.items():
                    before = answered(primary, reference)
                    rate = load.saturate(proxy.url, body, seconds)[1]
                    proxy.settle()
                    proxy.wait_until_idle()
                    served, shadowed = answered(primary, reference) - before
                    rates[name] += [rate] * (seconds > 1)
                    shares[name].append(shadowed / served)
            for name, each in rates.items():
                figures = f"{spread(each, '{:,.0f}')}, Driftline {spread(ratios(rates['driftline'], each))}x"
                show(f"{size:,} B", name, figures, shares[name], "sent to the reference")


def cpu(primary, reference):
    """The relay's CPU time a request in µs, with every exchange handed off or mirrored"""
    small, large = load.body(SMALL), load.body(LARGE)
    cases = {
        "1 KB, saturated": lambda url: load.saturate(url, small, 2)[0],
        "200 KB, 500 a second": lambda url: len(load.at_rate(url, [large], RATE, 2).first),
    }
    with (
        started(primary, reference, proxies.nginx, proxies.driftline) as running,
        proxies.handed_off(running["driftline"]),
    ):
        for case, send in cases.items():
            times, shares = defaultdict(list), defaultdict(list)
            for _ in range(ROUNDS):
                for name, proxy in running.items():
                    before = proxy.cpu_seconds()
                    count, share = counted(proxy, send, proxy.url)
                    times[name].append((proxy.cpu_seconds() - before) / count * 1e6)
                    shares[name].append(share)
            for name, each in times.items():
                show(
                    case,
                    name,
                    f"{spread(each, '{:.0f}')}, {spread(ratios(each, times['nginx']))}x",
                    shares[name],
                )


def latency(primary, reference):
    """Added time to the first byte of the body in ms, at a fixed rate: p50, and p99"""
    cases = {
        f"1 KB, whole, {RATE} a second": (RATE, SMALL, {}),
        f"1 KB, burst, {RATE} a second": (RATE, SMALL, {"stream": True}),
        f"1 KB, paced, {RATE} a second": (RATE, SMALL, {"stream": True, "pace": True}),
        "1 KB, paced, 100 a second": (100, SMALL, {"stream": True, "pace": True}),
        "200 KB, whole, 100 a second": (100, LARGE, {}),
    }
    kinds = (proxies.direct, proxies.nginx, proxies.router, proxies.driftline)
    with started(primary, reference, *kinds) as running:
        for case, (rate, size, fields) in cases.items():
            bodies = [load.body(size, seed, **fields) for seed in range(16)]
            added, shares = defaultdict(list), defaultdict(list)
            for _ in range(ROUNDS):
                for name, proxy in running.items():
                    timings, share = counted(proxy, load.at_rate, proxy.url, bodies, rate, 3)
                    assert not timings.errors
                    added[name].append([1000 * timings.quantile(level) for level in (0.5, 0.99)])
                    shares[name].append(share)
            for name in list(running)[1:]:
                p50, p99 = map(spread, np.subtract(added[name], added["direct"]).T)
                show(case, name, f"{p50}, {p99}", shares[name])


def streams(primary, reference):
    """Paced streams that are open at once: the widest gap between two chunks in ms, and the relay's memory"""
    with started(
        primary, reference, proxies.direct, proxies.nginx, proxies.router, proxies.driftline
    ) as running:
        relay = running["driftline"].process
        idle = relay.memory_info().rss
        print(f"  the relay, idle: {idle / 1e6:.0f} MB")
        for count in (400, 600, 800):
            for name, proxy in running.items():
                gaps, shares = [], []
                for _ in range(ROUNDS):
                    timings, share = counted(proxy, load.paced, proxy.url, count, 2.5)
                    assert not timings.errors
                    gaps.append(1000 * timings.widest_gap)
                    shares.append(share)
                show(f"{count} streams", name, spread(gaps, "{:.0f}"), shares)
            print(f"  the relay, for each stream: {(relay.memory_info().rss - idle) / count / 1e3:.0f} KB")
