"""Putting a relay together."""

import asyncio
import contextlib
import gc
import resource
import socket
from collections.abc import AsyncIterator

from backends.transport import Origin
from proxy.launch.http import HttpServer, Patience
from proxy.launch.memory import keep_freed_memory
from proxy.launch.plan import Plan
from proxy.launch.priority import wake_promptly
from proxy.metrics import PRIMARY, REFUSALS, Tally
from proxy.queue.hub import Hub
from proxy.relay.app import Destination, Relay
from proxy.relay.handoff import Tap
from proxy.relay.intake import Intake
from proxy.relay.permission import Permission
from proxy.relay.pulse import take_pulse
from proxy.relay.upstream import Upstream

SPARE_CONNECTIONS = 1000
SPARE_DESCRIPTORS = 128
# There they wait only while it starts or is short of CPU, and not for a reference.
ROOM_BEFORE_A_PUBLISHER = 5000


@contextlib.asynccontextmanager
async def relay_server(plan: Plan, index: int, listener: socket.socket) -> AsyncIterator[HttpServer]:
    settings, tally = plan.settings, Tally()
    intake = Intake(settings.max_open_requests, settings.max_body_mebibytes)
    hub = Hub(plan.hubs[index], settings.controls(), tally, lambda: intake.open_requests)
    for backlog in hub.backlogs.values() if settings.queue else ():
        backlog.load.room = ROOM_BEFORE_A_PUBLISHER
    async with contextlib.AsyncExitStack() as stack:
        routes = {}
        for name, route in settings.routes.items():
            origin = Origin(route.primary.url(plan.child_urls), route.primary.ca_bundle)
            primary = Upstream(PRIMARY, origin, settings.timeout, route.replica_header)
            stack.push_async_callback(primary.close)
            taps = [
                Tap(hub.backlogs[pair], Permission(settings, each))
                for pair, each in settings.pairs()
                if pair.route == name
            ]
            routes[name] = Destination(primary, taps)
        await stack.enter_async_context(hub.listening())
        stack.callback(asyncio.create_task(take_pulse(tally)).cancel)
        connections = _allow_connections(2 * settings.max_open_requests + SPARE_CONNECTIONS)
        keep_freed_memory(8 * 1024 * 1024)
        wake_promptly()
        gc.freeze()  # Start-up's objects stay for good; a full collection over them would stall every stream.
        patience = Patience(settings.drain, settings.client_timeout, settings.timeout)
        yield HttpServer(
            Relay(routes, intake, tally),
            listener,
            patience,
            connections,
            lambda limit: tally.count(REFUSALS, (limit,)),
        )


def _allow_connections(wanted: int) -> int:
    """Gives how many clients there is room for. Each takes two descriptors, and 1,024 is a usual limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * wanted + SPARE_DESCRIPTORS
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, needed if hard < 0 else min(hard, needed)), hard)
        )
    return min(wanted, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS) // 2)
