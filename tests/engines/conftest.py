import pytest

from tests.engines import programs


@pytest.fixture
def rig(engines):
    """Starts engines that last for one test, beside a vLLM and a bundled engine that all tests share."""
    with engines.row:
        yield engines


@pytest.fixture(scope="session")
def vllm(engines):
    return engines.vllm()


@pytest.fixture(scope="session")
def llamacpp():
    with programs.llamacpp() as url:
        yield url
