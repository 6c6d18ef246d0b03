"""A NautilusTrader strategy. Each event that it waits for starts the next step."""

import json

from nautilus_trader.core import nautilus_pyo3 as nt
from printed import data_config, exec_config

BTC = nt.InstrumentId.from_str("BTC-USD-PERP.HYPERLIQUID")
BUY, SELL = nt.OrderSide.BUY, nt.OrderSide.SELL
size, price = nt.Quantity.from_str, nt.Price.from_str


class Steps(nt.Strategy):
    awaits_fall, quotes_since_fall = False, 0

    def on_start(self):
        self.steps, self.awaited = self.story(), "QuoteTick"
        self.subscribe_quotes(BTC)

    def story(self):
        make = self.order_factory
        self.submit_order(order := make.limit(BTC, BUY, size("0.00100"), price("99000.0")))
        yield "OrderAccepted"
        self.modify_order(order.client_order_id, price=price("98000.0"))
        yield "OrderUpdated"
        self.modify_order(order.client_order_id, quantity=size("0.00200"))
        yield "QuoteTick"  # A refused modify brings only a warning in the log, and no event.
        self.cancel_order(order.client_order_id)
        yield "OrderCanceled"
        self.submit_order(make.limit(BTC, BUY, size("0.00200"), price("99000.0")))
        yield "OrderRejected"
        self.submit_order(make.market(BTC, BUY, size("0.00050")))
        yield "OrderFilled"
        self.submit_order(make.limit(BTC, BUY, size("0.00050"), price("97000.0")))
        yield "OrderAccepted"
        self.cancel_all_orders(BTC)
        yield "OrderCanceled"
        self.submit_order(make.market(BTC, SELL, size("0.00050"), reduce_only=True))
        yield "OrderFilled"
        self.submit_order(make.market(BTC, BUY, size("0.00050")))
        yield "OrderFilled"
        self.awaits_fall = True  # The backstop fires in it.
        yield "QuoteTick"
        self.submit_order(make.limit(BTC, BUY, size("0.00050"), price("90000.0")))
        yield "OrderRejected"
        self.shutdown_system()

    def on_order_event(self, event):
        if (name := type(event).__name__) == self.awaited:
            print("REPORT", json.dumps([name, getattr(event, "reason", None)]), flush=True)
            self.awaited = next(self.steps, None)

    def on_quote(self, quote):
        self.quotes_since_fall += quote.bid_price < price("99000.0")
        if not self.awaits_fall or self.quotes_since_fall > 1:
            self.on_order_event(quote)


trader = nt.TraderId("BOT-001")
orders = nt.HyperliquidExecFactoryConfig(trader, nt.AccountId("HYPERLIQUID-001"), exec_config)
node = (
    nt.LiveNode.builder("bot", trader, nt.Environment.LIVE)
    .with_delay_post_stop_secs(0)
    .add_data_client(None, nt.HyperliquidDataClientFactory(), data_config)
    .add_exec_client(None, nt.HyperliquidExecutionClientFactory(), orders)
    .build()
)
# Without the claim, the strategy would keep a position that the backstop has closed.
node.add_strategy(Steps(nt.StrategyConfig(external_order_claims=[BTC])))
node.run()
