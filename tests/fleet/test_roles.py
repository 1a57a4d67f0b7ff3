"""What holds across a fleet, and what it asks of Redis."""

import contextlib

import pytest
import trustme

from tests.support import traffic
from tests.support.fleet import Redis
from tests.support.running import SMOL, chat, until

pytestmark = pytest.mark.engines


def test_live_controls_reach_every_relay_and_what_already_waits(fleet_of, scripted):
    reference = scripted()
    fleet = fleet_of("--primary", scripted().url, "--reference", reference.url)
    monitor, *relays = map(fleet.start, ("monitor", "relay", "relay"))
    fleet.send(relays, 4)
    until(lambda: fleet.redis.entries() == 4)
    monitor.admin.post("/api/pause").raise_for_status()
    relays.append(fleet.start("relay"))
    fleet.start("worker")
    fleet.send(relays, 6)
    assert (monitor.settled(10), reference.seen) == ({"paused": 10}, [])
    assert monitor.metric("relays") == 3
    relays[0].close()
    until(lambda: monitor.metric("relays") == 2)


def test_a_relays_own_rate_holds_until_the_operator_changes_it(fleet_of, scripted):
    fleet = fleet_of("--primary", scripted().url, "--reference", scripted().url)
    monitor, _, relay = fleet.start("monitor"), fleet.start("worker"), fleet.start("relay", "--sample", 0)
    fleet.send([relay], 3)
    assert monitor.settled(3) == {"not_sampled": 3}
    monitor.admin.post("/api/sample", json={"sample": 0.99}).raise_for_status()
    until(lambda: relay.post() and monitor.status()["shadows"]["compared"])


def test_a_relay_with_another_reference_is_pointed_out(fleet_of, scripted):
    fleet = fleet_of("--primary", scripted().url)
    monitor, _ = fleet.start("monitor"), fleet.start("relay", "--reference", "http://127.0.0.1:1 name=odd")
    until(lambda: "the reference odd" in (monitor.status()["queue_error"] or ""))


def test_a_budget_holds_for_all_workers_together(fleet_of, scripted):
    reference = f"{scripted().url} tokens_per_minute=120 concurrency=1"
    fleet = fleet_of("--primary", scripted().url, "--reference", reference)
    monitor, relay, *workers = map(fleet.start, ("monitor", "relay", "worker", "worker", "worker"))
    fleet.send([relay], 60, messages=[{"role": "user", "content": "x" * 170}])  # About 60 tokens each.
    reasons = monitor.settled(60)
    assert all(worker.metric("worker_shadows_total") for worker in workers)
    # Each worker may begin one before it hears of the others. Three budgets of their own would allow six.
    assert 2 <= reasons["generated"] <= 5
    assert reasons["over_budget"] == 60 - reasons["generated"]


def test_promise_6_no_content_stays_in_redis_or_reaches_a_disk(fleet_of, scripted, tmp_path):
    fleet = fleet_of("--primary", scripted().url, "--reference", scripted().url)
    monitor, relay = map(fleet.start, ("monitor", "relay"))
    relay.post(chat("a secret"), headers={"Authorization": "Bearer sk-secret"})
    client = fleet.redis.client

    def contents():
        return b"".join(client.dump(key) or b"" for key in client.scan_iter())

    client.config_set("rdbcompression", "no")
    until(lambda: b"a secret" in contents())
    assert b"sk-secret" not in contents()
    assert all(client.ttl(key) > 0 for key in client.keys("*:exchanges:*"))
    fleet.start("worker")
    monitor.settled(1)
    assert b"secret" not in contents()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--save", "60 1"), "would write prompts to disk"),
        (("--appendonly", "yes"), "would write prompts to disk"),
        (("--rename-command", "CONFIG", ""), "cannot tell"),
    ],
)
def test_a_redis_that_may_persist_is_refused_unless_that_is_allowed(
    fleet_of, driftline, scripted, flags, words
):
    fleet = fleet_of(redis_flags=flags)
    done = driftline("serve", "--role", "relay", "--queue", fleet.redis.url, "--primary", scripted().url)
    assert (done.status, words in done.err, done.err.count("\n")) == (2, True, 1)
    assert fleet.start("worker", "--allow-persistent-queue").metric("queue_up") == 1


def test_a_redis_that_begins_to_persist_gets_nothing_more(fleet_of, scripted):
    fleet = fleet_of("--primary", scripted().url)
    relay = fleet.start("relay")
    until(lambda: relay.metric("queue_up"))
    fleet.redis.client.config_set("save", "3600 1")
    until(lambda: not relay.metric("queue_up"))
    assert relay.post().status_code == 200
    until(lambda: relay.metric("relay_shadows_total", reason="queue_down"))
    assert not fleet.redis.entries()


@pytest.mark.parametrize("program", ["redis", "valkey"])
def test_tls_and_a_password_work_and_their_mistakes_are_named(
    program, stack, tmp_path, scripted, serve, driftline
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "own.pem"
    )
    flags = (
        "--tls-cert-file",
        pem,
        "--tls-key-file",
        pem,
        "--tls-auth-clients",
        "no",
        "--requirepass",
        "p@ss",
    )
    server = Redis(tmp_path, *flags, program=program, tls=True)
    stack.enter_context(contextlib.closing(server))
    sides = ("--queue", server.url, "--primary", scripted().url, "--reference", scripted().url)
    right = {"DRIFTLINE_QUEUE_PASSWORD": "p@ss", "DRIFTLINE_QUEUE_CA_BUNDLE": str(bundle)}
    for wrong, words in (
        ("DRIFTLINE_QUEUE_PASSWORD", "password"),
        ("DRIFTLINE_QUEUE_CA_BUNDLE", "certificate"),
    ):
        done = driftline(
            "serve", "--role", "worker", *sides, env=right | {wrong: "n0t-it" * ("PASS" in wrong)}
        )
        assert (done.status, words in done.err, "n0t-it" in done.err) == (2, True, False)
    monitor, _, relay = (serve("--role", role, *sides, env=right) for role in ("monitor", "worker", "relay"))
    relay.post()
    assert monitor.settled(1) == {"generated": 1}
    assert "p@ss" not in monitor.log + relay.log


def test_one_publisher_speaks_for_all_of_a_relays_processes(fleet_of, scripted):
    fleet = fleet_of("--primary", scripted().url, "--reference", scripted().url)
    monitor, _, relay = fleet.start("monitor"), fleet.start("worker"), fleet.start("relay", "--workers", 2)
    until(lambda: monitor.metric("relays") == 2)
    assert fleet.send([relay], 64, at_once=16) == {200: 64}
    assert monitor.settled(64) == {"generated": 64}
    until(lambda: relay.metric("relay_requests_total") == relay.metric("relay_published_total") == 64)


def test_a_relay_serves_before_redis_is_there(fleet_of, scripted):
    fleet = fleet_of("--primary", scripted().url, "--reference", scripted().url)
    fleet.redis.close()
    relay = fleet.start("relay")
    assert relay.post().status_code == 200
    until(lambda: relay.metric("relay_shadows_total", reason="queue_down"))
    fleet.redis.start()
    assert fleet.start("monitor").settled(1) == {"queue_down": 1}


def test_a_fault_on_one_of_two_real_primaries_is_found_and_that_primary_is_named(rig, fleet_of):
    good, bad = rig.llama(), rig.llama(weights="Q4_0")
    fleet = fleet_of("--reference", rig.reference)
    monitor, *_ = map(fleet.start, ("monitor", "worker", "worker"))
    relays = [fleet.start("relay", "--primary", each) for each in (good, bad)]
    for turn in range(3):
        for side, relay in enumerate(relays):
            traffic.send(relay.url, traffic.requests(8, 2 * turn + side, [0], max_tokens=32), SMOL, at_once=8)
    assert monitor.settled(48, 600) == {"scored": 48}
    (drift,) = monitor.status()["pairs"][0]["drifts"]
    print(drift["sentence"])
    (replica,) = drift["where"]["replica"]
    assert (drift["cause"], replica.partition("@")[0]) == ("model", bad.removeprefix("http://"))
