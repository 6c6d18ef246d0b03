from contextlib import ExitStack

import pytest

from tests.support.guardians import guardian_process
from tests.support.trading import Trading


@pytest.fixture
def account(venue, tmp_path):
    """Makes an account with these limits. Its guardian is not started yet."""
    with ExitStack() as stack:

        def make(**limits):
            trading = Trading(venue, tmp_path, **limits)
            stack.callback(trading.stop)
            return trading

        yield make


@pytest.fixture
def bot(account):
    """100 USD an order, 500 USD a position and a day, 20 openings, 3x, BTC and ETH."""
    return account().start()


@pytest.fixture
def guard(tmp_path):
    """Starts `mandate guard` for an account, in a process. None of them may log a traceback."""
    with (log := tmp_path / "guard.log").open("a") as errors, ExitStack() as stack:

        def start(trading, *flags):
            process = guardian_process(trading.home, *flags, stderr=errors)
            process = stack.enter_context(process)
            trading.url = process.url
            return process

        yield start
    assert "Traceback" not in log.read_text()
