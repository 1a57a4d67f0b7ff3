"""uvicorn, set up to add nothing to a response and to leave signals to its caller."""

import asyncio
import contextlib
import functools
import signal
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import uvicorn

from proxy.launch.connection import ClientConnection
from proxy.launch.ports import BACKLOG
from proxy.relay.asgi import App

# Longer than load balancers keep an idle connection (60 s is common), so that they close it first.
KEEP_ALIVE_SECONDS = 75
TICKS_A_SECOND = 10


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    to_finish: int = 1
    """For open requests, once the server is to stop."""
    to_send: float = 60
    to_read: float = 60


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        app: App,
        listener: socket.socket,
        patience: Patience = Patience(),
        most_connections: int = 1024,
        count_refusal: Callable[[str], None] = lambda _: None,
    ) -> None:
        connection: Any = functools.partial(ClientConnection, most_connections, count_refusal)
        config = uvicorn.Config(
            app,
            http=connection,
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
            timeout_graceful_shutdown=patience.to_finish,
        )
        super().__init__(config)
        self._listener = listener
        self._patience = patience

    async def serve_until_stopped(self) -> None:
        await self.serve([self._listener])

    def stop(self) -> None:
        """Take no more connections and let open requests finish. A second call gives up on those."""
        self.force_exit = self.should_exit
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        """One look at every connection a second costs less than a timer for each request."""
        if not counter % TICKS_A_SECOND:
            now, patience = time.monotonic(), self._patience
            for connection in cast(list[ClientConnection], list(self.server_state.connections)):
                connection.end_if_slow(now, patience.to_send, patience.to_read)
        return self.should_exit

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def on_stop_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
