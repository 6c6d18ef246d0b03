"""One order, and how much of it counts towards a position.

An order counts for the most that it can fill, less what a position reading is known to include.
That maximum falls only when the venue confirms it. A reading is known to include a fill only if it
is dated after that fill.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, Self

from account.events import Sent
from account.shapes import Fill, VenueOrder
from mandate.actions import CLOID_PREFIX, Place, orders_of
from mandate.prices import entry_price
from mandate.situation import order_value

ZERO = Decimal(0)


@dataclass(slots=True, eq=False, kw_only=True)
class CountedOrder:
    coin: str
    is_buy: bool
    price: Decimal
    size: Decimal
    trigger_price: Decimal | None
    reduce_only: bool
    cloid: str | None
    since_ms: int
    tpsl: Literal["tp", "sl"] | None = None  # Whether a trigger takes a profit or stops a loss.
    oid: int | None = None  # None until the venue has named it.
    # These five are set if the order went through this guardian.
    client: str | None = None
    place: tuple[int, int] | None = None  # The journal entry, and the order's index in it.
    expires_ms: int | None = None
    is_attached: bool = False  # It is an exit that waits for the first order of its group to fill.
    may_share_cloid: bool = False  # The client chose the cloid, and may have used it before.
    is_recalled: bool = False  # It had ended and been counted, and a later answer named it again.

    left: Decimal  # What may still fill.
    most: Decimal  # The most that can ever have filled.
    filled: Decimal = ZERO  # The least that has filled.
    shown: Decimal = ZERO  # What a position reading is known to include.
    # Each item is a venue time and the size that had filled by then.
    progress: list[tuple[int, Decimal]] = field(default_factory=list)
    ended_ms: int | None = None  # It had ended by this venue time.
    status: str | None = None  # The status as the venue gave it.
    expected_price: Decimal | None = None  # Where an opening was to fill, by the mark when sent.
    answered_price: Decimal | None = None  # Of what had filled when the venue answered.
    heard: Decimal = ZERO  # The size of the fills that have arrived.
    heard_usd: Decimal = ZERO
    heard_ms: int = 0

    @classmethod
    def sent(cls, entry: Sent, index: int) -> Self:
        order = orders_of(entry.action)[index]
        mark = entry.marks.get(order.asset)
        is_generated = (order.cloid or "").startswith(CLOID_PREFIX)
        is_group = isinstance(entry.action, Place) and entry.action.grouping == "normalTpsl"
        return cls(
            coin=entry.coins[order.asset],
            is_buy=order.is_buy,
            price=order.price,
            size=order.size,
            trigger_price=order.trigger_price,
            reduce_only=order.reduce_only,
            cloid=order.cloid,
            since_ms=entry.at_ms,
            tpsl=order.kind.trigger.tpsl if order.kind.trigger else None,
            client=entry.client,
            place=(entry.seq, index),
            expires_ms=entry.expires_ms,
            is_attached=is_group and index > 0,
            may_share_cloid=not (isinstance(entry.action, Place) and is_generated),
            expected_price=entry_price(order, mark) if mark else None,
            left=order.size,
            most=order.size,
        )

    @classmethod
    def seen(cls, order: VenueOrder) -> Self:
        size = order.orig_sz or order.sz
        return cls(
            coin=order.coin,
            is_buy=order.side == "B",
            price=order.limit_px,
            size=size,
            trigger_price=order.trigger_px if order.is_trigger else None,
            reduce_only=order.reduce_only,
            cloid=order.cloid,
            since_ms=order.timestamp,
            tpsl=order.tpsl,
            left=size,
            most=size,
        )

    @property
    def is_unshown(self) -> bool:
        """Whether this opening may add to a position beyond what the readings show."""
        return not self.reduce_only and self.most > self.shown

    @property
    def trade_price(self) -> Decimal:
        return self.trigger_price or self.price

    @property
    def only_answered(self) -> Decimal:
        """The size that has filled, and that neither a listed fill nor a reading shows yet."""
        return max(self.filled - max(self.heard, self.shown), ZERO)

    def value_usd(self, mark: Decimal) -> tuple[Decimal, Decimal]:
        """What may still fill, and what may have filled without showing in a position reading."""
        if self.reduce_only:
            return ZERO, ZERO
        counted = max(self.most - self.shown, ZERO)
        resting = min(self.left, counted)
        return (
            order_value(self.is_buy, self.price, resting, self.trigger_price, mark),
            (counted - resting) * max(self.price, mark),
        )

    def could_be(self, order: VenueOrder) -> bool:
        """A cloid can be used again, so an older order that has it is not this one."""
        # The venue may drop the cloid of a stop for the whole position. Its price then tells.
        is_bare = not self.size and order.cloid is None and order.limit_px == self.price
        same = (order.coin, order.side == "B") == (self.coin, self.is_buy)
        same = same and (order.cloid == self.cloid or is_bare)
        # The venue reduces an exit to the position's size, and may reprice a trigger that fires.
        sized = self.reduce_only or order.orig_sz in (None, self.size)
        may_differ = self.trigger_price is not None and (bool(self.size) or order.reduce_only)
        priced = may_differ or order.limit_px == self.price
        return same and sized and priced and order.timestamp >= self.since_ms - 1000

    def has_filled(self, total: Decimal, by_ms: int) -> None:
        if total > self.shown and not any(t <= by_ms and s >= total for t, s in self.progress):
            self.progress.append((by_ms, total))
        self.filled = max(self.filled, total)
        self.left = max(min(self.left, self.size - total), ZERO)

    def take_fill(self, fill: Fill) -> None:
        self.heard, self.heard_usd = self.heard + fill.sz, self.heard_usd + fill.sz * fill.px
        self.heard_ms = max(self.heard_ms, fill.time)
        self.has_filled(self.heard, self.heard_ms)

    def take_reading(self, reading_ms: int) -> None:
        included = [total for by_ms, total in self.progress if by_ms < reading_ms]
        has_ended = self.ended_ms is not None and self.ended_ms < reading_ms
        self.shown = max(self.shown, self.most if has_ended else ZERO, *included)
        self.progress = [step for step in self.progress if step[1] > self.shown]
