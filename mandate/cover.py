"""What one side of a market loses if it is closed at a stop. The backstop and its rule share this.

A side is a position together with the openings that would add to it.
"""

from decimal import Decimal
from typing import Self

import msgspec

# As shares of a price. A stop lies at least `NEAREST` beyond the mark and beyond each opening when
# that opening is approved. The venue is known to take a trigger that is half the price away.
NEAREST, FARTHEST = Decimal("0.01"), Decimal("0.45")
TRADE_COST = Decimal("0.0015")  # The fee and the slippage, on the way in and again on the way out.
_ZERO = Decimal(0)


class Cover(msgspec.Struct, frozen=True):
    is_long: bool
    mark: Decimal
    size: Decimal = _ZERO
    cost_usd: Decimal = _ZERO  # What that size was entered for, or was worth at the last reading.
    edge: Decimal | None = None  # The price of the farthest opening that is in `size`.
    # The value of the openings that can fill after the stop has gone, which count as lost in full.
    # They lie beyond the stop, or wait for a breakout while a dip can use the stop up.
    beyond_usd: Decimal = _ZERO

    @property
    def sign(self) -> int:
        return 1 if self.is_long else -1

    def distance(self, price: Decimal) -> Decimal:
        """How far a price is from the mark on the losing side, as a share of the mark."""
        return self.sign * (1 - price / self.mark)

    def reaches(self, price: Decimal) -> bool:
        return self.distance(price) + NEAREST < FARTHEST

    def adding(self, size: Decimal, price: Decimal, *, is_resting: bool = True) -> Self:
        edges = [edge for edge in (self.edge, price if is_resting else None) if edge]
        return msgspec.structs.replace(
            self,
            size=self.size + size,
            cost_usd=self.cost_usd + size * price * (1 + self.sign * TRADE_COST),
            edge=max(edges, key=self.distance, default=None),
        )

    def leaving(self, usd: Decimal) -> Self:
        return msgspec.structs.replace(self, beyond_usd=self.beyond_usd + usd)

    def stop(self, distance: Decimal) -> Decimal:
        """The price at this distance, or beyond the farthest opening if that is farther."""
        price = self.mark * (1 - self.sign * distance)
        if self.edge is None:
            return price
        return (min if self.is_long else max)(price, self.edge * (1 - self.sign * NEAREST))

    def loss_usd(self, stop: Decimal, cost: Decimal = TRADE_COST) -> Decimal:
        worth_usd = self.size * stop
        return self.sign * (self.cost_usd - worth_usd) + worth_usd * cost + self.beyond_usd

    def least_loss_usd(self) -> Decimal:
        """With the nearest stop that an opening may bring about."""
        return self.loss_usd(self.stop(NEAREST))

    def with_opening(self, size: Decimal, price: Decimal) -> Self:
        """It counts within the stop or beyond it, whichever loses less."""
        ways = [self.adding(size, price)] if self.reaches(price) else []
        return min([*ways, self.leaving(size * price)], key=lambda way: way.least_loss_usd())

    def largest_opening(self, price: Decimal, room_usd: Decimal) -> Decimal:
        """The size of the largest opening at this price with which the least loss fits the room."""
        sizes = [(room_usd - self.least_loss_usd()) / price]
        if self.reaches(price):
            none, one = (self.adding(Decimal(size), price).least_loss_usd() for size in (0, 1))
            sizes.append((room_usd - none) / (one - none))
        return max(_ZERO, *sizes)


class StopRoom(msgspec.Struct, frozen=True, kw_only=True):
    """What the verdict needs to know of the backstop."""

    # What the sides in `covers` may lose together, if every other side has its nearest stop.
    room_usd: Decimal
    covers: dict[int, tuple[Cover, Cover]]  # By asset: its short side, then its long side.
    missing: tuple[str, ...] = ()  # The markets whose stop the venue has refused or lost.
