"""`driftline engine`."""

import importlib.util
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog
import uvloop
from fastapi import FastAPI

from backends.errors import ModelFilesError
from backends.model.files import ModelFiles
from backends.model.loading import load_model_files
from proxy.config.settings import DEVICE
from proxy.errors import StartError
from proxy.launch import ports
from proxy.launch.engines import require_bundled_engine
from proxy.launch.http import HttpServer, Patience, on_stop_signal
from proxy.launch.memory import keep_freed_memory

DRAIN_SECONDS = 10

_Loaded = tuple[FastAPI, str, str]
"""An application, and the device and type of its weights."""


@dataclass(frozen=True)
class Weights:
    model: str
    revision: str | None
    dtype: str
    device: str
    adapters: Sequence[str]
    """Each as NAME=PATH."""


def run_engine(weights: Weights, host: str, port: int, template: Path | None) -> None:
    if not re.match(DEVICE, weights.device):
        raise StartError(f"--device: expected auto, cpu, cuda or cuda:N, not {weights.device}")
    require_bundled_engine()
    # Bound first, so that a taken port is reported at once. It listens when the model is ready.
    with ports.bind(host, port, "port") as listener:
        try:
            files = load_model_files(weights.model, weights.revision, template)

            # Threads spin between two operations of a pass, but then leave the cores to a primary or a relay.
            os.environ.setdefault("GOMP_SPINCOUNT", "30000")
            keep_freed_memory(256 * 1024 * 1024)
            app, device, dtype = (_embedding if files.embeds else _language)(weights, files)
        except ModelFilesError as error:
            raise StartError(str(error)) from error
        server = HttpServer(app, listener, Patience(DRAIN_SECONDS))
        log = structlog.get_logger().bind(model=weights.model, device=device, dtype=dtype)
        log.info("serving", url=ports.url_of(listener) + "/v1")

        async def run() -> None:
            on_stop_signal(server.stop)
            await server.serve_until_stopped()

        uvloop.run(run())


def _language(weights: Weights, files: ModelFiles) -> _Loaded:
    adapters = _adapters(weights)
    from backends.bundled.app import create_app
    from backends.bundled.engine import Engine
    from backends.bundled.network import Network

    network = Network(weights.model, weights.revision, weights.dtype, weights.device, adapters)
    return create_app(Engine(weights.model, files, network)), str(network.device), network.dtype


def _embedding(weights: Weights, files: ModelFiles) -> _Loaded:
    model = weights.model
    if not importlib.util.find_spec("sentence_transformers"):
        raise StartError(f"{model} is an embedding model: install Driftline with its extra, [embeddings]")
    if weights.adapters:
        raise StartError(f"--lora: {model} is an embedding model, and takes no adapter")
    from backends.bundled.app import create_embedding_app
    from backends.bundled.embedder import Embedder

    embedder = Embedder(model, files, weights.revision, weights.dtype, weights.device)
    return create_embedding_app(model, embedder.context, embedder.embed), str(embedder.device), embedder.dtype


def _adapters(weights: Weights) -> dict[str, str]:
    paths: dict[str, str] = {}
    for given in weights.adapters:
        name, _, path = given.partition("=")
        if not (name and path) or name in (weights.model, *paths):
            raise StartError(f"--lora: expected NAME=PATH with a name of its own, not {given}")
        paths[name] = str(Path(path).expanduser())
    return paths
