import pytest

from tests.engines import programs


@pytest.fixture(scope="session")
def vllm():
    with programs.vllm() as url:
        yield url


@pytest.fixture(scope="session")
def llamacpp():
    with programs.llamacpp() as url:
        yield url
