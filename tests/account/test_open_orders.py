from decimal import Decimal

from account.clock import VenueClock
from account.open_orders import OpenOrders
from account.shapes import OrderUpdate
from tests.account.test_counted_order import LISTED


def test_an_order_that_filled_before_a_restart_is_not_awaited_or_counted_again():
    """The answer to a cancel was lost, and the venue is asked about the order that it named."""
    orders = OpenOrders(VenueClock(0, 60_000))
    order = orders.take_update(OrderUpdate(LISTED, "filled", 6000), "bot")
    assert (order.client, order.filled) == ("bot", Decimal(10))
    orders.take_reading("", 60_000, {"BTC"})
    assert not orders.awaits_fills(0)
    orders.take_reading("", 600_000, {"BTC"})
    assert orders.filled_usd == {}
