import contextlib

import httpx
import pytest
from hypothesis import settings

from backends.model.loading import load_model_files
from benchmarks.detection.rig import Rig
from tests.support import tiny
from tests.support.running import SMOL, Command, Finished, Serve, until
from tests.support.scripted import Scripted

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def scripted(stack):
    return lambda *args, **options: stack.enter_context(contextlib.closing(Scripted(*args, **options)))


@pytest.fixture
def serve(stack, tmp_path_factory):
    def start(*arguments, **options):
        folder = tmp_path_factory.mktemp("serve")
        return stack.enter_context(contextlib.closing(Serve(folder, *arguments, **options)))

    return start


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def smol_files():
    return load_model_files(SMOL)


@pytest.fixture
def driftline(tmp_path):
    return lambda *arguments, **options: Finished(tmp_path, *arguments, **options)


@pytest.fixture(scope="session")
def smol(tmp_path_factory):
    """The bundled engine, serving a real model."""
    folder = tmp_path_factory.mktemp("engine")
    with contextlib.closing(Command(folder, "engine", SMOL, "--port", 0, "--device", "cpu")) as engine:

        def listening():
            with contextlib.suppress(httpx.ConnectError):
                return engine.http.get("/health")

        until(listening)
        yield engine


@pytest.fixture(scope="session")
def engines():
    with contextlib.ExitStack() as stack:
        yield Rig(stack)


@pytest.fixture
def rig(engines):
    """Starts engines that last for one test, beside a vLLM and a bundled engine that all tests share."""
    with engines.row:
        yield engines
