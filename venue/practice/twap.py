"""An owner's TWAP order, whose slices `userFills` and the order history leave out."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated

from msgspec import Meta

from venue.practice import book
from venue.practice.markets import BY_NAME
from venue.practice.state import Event, State
from venue.practice.wire import NO_HASH, Amount, HexAddress, Interval, Setting, address


class Twap(Setting):
    user: HexAddress
    coin: str
    is_buy: bool
    size: Amount
    slices: Annotated[int, Meta(ge=1, le=10_000)] = 1
    every_ms: Interval = 30_000
    reduce_only: bool = False


def slice_sizes(twap: Twap) -> Iterator[Decimal]:
    """Whole lots, as equal as they can be, that add up to the size."""
    lot = BY_NAME[twap.coin].lot
    each, extra = divmod(int(Decimal(twap.size) / lot), twap.slices)
    return ((each + (index < extra)) * lot for index in range(twap.slices))


def trade_slice(state: State, twap: Twap, twap_id: int, size: Decimal) -> None:
    account = state.open_account(address(twap.user))
    order = book.market_order(state, BY_NAME[twap.coin], twap.is_buy, size)
    order.size = book.within_depth(state, order)
    if twap.reduce_only:
        order.size = min(order.size, book.closable(account, order))
    if not order.size or not book.has_margin(state, account, order):
        return
    fill = book.trade_at_mark(state, account, order) | {"hash": NO_HASH}
    row = {"fill": fill, "twapId": twap_id}
    account.twap_fills.append(row)
    state.events.append(Event("userTwapSliceFills", account.address, row))
    state.on_fill(account.address, fill)
