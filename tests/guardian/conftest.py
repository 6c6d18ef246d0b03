from contextlib import ExitStack

import pytest

from cli.commands.guard import REQUESTS_PER_MINUTE
from tests.support.guardians import guardian_process
from tests.support.trading import Trading
from venue.weights import WEIGHT_PER_MINUTE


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
def guard_here(caplog):
    """Like `guard`, with the same default limits, but on a thread, which is far cheaper."""
    limits = {"weight_per_minute": WEIGHT_PER_MINUTE, "requests_per_minute": REQUESTS_PER_MINUTE}
    yield lambda trading, **settings: trading.start(**limits | settings)
    assert [line.exc_info for line in caplog.get_records("call") if line.exc_info] == []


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
