"""Relays, workers and a monitor on a real Redis, while each in turn fails."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.fleet import kill
from tests.support.running import chat, until
from tests.support.scripted import hangs, says

pytestmark = pytest.mark.engines

REQUESTS = 10_000


@pytest.fixture
def sides(scripted):
    return scripted(), scripted()


@pytest.fixture
def fleet(fleet_of, sides):
    return fleet_of("--primary", sides[0].url, "--reference", f"{sides[1].url} concurrency=8 deadline=900")


def under_load(fleet, primary, relays, *mishaps):
    """Send all the requests, with the mishaps spread evenly among them."""
    with ThreadPoolExecutor(1) as pool:
        statuses = []
        for mishap in mishaps:
            share, before = REQUESTS // len(mishaps), len(primary.seen)
            share += REQUESTS % len(mishaps) * (not statuses)
            statuses.append(pool.submit(fleet.send, relays, share))
            until(lambda: len(primary.seen) > before + share // 3)  # noqa: B023
            mishap()
            assert statuses[-1].result() == {200: share}
    reasons = fleet.monitor.settled(REQUESTS, 300)
    print(reasons)
    assert sum(reasons.values()) == REQUESTS == fleet.monitor.metric("shadows_total")
    return reasons


def test_promise_5_every_shadow_has_one_outcome_though_a_worker_the_monitor_and_redis_die(fleet, sides):
    fleet.start("monitor")
    workers, relays = ([fleet.start(role) for _ in range(2)] for role in ("worker", "relay"))

    def worker_dies():
        kill(workers[0])
        fleet.start("worker")

    def monitor_dies():
        kill(fleet.monitor)
        fleet.start("monitor")

    def redis_dies():
        fleet.redis.close()
        until(lambda: all(each.metric("relay_shadows_total", reason="queue_down") for each in relays))
        assert fleet.monitor.status()["queue_error"]
        fleet.redis.start()

    reasons = under_load(fleet, sides[0], relays, worker_dies, monitor_dies, redis_dies)
    assert reasons.keys() <= {"generated", "queue_down", "queue_lost"}
    assert fleet.send(relays, 10) == {200: 10}
    assert fleet.monitor.settled(REQUESTS + 10)["generated"] == reasons["generated"] + 10
    until(lambda: not fleet.redis.entries() and not fleet.redis.entries("results"))


def test_with_a_worker_and_the_monitor_killed_all_are_compared(fleet, sides):
    fleet.start("monitor")
    workers, relays = ([fleet.start(role) for _ in range(2)] for role in ("worker", "relay"))

    def monitor_dies():
        kill(fleet.monitor)
        fleet.start("monitor")

    assert under_load(fleet, sides[0], relays, lambda: kill(workers[0]), monitor_dies) == {
        "generated": REQUESTS
    }


def test_open_requests_outlive_their_publisher_and_are_counted_when_their_relay_dies(fleet, sides):
    monitor, _, *relays = map(fleet.start, ("monitor", "worker", "relay", "relay"))
    answering = threading.Event()
    sides[0].script = lambda seen, wire: answering.wait() and says("Hello there")(seen, wire)
    with ThreadPoolExecutor(6) as pool:
        for relay in 3 * relays:
            pool.submit(relay.post)
        until(lambda: monitor.status()["shadows"]["pending"] == 6)
        relays[0].child("publisher").kill()
        # Until its relay has seen it die, it would be handed exchanges, and lose them.
        until(lambda: relays[0].events("process ended"))
        kill(relays[1])
        answering.set()
    assert monitor.settled(6) == {"generated": 3, "relay_lost": 3}
    assert monitor.metric("relays") == 1


def test_what_a_publisher_holds_when_it_dies_is_counted(fleet):
    monitor, _, relay = map(fleet.start, ("monitor", "worker", "relay"))
    relay.post()
    assert monitor.settled(1) == {"generated": 1}
    (publisher := relay.child("publisher")).suspend()
    until(lambda: publisher.status() == psutil.STATUS_STOPPED)
    assert fleet.send([relay], 3) == {200: 3}
    publisher.kill()
    assert monitor.settled(4) == {"generated": 1, "worker_lost": 3}


def test_a_slow_worker_keeps_its_exchange_and_a_stopped_one_hands_it_back(fleet, sides):
    reference = sides[1]
    reference.script = hangs
    monitor, first, relay = map(fleet.start, ("monitor", "worker", "relay"))
    relay.post()
    until(lambda: reference.seen)
    fleet.start("worker")
    time.sleep(18)  # Longer than a dead worker's exchanges wait.
    assert (len(reference.seen), monitor.status()["shadows"]["pending"]) == (1, 1)
    reference.script = says("Hello there")
    first.close()
    assert monitor.settled(1) == {"generated": 1}


def test_an_exchange_that_kills_workers_is_set_aside_and_its_neighbours_are_not(fleet, sides):
    monitor, worker, relay = map(fleet.start, ("monitor", "worker", "relay"))
    deaths, first_death = [], threading.Event()

    def deadly(seen, wire):
        if b"poison" in seen.body:
            deaths.append(worker.child("worker").kill())
            first_death.set()
        elif first_death.is_set():
            return says("Hello there")(seen, wire)
        return wire.wait_for_close()

    sides[1].script = deadly
    fleet.send([relay], 3)
    until(lambda: len(sides[1].seen) == 3)
    relay.post(chat("poison"))
    assert monitor.settled(4, 200) == {"generated": 3, "set_aside": 1}
    assert (len(deaths), fleet.redis.entries()) == (3, 0)


def test_promise_2_a_redis_that_is_frozen_or_full_costs_only_shadows(fleet):
    monitor, _, relay = map(fleet.start, ("monitor", "worker", "relay"))
    server, sent = fleet.redis, 0

    def serve_until_dropping():
        nonlocal sent
        before = relay.metric("relay_shadows_total", reason="queue_down")
        while relay.metric("relay_shadows_total", reason="queue_down") == before:
            assert fleet.send([relay], 5) == {200: 5}
            sent += 5
            time.sleep(0.2)
        assert relay.admin.get("/readyz").status_code == 200

    server.process.send_signal(signal.SIGSTOP)
    serve_until_dropping()
    server.process.send_signal(signal.SIGCONT)
    assert sum(monitor.settled(sent).values()) == sent
    server.client.config_set("maxmemory", 1)
    serve_until_dropping()
    compared = monitor.settled(sent).get("generated", 0)
    server.client.config_set("maxmemory", "1gb")
    until(lambda: relay.metric("queue_up"))
    time.sleep(0.5)
    fleet.send([relay], 5)
    reasons = monitor.settled(sent + 5)
    assert (sum(reasons.values()), reasons["generated"]) == (sent + 5, compared + 5)
