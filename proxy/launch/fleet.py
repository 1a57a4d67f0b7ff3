"""Putting the roles of a fleet together."""

import asyncio
import ipaddress
import socket
from collections.abc import Coroutine
from typing import Any

from yarl import URL

from proxy.config.settings import Settings
from proxy.launch.http import HttpServer, on_stop_signal
from proxy.launch.plan import Plan
from proxy.launch.vitals import Vitals, relay_counters
from proxy.messages import Exchange, Pair
from proxy.queue.fleet.inbox import FleetInbox
from proxy.queue.fleet.publisher import Publisher
from proxy.queue.fleet.server import Server
from proxy.queue.local import LocalFeed, LocalInbox


def server_of(settings: Settings) -> Server:
    assert settings.queue
    return Server(
        settings.queue,
        settings.queue_password,
        settings.queue_ca_bundle,
        may_persist=settings.allow_persistent_queue,
    )


async def publish(plan: Plan, listener: socket.socket) -> None:
    settings, host, places = plan.settings, socket.gethostname(), {}
    for name, route in settings.routes.items():
        url, engine = route.primary.url(plan.child_urls), route.primary.target.engine
        spec = f"{engine}={url}/v1" if engine else f"{url}/v1"
        places[name] = spec, host if _is_loopback(URL(url).host or "") else ""

    def stamp(pair: Pair, exchange: Exchange) -> None:
        exchange.primary, exchange.only_from = places[pair.route]
        if exchange.only_from and _is_loopback(exchange.replica.rpartition(":")[0]):
            exchange.replica += f"@{host}"  # Every machine has that address.

    server = server_of(settings)
    relay = f"{host}:{plan.sockets}"
    publisher = Publisher(
        server, relay, LocalInbox(plan.hubs), LocalFeed(plan.hubs), settings.controls(), stamp
    )
    ledger = publisher.ledger
    vitals = Vitals(
        "relay",
        server,
        ledger.tally,
        held=lambda: sum(queue.pending for queue in ledger.queues()),
        more=lambda: relay_counters(publisher),
    )
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(publisher.run())
        await _show(vitals, listener)
        await publisher.leave()
        running.cancel()


async def consume(inbox: FleetInbox, work: Coroutine[Any, Any, None], listener: socket.socket) -> None:
    vitals = Vitals(
        "worker", inbox.server, inbox.tally, lambda: sum(len(each.held) for each in inbox.consumers)
    )
    async with asyncio.TaskGroup() as tasks:
        working = tasks.create_task(work)
        await _show(vitals, listener)
        working.cancel()
    await inbox.leave()


async def _show(vitals: Vitals, listener: socket.socket) -> None:
    """Until the process is to stop."""
    server = HttpServer(vitals, listener)
    on_stop_signal(server.stop)
    await server.serve_until_stopped()


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
