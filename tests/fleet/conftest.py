import pytest

from tests.support.fleet import Fleet


@pytest.fixture
def fleet_of(stack, tmp_path):
    return lambda *arguments, **options: Fleet(stack, tmp_path, *arguments, **options)
