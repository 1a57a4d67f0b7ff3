import contextlib

import pytest
from hypothesis import settings

from backends.model.loading import load_model_files
from tests.support import tiny
from tests.support.running import SMOL, Serve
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
