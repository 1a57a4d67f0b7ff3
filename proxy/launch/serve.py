"""`driftline serve`. This process is the first relay, and starts everything else behind itself."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path

import structlog
import uvloop

from backends.transport import Origin
from proxy.config.settings import Settings, user_data_dir
from proxy.errors import StartError
from proxy.launch import ports
from proxy.launch.engines import ChildEngine, child_engines
from proxy.launch.http import HttpServer, on_stop_signal
from proxy.launch.plan import Order, Plan, Role
from proxy.launch.relay import relay_server
from proxy.launch.supervisor import Program, Supervised, python_module
from proxy.launch.tether import LOWEST_PRIORITY
from proxy.relay.admin import AdminDoor
from proxy.relay.admission import Admission
from proxy.relay.upstream import Upstream
from proxy.store.database import prepare

MONITOR_SECONDS = 30
_NICENESS: dict[Role, int] = {"relay": 0, "monitor": 10, "worker": LOWEST_PRIORITY}


def serve(settings: Settings) -> None:
    prepare(settings.data_dir, required=settings.data_dir != user_data_dir())
    with contextlib.ExitStack() as stack:
        clients = stack.enter_context(ports.listen(settings.host, settings.port, "port"))
        admin_host = settings.admin_host or settings.host
        admin = stack.enter_context(ports.listen(admin_host, settings.admin_port, "admin_port"))
        engines = child_engines(settings)
        try:
            sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftline-")))
            # Held here, so that a scrape waits for a monitor that is being restarted instead of failing.
            monitor = stack.enter_context(
                socket.create_server(str(sockets / "monitor"), family=socket.AF_UNIX)
            )
        except OSError as error:
            raise StartError(f"TMPDIR: cannot make a socket there: {error}") from error
        plan = Plan(settings=settings, child_urls={k: v.url for k, v in engines.items()}, sockets=sockets)
        uvloop.run(_run(plan, list(engines.values()), clients, admin, monitor))


async def _run(
    plan: Plan,
    engines: Sequence[ChildEngine],
    clients: socket.socket,
    admin: socket.socket,
    monitor: socket.socket,
) -> None:
    settings, log = plan.settings, structlog.get_logger()
    relays = [_role(plan, "relay", clients, index) for index in range(1, settings.workers)]
    behind = [_role(plan, "monitor", monitor), _role(plan, "worker"), *engines]

    async with relay_server(plan, 0, clients) as relay:
        relays_stopping: list[asyncio.Task[None]] = []

        def is_ready() -> bool:
            return not relay.should_exit and all(engine.listening for engine in engines if engine.is_primary)

        def stop() -> None:
            log.info("stopping now" if relay.should_exit else "stopping; open requests may finish")
            for other in relays:
                if relay.should_exit:
                    other.kill()
                else:
                    relays_stopping.append(asyncio.create_task(other.stop()))
            relay.stop()

        on_stop_signal(stop)
        to_monitor = Upstream(
            "monitor", Origin("http://monitor", socket=monitor.getsockname()), MONITOR_SECONDS
        )
        token = settings.admin_token.get_secret_value() if settings.admin_token else None
        door = HttpServer(
            AdminDoor(to_monitor, is_ready, Admission(token, not ports.is_loopback(admin))), admin
        )
        log.info("serving", url=ports.url_of(clients) + "/v1", admin=ports.url_of(admin))

        supervising = [child.start() for child in (*relays, *behind)]
        relaying = asyncio.create_task(relay.serve_until_stopped())
        answering = asyncio.create_task(door.serve_until_stopped())
        try:
            # Supervising ends only if a child primary cannot start at all.
            ended, _ = await asyncio.wait([relaying, *supervising], return_when=asyncio.FIRST_COMPLETED)
            failures = [task.exception() for task in ended if not task.cancelled() and task.exception()]
            if not relay.should_exit:
                stop()
            await asyncio.gather(relaying, *relays_stopping)
        finally:
            door.stop()
            await asyncio.gather(answering, *(child.stop() for child in behind))
            await to_monitor.close()
        if failures and failures[0]:
            raise failures[0]


def _role(plan: Plan, role: Role, listener: socket.socket | None = None, index: int = 0) -> Supervised:
    descriptors = [listener.fileno()] if listener else []
    order = Order(plan=plan, role=role, index=index, listener=listener.fileno() if listener else -1)
    return Supervised(
        Program(
            role,
            python_module("proxy.launch.role", role),  # The argument is for people who read `ps`.
            _NICENESS[role],
            stdin=order.model_dump_json().encode(),
            descriptors=descriptors,
            grace_seconds=5 + (plan.settings.drain if role == "relay" else 0),
        )
    )
