"""Putting a relay together."""

import asyncio
import contextlib
import gc
import resource
import socket
from collections.abc import AsyncIterator

from backends.transport import tcp_connector
from proxy.launch.http import HttpServer
from proxy.launch.plan import Plan
from proxy.metrics import PRIMARY, Tally
from proxy.queue.hub import Hub
from proxy.relay.app import Destination, Relay
from proxy.relay.handoff import Tap
from proxy.relay.permission import Permission
from proxy.relay.pulse import take_pulse
from proxy.relay.upstream import Upstream


@contextlib.asynccontextmanager
async def relay_server(plan: Plan, index: int, listener: socket.socket) -> AsyncIterator[HttpServer]:
    settings, tally = plan.settings, Tally()
    hub = Hub(plan.hubs[index], settings.controls(), tally)
    async with contextlib.AsyncExitStack() as stack:
        routes = {}
        for name, route in settings.routes.items():
            url, connector = route.primary.url(plan.child_urls), tcp_connector(route.primary.ca_bundle)
            primary = Upstream(PRIMARY, url, connector, settings.timeout, route.replica_header)
            stack.push_async_callback(primary.close)
            taps = [
                Tap(hub.backlogs[pair], Permission(settings, each))
                for pair, each in settings.pairs()
                if pair.route == name
            ]
            routes[name] = Destination(primary, taps)
        await stack.enter_async_context(hub.listening())
        stack.callback(asyncio.create_task(take_pulse(tally)).cancel)
        _allow_many_connections()
        gc.freeze()  # Start-up's objects stay for good; a full collection over them would stall every stream.
        yield HttpServer(Relay(routes, tally), listener, settings.drain)


def _allow_many_connections() -> None:
    """A stream takes two descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
