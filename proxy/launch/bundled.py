"""`driftline engine`."""

import os
import re
from pathlib import Path

import structlog
import uvloop

from backends.errors import ModelFilesError
from backends.model.loading import load_model_files
from proxy.config.settings import DEVICE
from proxy.errors import StartError
from proxy.launch import ports
from proxy.launch.engines import require_bundled_engine
from proxy.launch.http import HttpServer, Patience, on_stop_signal
from proxy.launch.memory import keep_freed_memory

DRAIN_SECONDS = 10


def run_engine(
    model: str, revision: str | None, host: str, port: int, dtype: str, device: str, template: Path | None
) -> None:
    if not re.match(DEVICE, device):
        raise StartError(f"--device: expected auto, cpu, cuda or cuda:N, not {device}")
    require_bundled_engine()
    # Bound first, so that a taken port is reported at once. It listens when the model is ready.
    with ports.bind(host, port, "port") as listener:
        try:
            files = load_model_files(model, revision, template)

            # Threads spin between two operations of a pass, but then leave the cores to a primary or a relay.
            os.environ.setdefault("GOMP_SPINCOUNT", "30000")
            keep_freed_memory(256 * 1024 * 1024)
            from backends.bundled.app import create_app
            from backends.bundled.engine import Engine
            from backends.bundled.network import Network

            network = Network(model, revision, dtype, device)
        except ModelFilesError as error:
            raise StartError(str(error)) from error
        server = HttpServer(create_app(Engine(model, files, network)), listener, Patience(DRAIN_SECONDS))
        log = structlog.get_logger().bind(model=model, device=str(network.device), dtype=network.dtype)
        log.info("serving", url=ports.url_of(listener) + "/v1")

        async def run() -> None:
            on_stop_signal(server.stop)
            await server.serve_until_stopped()

        uvloop.run(run())
