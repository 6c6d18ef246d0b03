from contextlib import ExitStack

import pytest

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
