import contextlib

import httpx
import pytest

from tests.support.running import SMOL, Command, until


@pytest.fixture(scope="package")
def smol(tmp_path_factory):
    """The bundled engine, serving a real model."""
    folder = tmp_path_factory.mktemp("engine")
    with contextlib.closing(Command(folder, "engine", SMOL, "--port", 0, "--device", "cpu")) as engine:

        def listening():
            with contextlib.suppress(httpx.ConnectError):
                return engine.http.get("/health")

        until(listening)
        yield engine
