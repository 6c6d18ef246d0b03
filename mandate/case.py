"""One request, together with the readings that the rules need."""

from collections.abc import Iterator
from decimal import Decimal

import msgspec

from mandate.actions import (
    Action,
    BatchModify,
    Modify,
    Order,
    Place,
    UpdateLeverage,
    assets_of,
    changes_of,
    orders_of,
)
from mandate.narrowing import layers_of
from mandate.situation import Leverage, MarketReading, RestingOrder, Situation, order_value
from mandate.use import Sides, sides_of
from mandate.verification import Mandate


class Placement(msgspec.Struct, frozen=True):
    order: Order
    market: MarketReading | None
    modifies: RestingOrder | None
    value_usd: Decimal | None  # None without a mark.
    parent: Order | None = None  # The opening that must fill before this exit is placed.


class Case:
    def __init__(
        self,
        action: Action,
        vault_address: str | None,
        mandate: Mandate,
        situation: Situation,
        version: int,
    ) -> None:
        self.version = version  # Of the rules.
        self.action = action
        self.vault_address = vault_address
        self.assets = assets_of(action)
        self.mandate = mandate
        self.situation = situation
        self.limits = layers_of(mandate.terms, situation.policy, situation.client_policy)
        targets = [change.oid for change in changes_of(action)]
        self.orders = [
            self._place(order, targets[index] if targets else None)
            for index, order in enumerate(orders_of(action))
        ]
        self.openings = [placed for placed in self.orders if not placed.order.reduce_only]
        # With `a`, the new order is placed even when the old one could not be cancelled.
        self.replaces = isinstance(action, Modify | BatchModify) and not action.always_place
        # The assets in which the request takes on risk. In any other, it is an exit.
        self.opening_assets = {placed.order.asset for placed in self.openings}
        if isinstance(action, UpdateLeverage) and not self._repeats_leverage(action):
            self.opening_assets.add(action.asset)
        self.is_exit = not self.opening_assets

    def may_exit(self, market: str) -> bool:
        return market in self.mandate.terms.limits.markets or market in self.situation.exit_markets

    def may_close(self, market: str) -> bool:
        own = self.situation.own_markets
        return not self.situation.walls.own_exits or own is None or market in own

    def would_only_reduce(self, placed: Placement) -> bool:
        market, order = placed.market, placed.order
        if not market or not market.exposure or not self.may_exit(market.name):
            return False
        position = market.exposure.position_size
        reduces = order.size <= (-position if order.is_buy else position)
        return reduces and self.may_close(market.name)

    def mandate_markets(self) -> dict[int, MarketReading]:
        """The readings of those markets that the present mandate lists, by asset."""
        listed = self.mandate.terms.limits.markets
        return {a: m for a, m in self.situation.markets.items() if m and m.name in listed}

    def sides_before_each_opening(self) -> Iterator[tuple[Placement, Decimal, Sides]]:
        """Each opening and its value, with every side as the batch's earlier orders leave it.

        The order that a modify replaces is left out. So is a market that lacks a reading.
        """
        sides = sides_of(self.mandate_markets())
        replaced: set[int] = set()
        for placed in self.openings:
            order, value, old = placed.order, placed.value_usd, placed.modifies
            if value is None or order.asset not in sides:
                continue
            freed = Decimal(0)
            if self.replaces and old and old.is_buy == order.is_buy and old.oid not in replaced:
                replaced.add(old.oid)
                freed = old.counted_usd
            sides[order.asset][order.is_buy] -= freed
            yield placed, value, sides
            # The venue may reject a modify that shrinks an order and accept the next item, so later
            # items cannot use the value that it frees.
            sides[order.asset][order.is_buy] += max(value, freed)

    def _place(self, order: Order, target: int | str | None) -> Placement:
        market = self.situation.markets.get(order.asset)
        if market is None:
            return Placement(order, None, None, None)
        named = (old for old in market.modified if target in (old.oid, old.cloid))
        value = None
        if market.mark is not None:
            value = order_value(
                order.is_buy, order.price, order.size, order.trigger_price, market.mark
            )
        modifies = None if target is None else next(named, None)
        return Placement(order, market, modifies, value, self._parent_of(order))

    def _parent_of(self, order: Order) -> Order | None:
        if not isinstance(self.action, Place) or self.action.grouping != "normalTpsl":
            return None
        first = self.action.orders[0]
        closes_it = order.reduce_only and (order.asset, order.is_buy) == (
            first.asset,
            not first.is_buy,
        )
        return first if closes_it and order.kind.trigger and not first.reduce_only else None

    def _repeats_leverage(self, action: UpdateLeverage) -> bool:
        # Freqtrade repeats the setting before every stop-loss, and gives up if that fails.
        market = self.situation.markets.get(action.asset)
        known = market and (market.leverage or market.last_known_leverage)
        return known == Leverage(action.leverage, action.is_cross)
