import pytest

from tests.engines import programs


@pytest.fixture(scope="session")
def vllm(engines):
    return engines.vllm()


@pytest.fixture(scope="session")
def llamacpp():
    with programs.llamacpp() as url:
        yield url
