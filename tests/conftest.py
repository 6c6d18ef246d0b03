import decimal

import pytest
from hypothesis import settings

from tests.support.practice import Practice

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_decimal_context():
    """ccxt changes how the whole thread rounds, which must not reach a later test."""
    with decimal.localcontext(decimal.DefaultContext):
        yield


@pytest.fixture
def venue():
    with Practice() as practice:
        yield practice
