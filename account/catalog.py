"""Which perp each asset id stands for."""

from decimal import Decimal
from functools import cached_property

import msgspec

from mandate.prices import on_tick


class Perp(msgspec.Struct, frozen=True, kw_only=True):
    asset: int
    name: str
    size_decimals: int
    max_leverage: int
    usdc_collateral: bool
    delisted: bool

    def on_tick(self, price: Decimal, is_buy: bool) -> Decimal:
        return on_tick(price, self.size_decimals, is_buy)

    def through(self, reference: Decimal, percent: Decimal, is_buy: bool) -> Decimal:
        """The price that is this much worse than `reference`, and no more."""
        return self.on_tick(reference * (100 + (percent if is_buy else -percent)) / 100, is_buy)


class Catalog(msgspec.Struct, frozen=True, dict=True):
    dexes: list[str]  # All that the venue has. The first is "".
    perps: dict[int, Perp]  # Of the dexes that were asked for.

    @cached_property
    def by_name(self) -> dict[str, Perp]:
        return {perp.name: perp for perp in self.perps.values()}
