"""uvicorn, set up to add nothing to a response and to leave signals to its caller."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn

from proxy.launch.ports import BACKLOG
from proxy.relay.asgi import App

# Longer than load balancers keep an idle connection (60 s is common), so that they close it first.
KEEP_ALIVE_SECONDS = 75


class HttpServer(uvicorn.Server):
    def __init__(self, app: App, listener: socket.socket, drain_seconds: int = 1) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=drain_seconds,
        )
        super().__init__(config)
        self._listener = listener

    async def serve_until_stopped(self) -> None:
        await self.serve([self._listener])

    def stop(self) -> None:
        """Take no more connections and let open requests finish. A second call gives up on those."""
        self.force_exit = self.should_exit
        self.should_exit = True

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def on_stop_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
