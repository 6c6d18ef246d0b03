"""What the venue remembers of an account's trading, and how far back that reaches."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal

import msgspec

from account.shapes import Fill, Funding, OrderUpdate, Position, TwapSlice, VenueCandle, VenueOrder
from mandate.markets import Markets, dex_of
from mandate.terms import MINUTE_MS, iso_time
from venue.account import FILLS_PER_PAGE, read_fills, read_funding, read_state
from venue.client import Venue

ORDER_ROWS_KEPT = 2000  # One for each change of status, and there is no paging.
FILLS_KEPT = 10_000
TWAP_FILLS_KEPT = 2000
_CANDLE_MINUTES = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "4h": 240, "1d": 1440}
_CANDLES_KEPT, _MOST_CANDLES = 5000, 400
_MOST_PRICED_MARKETS = 10  # Each costs a request.


class PastOrder(VenueOrder, frozen=True):
    trigger_condition: str = ""
    # The venue sends neither of these. `read_history` takes them from the order's later rows.
    open_until_ms: int = 0  # When it ended, or else when the history was read.
    final_sz: Decimal = Decimal(0)  # The least that was left of it then.

    @property
    def fired(self) -> bool:
        """The venue rewrites a trigger's time, and may rewrite its price, when it fires."""
        return self.trigger_condition == "Triggered"


class PastUpdate(OrderUpdate, frozen=True):
    order: PastOrder


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    read_at_ms: int  # By the venue's clock, before anything else was read.
    updates: list[PastUpdate]
    open_orders: list[PastOrder]  # These may be older than any update.
    fills: list[Fill]
    twap_fills: list[Fill]  # Asked for apart, in case `fills` leaves them out.

    @property
    def orders_from_ms(self) -> int:
        """Of orders before this time, the venue may have dropped some."""
        if len(self.updates) < ORDER_ROWS_KEPT:
            return 0
        return min(update.status_timestamp for update in self.updates) + 1

    @property
    def fills_from_ms(self) -> int:
        lists = (self.fills, FILLS_KEPT), (self.twap_fills, TWAP_FILLS_KEPT)
        oldest = (min(fill.time for fill in fills) for fills, kept in lists if len(fills) >= kept)
        return max(oldest, default=-1) + 1

    @property
    def crowded_ms(self) -> list[int]:
        """The milliseconds whose fills take a whole page. The venue gives no more of them."""
        counts = (Counter(fill.time for fill in fills) for fills in (self.fills, self.twap_fills))
        return sorted({ms for each in counts for ms, n in each.items() if n >= FILLS_PER_PAGE})

    @property
    def dexes(self) -> set[str]:
        """The first dex, and each one that a fill or an order is in."""
        coins = {fill.coin for fill in self.all_fills} | {row.order.coin for row in self.updates}
        return {"", *map(dex_of, coins)}

    @property
    def all_fills(self) -> list[Fill]:
        """Oldest first."""
        listed = set(self.fills)
        fills = self.fills + [fill for fill in self.twap_fills if fill not in listed]
        return sorted(fills, key=lambda fill: fill.time)


@dataclass(frozen=True, slots=True, kw_only=True)
class Books:
    """All that an account's profit is worked out from."""

    history: History
    positions: dict[str, Position]  # As they are now, by market.
    funding: list[Funding]
    prices: dict[str, list[tuple[int, Decimal]]] = field(default_factory=dict)  # Oldest first.


def about_crowded(times_ms: Iterable[int]) -> str:
    """For people: which fills could not be read, and why."""
    return (
        f"The venue gives only {FILLS_PER_PAGE:,} fills of one millisecond, and the account has at"
        f" least that many at {' and at '.join(map(iso_time, times_ms))}."
    )


async def read_history(venue: Venue, account: str, dexes: Iterable[str], since_ms: int) -> History:
    """Orders and fills of every dex, and the open orders of `dexes`."""
    user, open_orders = account.lower(), []
    _, now_ms = await read_state(venue, user)
    updates = await venue.info("historicalOrders", list[PastUpdate], user=user)
    for dex in dexes:
        open_orders += await venue.info("frontendOpenOrders", list[PastOrder], user=user, dex=dex)
    fills = await read_fills(venue, user, since_ms)
    slices = await venue.info("userTwapSliceFills", list[TwapSlice], user=user)
    ends = {order.oid: (now_ms, order.sz) for order in open_orders}
    for update in sorted(updates, key=lambda update: (update.status_timestamp, not update.is_live)):
        if update.status != "open":
            ends[update.order.oid] = update.status_timestamp, update.order.sz

    def with_end(order: PastOrder) -> PastOrder:
        until_ms, size = ends.get(order.oid, (now_ms, Decimal(0)))
        return msgspec.structs.replace(order, open_until_ms=until_ms, final_sz=size)

    return History(
        read_at_ms=now_ms,
        updates=[msgspec.structs.replace(row, order=with_end(row.order)) for row in updates],
        open_orders=[with_end(order) for order in open_orders],
        fills=fills,
        twap_fills=[piece.fill for piece in slices],
    )


async def read_books(venue: Venue, account: str, dexes: Iterable[str], since_ms: int) -> Books:
    """With the positions on `dexes`, and on every other dex that the history shows."""
    history = await read_history(venue, account, [""], since_ms)
    positions: dict[str, Position] = {}
    for dex in sorted(history.dexes.union(dexes)):
        positions |= (await read_state(venue, account, dex))[0].positions
    # Without a period, funding is read only for as long as the record shows trading.
    times = [*(f.time for f in history.all_fills), *(u.order.timestamp for u in history.updates)]
    from_ms = max(since_ms or min(times, default=history.read_at_ms), history.fills_from_ms)
    funding = await read_funding(venue, account, from_ms)
    return Books(history=history, positions=positions, funding=funding)


async def with_prices(
    venue: Venue, books: Books, markets: Markets, since_ms: int, until_ms: int | None
) -> Books:
    """Adds each candle's first price, for those of `markets` that were held or traded most."""
    now_ms, since_ms = books.history.read_at_ms, max(since_ms, books.history.fills_from_ms)
    until_ms = min(until_ms or now_ms, now_ms)
    least_ms = max((until_ms - since_ms) / _MOST_CANDLES, (now_ms - since_ms) / _CANDLES_KEPT)
    interval = next((i for i, n in _CANDLE_MINUTES.items() if n * MINUTE_MS > least_ms), "1d")
    start_ms = since_ms - since_ms % (_CANDLE_MINUTES[interval] * MINUTE_MS)
    usd = Counter({coin: int(held.position_value) for coin, held in books.positions.items()})
    for fill in books.history.all_fills:
        usd[fill.coin] += int(fill.px * fill.sz)
    prices = {}
    for coin in [coin for coin, _ in usd.most_common() if coin in markets][:_MOST_PRICED_MARKETS]:
        asked = {"coin": coin, "interval": interval, "startTime": start_ms, "endTime": until_ms}
        candles = await venue.info("candleSnapshot", list[VenueCandle], req=asked)
        prices[coin] = sorted((candle.t, candle.o) for candle in candles if candle.t <= now_ms)
    return replace(books, prices=prices)
