"""Each order as the venue knows it, put together from its status rows and its fills."""

from dataclasses import dataclass, field
from decimal import Decimal

from account.shapes import Fill
from account.words import order_in_words
from mandate.actions import Order
from mandate.terms import MINUTE_MS, iso_time
from mandate.verdict import ACTION_LIFE_MS
from venue.history import History, PastOrder

CLOCK_SLACK_MS = MINUTE_MS  # Between the guardian's idea of the venue's time and the venue's own.


@dataclass(slots=True, eq=False)
class Placed:
    account: str
    oid: int
    row: PastOrder | None = (
        None  # Its oldest status row. None if the venue has kept only its fills.
    )
    status: str = ""  # From its newest status row.
    fills: list[Fill] = field(default_factory=list)
    entry: int | None = None  # The journal's entry that names this order.
    judged_ms: int | None = None  # That entry's time, if the two agree.
    turned_down: bool = False  # The journal has it as rejected, and it never traded.
    is_known: bool = False  # The guardian did not send it, and the owner knows of it.

    @property
    def _first_record(self) -> PastOrder | Fill:
        return self.row or self.fills[0]

    @property
    def coin(self) -> str:
        return self._first_record.coin

    @property
    def is_buy(self) -> bool:
        return self._first_record.side == "B"

    @property
    def cloid(self) -> str | None:
        return self._first_record.cloid and self._first_record.cloid.lower()

    @property
    def seen_ms(self) -> int:
        return self.row.timestamp if self.row else self.fills[0].time

    @property
    def as_sent(self) -> PastOrder | None:
        """The row, if its time and price are still those of the request."""
        return self.row if self.row and not self.row.fired else None

    @property
    def filled_size(self) -> Decimal:
        return sum((fill.sz for fill in self.fills), Decimal(0))

    @property
    def size(self) -> Decimal:
        if self.row is None:
            return self.filled_size
        return max(self.row.orig_sz or self.row.sz, self.filled_size)

    def ended_unfilled(self, *endings: str) -> bool:
        return not self.fills and self.status.lower().endswith(endings)

    def __str__(self) -> str:
        price = self.row.limit_px if self.row else self.fills[0].px
        what = "reduce-only " * bool(self.row and self.row.reduce_only)
        what += order_in_words(self.coin, self.is_buy, self.size, price, None)
        return f"order {self.oid} ({what}, {iso_time(self.seen_ms)})"

    def difference(
        self, order: Order, market: str | None, judged_ms: int, expires_ms: int | None = None
    ) -> str | None:
        """The first way in which this is not the order that the journal records."""
        trigger_price, row, sent = order.trigger_price, self.row, self.as_sent
        # The venue reduces an exit to the position's size, and a position's TP/SL follow its size.
        if order.reduce_only:
            size_agrees = trigger_price is not None or not order.size or self.size <= order.size
        else:
            size_agrees = self.size == order.size if row else self.size <= order.size
        if sent:
            price_agrees = sent.limit_px == order.price
        elif trigger_price is None:
            side = 1 if order.is_buy else -1
            price_agrees = not row and all(side * (order.price - f.px) >= 0 for f in self.fills)
        else:
            price_agrees = True
        # An exit may be judged by a clock that is wrong, so only its expiry bounds it, if it has
        # one. TP/SL may be placed once their parent fills.
        early = not order.reduce_only and self.seen_ms < judged_ms - CLOCK_SLACK_MS
        ends_ms = expires_ms if order.reduce_only else judged_ms + ACTION_LIFE_MS
        late = ends_ms is not None and self.seen_ms > ends_ms + CLOCK_SLACK_MS
        follows = follows_position(order)
        may_wait = not sent or (order.reduce_only and trigger_price is not None)
        agreements = {
            "cloid": self.cloid == order.cloid or (not self.cloid and (not row or follows)),
            "market": self.coin == market,
            "side": self.is_buy == order.is_buy,
            "size": size_agrees,
            "price": price_agrees,
            "trigger": not sent or (sent.trigger_px or None) == trigger_price,
            "reduce-only flag": not row or row.reduce_only == order.reduce_only,
            "time": not early and (may_wait or not late),
        }
        return next((name for name, agrees in agreements.items() if not agrees), None)


def follows_position(order: Order) -> bool:
    """Whether it is a stop for the whole position. The venue may not keep such an order's cloid."""
    return order.reduce_only and order.trigger_price is not None and not order.size


def placed_orders(account: str, history: History) -> list[Placed]:
    """Oldest first."""
    found: dict[int, Placed] = {}
    updates = sorted(
        history.updates,
        key=lambda update: (update.status_timestamp, update.order.fired, update.status != "open"),
    )
    for update in updates:
        oid = update.order.oid
        found.setdefault(oid, Placed(account, oid, update.order)).status = update.status
    for row in history.open_orders:
        found.setdefault(row.oid, Placed(account, row.oid, row, "open"))
    for fill in history.all_fills:
        found.setdefault(fill.oid, Placed(account, fill.oid)).fills.append(fill)
    return sorted(found.values(), key=lambda placed: (placed.seen_ms, placed.oid))
