"""An order and a position in words, as every message, list and journal entry gives them."""

from decimal import Decimal

from account.conditions import usd
from account.counted_order import CountedOrder
from account.shapes import VenueOrder
from mandate.errors import printable
from mandate.terms import plain

_LONGEST_NAME = 40


def position_in_words(market: str, size: Decimal, value_usd: Decimal | None = None) -> str:
    what = (
        f"{'long' if size > 0 else 'short'} {plain(abs(size))} {printable(market, _LONGEST_NAME)}"
    )
    return what if value_usd is None else f"{what} worth {usd(value_usd)}"


def order_in_words(
    market: str, is_buy: bool, size: Decimal, price: Decimal, trigger_price: Decimal | None
) -> str:
    """The venue gives a stop that follows a whole position the size 0."""
    amount = plain(size) if size else "the whole position in"
    when = f"if the mark reaches {plain(trigger_price)}" if trigger_price else f"at {plain(price)}"
    return f"{'buy' if is_buy else 'sell'} {amount} {printable(market, _LONGEST_NAME)} {when}"


def venue_order_in_words(order: VenueOrder, size: Decimal) -> str:
    trigger_price = order.trigger_px if order.is_trigger else None
    return order_in_words(order.coin, order.side == "B", size, order.limit_px, trigger_price)


def counted_order_in_words(order: CountedOrder) -> str:
    size = order.left or order.size
    return order_in_words(order.coin, order.is_buy, size, order.price, order.trigger_price)
