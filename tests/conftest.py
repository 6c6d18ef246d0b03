import decimal
import gc
import os
import sys
import time

import pytest
from hypothesis import settings

from tests.support.practice import Practice

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The tests start hundreds of commands, and each would otherwise compile our source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False  # So would each worker, and the tests too.

DAY_S, DAY_SETTLED_S = 86_400, 15


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make is never garbage, so the collector is kept from searching it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(wrapper=True, tryfirst=True)  # So that the wait is outside the test's time limit.
def pytest_runtest_protocol(item):
    """A test that would run across midnight UTC waits until the new day has begun.

    The daily limits start again at midnight, and the audit allows for lag in a day's first seconds.
    """
    needs_s = 900 if item.get_closest_marker("soak") else 60
    wait_s = (DAY_SETTLED_S - time.time()) % DAY_S
    if wait_s < needs_s + DAY_SETTLED_S:
        time.sleep(wait_s)
    return (yield)


@pytest.fixture(autouse=True)
def _own_decimal_context():
    """ccxt changes how the whole thread rounds, which must not reach a later test."""
    with decimal.localcontext(decimal.DefaultContext):
        yield


@pytest.fixture
def venue():
    with Practice() as practice:
        yield practice
