import pytest

from tests.bots.rig import LOSS_LIMIT
from tests.support.owner import Owner
from tests.support.trading import Trading


@pytest.fixture
def trading(request, venue, tmp_path):
    """A guardian within the real venue's budget. Its largest order is 100 USD."""
    owner, account = Owner(), None
    if getattr(request, "param", None) == "sub-account":
        account = Owner().address
        venue.control(subAccounts={account: owner.address})
    trading = Trading(venue, tmp_path, owner, account=account, **LOSS_LIMIT)
    trading.start(weight_per_minute=1200)
    yield trading
    trading.stop()
