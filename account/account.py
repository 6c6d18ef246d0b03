"""The account as one value. It changes only through `apply`."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

import msgspec

from account import events as e
from account.backstop import Backstop
from account.catalog import Perp
from account.clock import MAX_LAG_MS, VenueClock
from account.closing import Closings
from account.counted_order import CountedOrder
from account.events import Event, Kind
from account.fills import FillHistory
from account.holdings import Holdings
from account.in_flight import InFlight
from account.losses import LossCount
from account.open_orders import FilledUsd
from account.openings import Permission
from account.profit import Profit
from account.settings import Journaled, Settings
from account.shapes import Fill, OrderUpdate
from account.state import State
from mandate.actions import Action, UpdateLeverage, assets_of, orders_of
from mandate.markets import Markets
from mandate.permission import Bounds
from mandate.senders import BACKSTOP
from mandate.terms import DAY_MS

LEVERAGE_WAIT_SECONDS = 3  # The longest that an opening waits for a lower leverage.


class Count(msgspec.Struct):
    """What must survive a restart or a hand-over."""

    seq: int | None = None  # The journal's later requests are taken from the journal itself.
    orders: list[CountedOrder] = []
    fills: FillHistory = msgspec.field(default_factory=FillHistory)
    filled_usd: FilledUsd = {}
    profit: Profit = msgspec.field(default_factory=Profit)
    newest_names: dict[str, list[int | str]] = {}
    stop_fills: dict[str, Fill] = {}

    @property
    def read_ms(self) -> int:
        return max(self.fills.last_reading_ms.values(), default=0)


class Account(State):
    def __init__(
        self,
        clock: VenueClock,
        settings: Settings,
        journaled: Journaled,
        count: Count | None = None,
        holdings: Holdings | None = None,
        widest: Bounds | None = None,
    ) -> None:
        """The last three are what an earlier run stored."""
        super().__init__(settings.terms.account.lower(), clock)
        self.settings, self.journaled = settings, journaled
        self._restore(count or Count())
        self.losses = LossCount(self, settings, journaled)
        self.holdings = holdings or Holdings(0)
        self.holdings.known_ms = dict(self.holdings.read_ms)
        self.permission = Permission(self, widest or {}, settings)
        self.closings, self.backstop = Closings(self), Backstop(self, self.losses)
        self.in_flight: dict[int, InFlight] = {}  # By the request's entry in the journal.
        self.used_at: dict[str, float] = {}  # When a request last named each market.
        self.wanted_leverages: dict[str, tuple[int, float]] = {}  # By market, with their end.

    def apply(self, event: Event) -> None:
        match event:
            case e.Time():
                self.clock.elapsed, self.clock.wall_ms = event.elapsed, event.wall_ms
            case Settings():
                self.settings = event
                self.losses.follow(event)
                self.permission.follow(event)
            case Journaled():
                self.journaled = self.losses.journaled = event
            case e.Recount():
                self._stop_fills = self._last_stop_fills()
                self._recount()
                self.permission.update(self.losses)
            case e.ReviewStops():
                self.backstop.update(self.settings)
            case e.StopAnswered():
                self.backstop.take_outcome(event.side, event.error)
            case e.Asked():
                self._take_request(event.client, event.action)
            case e.Sent():
                self.in_flight[event.seq] = flight = InFlight(event, self)
                self.backstop.take_sent(flight)
                if isinstance(event.action, UpdateLeverage):
                    self.wanted_leverages.pop(event.coins[event.action.asset], None)
            case e.Answered():
                flight = self.in_flight.pop(event.seq)
                flight.land(event.answer) if event.answer else flight.doubt()
                self.backstop.take_answer(flight)
            case e.WantsLeverage():
                self._want_leverage(event.coin, event.most)
            case e.Flatten():
                self.closings.flatten(event.markets)
            case e.Closed():
                self.closings.take_answer(event.coin, event.error, self.settings.exit_markets)
            case _:
                self._take_reading(event)

    def count(self, seq: int) -> Count:
        orders = self.orders
        ours = [order for order in orders.counted if order.client]
        names, stop_fills = orders.newest_names, self._last_stop_fills()
        return Count(seq, ours, self.fills, orders.filled_usd, self.profit, names, stop_fills)

    def stop_fill(self, coin: str) -> Fill | None:
        """The market's last fill, if it was a stop-loss's. It outlasts the order and a restart."""
        kept = self._stop_fills.get(coin)
        if (fill := self.last_fills.get(coin, kept)) is None or fill == kept:
            return kept
        order = self.orders.named(fill.oid)
        return fill if order and order.tpsl == "sl" and order.reduce_only else None

    def _last_stop_fills(self) -> dict[str, Fill]:
        coins = self._stop_fills | self.last_fills
        return {coin: fill for coin in coins if (fill := self.stop_fill(coin))}

    @property
    def exit_markets(self) -> Markets:
        """An imported home counts markets that only the other home's mandates listed."""
        listed, counted = self.settings.exit_markets, self.losses.markets
        return listed if counted <= listed else listed | counted

    def perps_of(self, action: Action) -> list[Perp]:
        perps = self.catalog.perps if self.catalog else {}
        return [perps[asset] for asset in dict.fromkeys(assets_of(action)) if asset in perps]

    def owners_size(self, coin: str) -> Decimal | None:
        """The owner's part of the position, negative if short. None unless the market is shared."""
        is_shared = coin in self.settings.shared_markets
        return self.holdings.owners_size(self, coin) if is_shared else None

    def _take_reading(self, event: Event) -> None:
        match event:
            case e.OrderChanged(update=update):
                self._take_update(update, event.senders)
            case e.LookedUp():
                self._take_look_up(event)
            case e.OrdersListed():
                self.orders.take_snapshot(event.dex, event.orders, event.senders)
                self.backstop.take_list(event.dex, event.orders)
                self.stamp(Kind.ORDERS, event.dex, event.at)
            case e.FillsAsked():
                start_ms = self.clock.now_ms() // DAY_MS * DAY_MS - MAX_LAG_MS
                self.fills.counted_from_ms = self.fills.counted_from_ms or start_ms
                self.fills.read_to_ms.setdefault(event.kind, 0)
            case e.Filled():
                self._take_filled(event)
            case e.Funded():
                to_ms = min(event.to_ms, self.clock.now_ms())  # The clock may have been wrong then.
                self.profit.take_funding(event.rows, event.from_ms, to_ms)
                self._recount()
            case e.Positions():
                if event.at is not None:
                    self.positions_asked_at[event.dex] = event.at
                self.take_state(event.dex, event.state, event.venue_ms)
                self._recount()
            case e.Marks():
                for coin, context in event.contexts.items():
                    self.take_context(coin, context, event.at)
            case e.LeverageRead(data=data):
                self.take_leverage(data.coin, data.leverage, event.at)
                self.take_mark(data.coin, data.mark_px, event.at)
            case e.BookRead():
                self.take_book(event.coin, event.book)
            case e.MidnightPrice():
                self.fills.take_midnight_price(event.coin, event.day, event.price)
                self._recount()
            case e.Listed():
                self.catalog, self.catalog_dexes, self.is_unsaved = event.catalog, event.dexes, True
                self.stamp(Kind.CATALOG, "", event.at)
            case e.VenueTime():
                self.take_time(event.venue_ms)
            case e.Agents():
                agent = self.settings.terms.agent
                self.unlisted_key = None if agent.lower() in event.addresses else agent
                self.stamp(Kind.AGENTS, "", event.at)
            case e.Balance():
                self.unified_usd = event.unified_usd
                self.stamp(Kind.BALANCE, "", event.at)
            case e.Dated():
                self.stamp(event.kind, event.of, event.at)

    def _recount(self) -> None:
        self.losses.update()
        self.holdings.update(self, self.losses.markets, self.settings.shared_markets)
        self.closings.update(self.settings, self.losses.markets)

    def _take_request(self, client: str, action: Action) -> None:
        allowed = self.settings.limits(client).narrowest["markets"][0]
        opened = {order.asset for order in orders_of(action) if not order.reduce_only}
        for perp in self.perps_of(action):
            if perp.name in self.settings.exit_markets:
                self.used_at[perp.name] = self.clock.elapsed
            if perp.asset in opened and perp.name in allowed:
                self.holdings.allow(self, client, perp.name)

    def _want_leverage(self, coin: str, most: int) -> None:
        earlier, until = self.wanted_leverages.get(coin, (most, 0))
        lowest = min(most, earlier) if self.clock.elapsed < until else most
        self.wanted_leverages[coin] = lowest, self.clock.elapsed + LEVERAGE_WAIT_SECONDS

    def _take_filled(self, event: e.Filled) -> None:
        if event.read_to and event.at is not None:
            self.stamp(event.read_to[0], "", event.at)
        new = self.take_fills(event.fills)
        self.holdings.take_fills(self, new, event.senders)
        self.backstop.take_fills(new)
        for fill in new:
            if (self.orders.client_of(fill.oid) or event.senders.get(fill.oid)) == BACKSTOP:
                self.backstop.take_firing(fill.coin, fill.px, fill.time, self.settings)
        self.losses.look_for_another_count(new)
        self._recount()
        if event.read_to:
            self.fills.finish_read(event.read_to[0], min(event.read_to[1], self.clock.now_ms()))

    def _take_update(self, update: OrderUpdate, senders: Mapping[int, str]) -> CountedOrder:
        order = self.orders.take_update(update, senders.get(update.order.oid))
        if order.client == BACKSTOP and (update.status == "filled" or order.heard):
            at_ms = order.heard_ms or update.status_timestamp
            self.backstop.take_firing(order.coin, order.trade_price, at_ms, self.settings)
        return order

    def _take_look_up(self, event: e.LookedUp) -> None:
        orders, update = self.orders, event.update
        asked = [order for order in orders.counted if event.name == (order.oid or order.cloid)]
        found = update and self._take_update(update, event.senders)
        for order in asked:
            # Only an answer that was asked for after the order could have arrived is conclusive.
            is_overdue = event.asked_ms > (order.expires_ms or order.since_ms) + MAX_LAG_MS
            if update and found is order:
                # A trigger that has fired and is not among the open orders rests no longer.
                was_named = isinstance(event.name, int)
                if update.status == "triggered" and was_named and order in orders.doubted:
                    orders.give_up(order)
                orders.doubted.pop(order, None)
            elif is_overdue and order.ended_ms is None:
                orders.give_up(order)

    def _restore(self, count: Count) -> None:
        self.fills, self.profit, self.orders.filled_usd = (
            count.fills,
            count.profit,
            count.filled_usd,
        )
        self._stop_fills = count.stop_fills
        self._add_stored(count.orders)
        # This comes last, because adding an old order counts it among the newest.
        self.orders.newest_names = count.newest_names
        if not count.fills.counted_from_ms:
            # Today's fills were not counted, so all that was placed today may have filled.
            placed = {client: use.notional_usd for client, use in self.journaled.usage.items()}
            self.orders.filled_usd = {self.clock.now_ms() // DAY_MS: placed}

    def _add_stored(self, orders: Iterable[CountedOrder]) -> None:
        for order in orders:
            self.orders.add(order)
            if order.oid is None and order.ended_ms is None:
                self.orders.doubted[order] = None
