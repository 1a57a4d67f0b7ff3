"""A child process with one job. Its order comes on standard input.

Each job imports its own code, so that a relay never loads numpy and a worker never loads FastAPI.
"""

import asyncio
import gc
import os
import socket
import sys

import structlog
import uvloop

from proxy import logs
from proxy.launch.memory import keep_freed_memory
from proxy.launch.plan import Order
from proxy.queue.interface import Feed
from proxy.queue.local import LocalFeed, LocalInbox


async def _relay(order: Order) -> None:
    from proxy.launch.http import on_stop_signal
    from proxy.launch.relay import relay_server

    async with relay_server(order.plan, order.index, socket.socket(fileno=order.listener)) as server:
        on_stop_signal(server.stop)
        await server.serve_until_stopped()


async def _worker(order: Order) -> None:
    from proxy.shadow.worker import work

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Its threads would only pass one text back and forth.
    keep_freed_memory(32 * 1024 * 1024)
    gc.freeze()
    gc.set_threshold(20_000)  # A shadow makes thousands of objects, and hardly a cycle.
    plan = order.plan
    if not plan.settings.queue:
        return await work(plan.settings, plan.child_urls, LocalInbox(plan.hubs))

    from proxy.launch.fleet import consume, server_of
    from proxy.queue.fleet.inbox import FleetInbox

    inbox = FleetInbox(server_of(plan.settings))
    return await consume(
        inbox, work(plan.settings, plan.child_urls, inbox), socket.socket(fileno=order.listener)
    )


async def _publisher(order: Order) -> None:
    from proxy.launch.fleet import publish

    await publish(order.plan, socket.socket(fileno=order.listener))


async def _monitor(order: Order) -> None:
    from proxy.launch.http import HttpServer, on_stop_signal
    from proxy.monitor.admin.app import create_app
    from proxy.monitor.monitor import Monitor

    settings = order.plan.settings
    feed: Feed = LocalFeed(order.plan.hubs)
    if settings.queue:
        from proxy.launch.fleet import server_of
        from proxy.queue.fleet.feed import FleetFeed

        feed = FleetFeed(server_of(settings), settings.controls())
    monitor = Monitor(settings, feed)
    await monitor.keeper.open_books()
    await monitor.restore()
    server = HttpServer(create_app(monitor), socket.socket(fileno=order.listener))
    on_stop_signal(server.stop)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(monitor.run())
        await server.serve_until_stopped()
        await monitor.catch_up()
        await monitor.write()
        running.cancel()


def main() -> None:
    logs.configure()
    order = Order.model_validate_json(sys.stdin.buffer.read())
    try:
        jobs = {"relay": _relay, "worker": _worker, "monitor": _monitor, "publisher": _publisher}
        uvloop.run(jobs[order.job](order))
    except Exception as error:
        structlog.get_logger().error("process crashed", process=order.job, exc_info=error)
        sys.exit(1)


if __name__ == "__main__":
    main()
