"""Amounts of money that are known only within a range."""

from decimal import Decimal
from typing import Self

import msgspec

from account.shapes import Fill

_ZERO = Decimal(0)


class Range(msgspec.Struct, frozen=True):
    """A profit, by its worse and its better end. They are equal when nothing is in doubt."""

    worst: Decimal = _ZERO
    best: Decimal = _ZERO

    @classmethod
    def exactly(cls, usd: Decimal) -> Self:
        return cls(usd, usd)

    def __add__(self, other: "Range") -> "Range":
        return Range(self.worst + other.worst, self.best + other.best)

    def __sub__(self, earlier: "Range") -> "Range":
        """The change since an earlier figure. What was in doubt in both cancels out."""
        return Range(self.worst - earlier.worst, self.best - earlier.best)


class Trades(msgspec.Struct, frozen=True):
    """Some trades in one market, added up."""

    size: Decimal = _ZERO  # Bought, less sold.
    cash_usd: Decimal = _ZERO  # Received, less paid, less fees.
    doubt_usd: Decimal = _ZERO  # How much more the fills that are missing may have brought.

    @classmethod
    def of(cls, fill: Fill) -> Self:
        return cls(fill.change, -fill.change * fill.px - fill.fee)

    def __add__(self, other: "Trades") -> "Trades":
        return Trades(
            self.size + other.size, self.cash_usd + other.cash_usd, self.doubt_usd + other.doubt_usd
        )

    def __neg__(self) -> "Trades":
        return Trades(-self.size, -self.cash_usd, -self.doubt_usd)

    def result(self, price: Decimal) -> Range:
        """What they have made, if what is left is worth this price."""
        usd = self.cash_usd + value_usd(self.size, price)
        return Range(usd, usd + max(self.doubt_usd, _ZERO))


def value_usd(size: Decimal, price: Decimal) -> Decimal:
    """A mark is a position's value divided by its size, so the product needs rounding."""
    return round(size * price, 10)
