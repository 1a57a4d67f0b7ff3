"""`driftline serve`. This process is the first relay, if there is one, and starts all else behind itself."""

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
from proxy.launch.plan import Job, Order, Plan
from proxy.launch.relay import relay_server
from proxy.launch.supervisor import Program, Supervised, python_module
from proxy.launch.tether import LOWEST_PRIORITY
from proxy.relay.admin import AdminDoor
from proxy.relay.admission import Admission
from proxy.relay.upstream import Upstream
from proxy.store.database import prepare

ADMIN_SECONDS = 30
_NICENESS: dict[Job, int] = {"relay": 0, "publisher": 0, "monitor": 10, "worker": LOWEST_PRIORITY}


def serve(settings: Settings) -> None:
    if settings.runs("monitor"):
        prepare(settings.data_dir, required=settings.data_dir != user_data_dir())
    if settings.queue:
        from proxy.launch.fleet import server_of

        asyncio.run(server_of(settings).refuse_if_unfit())
    with contextlib.ExitStack() as stack:
        clients = None
        if settings.runs("relay"):
            clients = stack.enter_context(ports.listen(settings.host, settings.port, "port"))
        admin_host = settings.admin_host or settings.host
        admin = stack.enter_context(ports.listen(admin_host, settings.admin_port, "admin_port"))
        engines = child_engines(settings)
        try:
            sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="driftline-")))
            # Held here, so that a scrape waits for a child that is being restarted instead of failing.
            inner = stack.enter_context(socket.create_server(str(sockets / "admin"), family=socket.AF_UNIX))
        except OSError as error:
            raise StartError(f"TMPDIR: cannot make a socket there: {error}") from error
        plan = Plan(settings=settings, child_urls={k: v.url for k, v in engines.items()}, sockets=sockets)
        uvloop.run(_run(plan, list(engines.values()), clients, admin, inner))


class _NoRelay:
    """What stands in front where there are no clients."""

    def __init__(self) -> None:
        self._stopped = asyncio.Event()

    @property
    def should_exit(self) -> bool:
        return self._stopped.is_set()

    def stop(self) -> None:
        self._stopped.set()

    async def serve_until_stopped(self) -> None:
        await self._stopped.wait()


async def _run(
    plan: Plan,
    engines: Sequence[ChildEngine],
    clients: socket.socket | None,
    admin: socket.socket,
    inner: socket.socket,
) -> None:
    settings, log = plan.settings, structlog.get_logger()
    relays = [_child(plan, "relay", clients, index) for index in range(1, settings.workers if clients else 0)]
    job: Job = "publisher" if settings.role == "relay" else settings.role or "monitor"
    behind = [_child(plan, job, inner), *([] if settings.role else [_child(plan, "worker")]), *engines]
    async with contextlib.AsyncExitStack() as stack:
        relay = await stack.enter_async_context(relay_server(plan, 0, clients)) if clients else _NoRelay()
        relays_stopping: list[asyncio.Task[None]] = []

        def is_ready() -> bool | None:
            if relay.should_exit or not all(engine.listening for engine in engines if engine.is_primary):
                return False
            return True if clients else None

        def stop() -> None:
            log.info("stopping now" if relay.should_exit else "stopping; open requests may finish")
            for other in relays:
                if relay.should_exit:
                    other.kill()
                else:
                    relays_stopping.append(asyncio.create_task(other.stop()))
            relay.stop()

        on_stop_signal(stop)
        to_child = Upstream(job, Origin(f"http://{job}", socket=inner.getsockname()), ADMIN_SECONDS)
        stack.push_async_callback(to_child.close)
        token = settings.admin_token.get_secret_value() if settings.admin_token else None
        door = HttpServer(
            AdminDoor(to_child, is_ready, Admission(token, not ports.is_loopback(admin))), admin
        )
        where = {"url": ports.url_of(clients) + "/v1"} if clients else {"role": job}
        log.info("serving", **where, admin=ports.url_of(admin))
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
        if failures and failures[0]:
            raise failures[0]


def _child(plan: Plan, job: Job, listener: socket.socket | None = None, index: int = 0) -> Supervised:
    descriptors = [listener.fileno()] if listener else []
    order = Order(plan=plan, job=job, index=index, listener=listener.fileno() if listener else -1)
    return Supervised(
        Program(
            job,
            python_module("proxy.launch.role", job),  # The argument is for people who read `ps`.
            _NICENESS[job],
            stdin=order.model_dump_json().encode(),
            descriptors=descriptors,
            grace_seconds=5 + (plan.settings.drain if job == "relay" else 0),
        )
    )
