"""A Hummingbot script. Each event that it waits for starts the next step."""

import asyncio
import json
from decimal import Decimal

from hummingbot.core.data_type.common import OrderType, PositionAction
from hummingbot.strategy.strategy_v2_base import StrategyV2Base, StrategyV2ConfigBase

VENUE, PAIR = "hyperliquid_perpetual", "BTC-USD"


class StepsConfig(StrategyV2ConfigBase):
    def update_markets(self, markets):
        return markets.add_or_update(VENUE, PAIR)


class Flat:
    pass


class Steps(StrategyV2Base):
    steps = awaited = None

    def on_tick(self):
        if self.steps is None:
            self.steps = self.story()
            self.awaited = next(self.steps)
        connector = self.connectors[VENUE]
        if connector.get_mid_price(PAIR) < 99000 and not connector.account_positions:
            self.hear(Flat())

    def story(self):
        self.connectors[VENUE].set_leverage(PAIR, 2)
        order = self.buy(VENUE, PAIR, Decimal("0.001"), OrderType.LIMIT, Decimal(99000))
        yield "BuyOrderCreatedEvent"
        self.cancel(VENUE, PAIR, order)
        yield "OrderCancelledEvent"
        self.buy(VENUE, PAIR, Decimal("0.002"), OrderType.LIMIT, Decimal(99000))
        yield "MarketOrderFailureEvent"
        self.buy(VENUE, PAIR, Decimal("0.0005"), OrderType.MARKET)
        yield "OrderFilledEvent"
        self.buy(VENUE, PAIR, Decimal("0.0005"), OrderType.LIMIT, Decimal(97000))
        yield "BuyOrderCreatedEvent"
        self.cancelling = asyncio.ensure_future(self.connectors[VENUE].cancel_all(10))
        yield "OrderCancelledEvent"
        self.sell(
            VENUE, PAIR, Decimal("0.0005"), OrderType.MARKET, position_action=PositionAction.CLOSE
        )
        yield "OrderFilledEvent"
        self.buy(VENUE, PAIR, Decimal("0.0005"), OrderType.MARKET)
        yield "OrderFilledEvent"
        yield "Flat"  # The backstop has fired. Hummingbot has no event for another's fill.
        self.buy(VENUE, PAIR, Decimal("0.0005"), OrderType.LIMIT, Decimal(90000))
        yield "MarketOrderFailureEvent"

    def hear(self, event):
        if (name := type(event).__name__) == self.awaited:
            print("REPORT", json.dumps([name, getattr(event, "error_message", None)]), flush=True)
            self.awaited = next(self.steps, None)

    did_create_buy_order = did_cancel_order = did_fail_order = did_fill_order = hear
