import pytest
from hypothesis import settings

from tests.support.practice import Practice

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def venue():
    with Practice() as practice:
        yield practice
