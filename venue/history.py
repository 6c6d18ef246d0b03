"""What the venue remembers of an account's trading, and how far back that reaches."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

from msgspec.structs import replace

from account.shapes import Fill, OrderUpdate, TwapSlice, VenueOrder
from mandate.terms import iso_time
from venue.account import FILLS_PER_PAGE, read_fills, read_state
from venue.client import Venue

ORDER_ROWS_KEPT = 2000  # One for each change of status, and there is no paging.
FILLS_KEPT = 10_000
TWAP_FILLS_KEPT = 2000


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
    def all_fills(self) -> list[Fill]:
        """Oldest first."""
        listed = set(self.fills)
        fills = self.fills + [fill for fill in self.twap_fills if fill not in listed]
        return sorted(fills, key=lambda fill: fill.time)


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
        return replace(order, open_until_ms=until_ms, final_sz=size)

    return History(
        read_at_ms=now_ms,
        updates=[replace(update, order=with_end(update.order)) for update in updates],
        open_orders=[with_end(order) for order in open_orders],
        fills=fills,
        twap_fills=[piece.fill for piece in slices],
    )
