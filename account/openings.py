"""Which of the guardian's resting openings are no longer allowed."""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial

from account.counted_order import ZERO, CountedOrder
from account.losses import LossCount
from account.settings import STOPPING, Settings
from account.state import State
from mandate.permission import (
    Bounds,
    Holdings,
    Leave,
    Opening,
    narrowed_since,
    to_cancel,
    widest_of,
)
from mandate.senders import FORGOTTEN
from mandate.situation import order_value
from mandate.terms import DAY_MS, MINUTE_MS

_READING_SECONDS = 15  # After a narrowing, how long old readings get the benefit of the doubt.
_Stops = Mapping[tuple[int, int] | None, list[Decimal]]


class Permission:
    def __init__(self, account: State, widest: Bounds, settings: Settings) -> None:
        self._account = account
        self.widest = widest  # The widest limits under which an opening may still rest.
        self._trusted_at = account.clock.elapsed
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        self._settings = settings
        self._keep(widest_of(self.widest, settings.bounds))

    def update(self, losses: LossCount) -> None:
        """Forgets the wider limits once every resting opening is known to fit those in force."""
        is_read = self._account.is_read(self._settings.markets.dexes())
        if is_read or not self._narrowed:
            self._trusted_at = self._account.clock.elapsed
        is_known = is_read or not (self.openings() or losses.is_lost())
        if self._narrowed and is_known and not self.forbidden(losses):
            self._keep(self._settings.bounds)

    def openings(self) -> list[CountedOrder]:
        """Ours, resting or in flight, oldest first."""
        unended, reach = self._account.orders.unended(), self._settings.exit_markets
        ours = (o for o in unended if o.client and not o.reduce_only and o.coin in reach)
        return sorted(ours, key=lambda order: (order.since_ms, order.place or (0, 0)))

    def forbidden(self, losses: LossCount) -> dict[CountedOrder, str]:
        """Each opening that must go, with the code of its reason."""
        if not (openings := self.openings()) or self._settings.problem == STOPPING:
            return dict.fromkeys(openings, "guardian-stopping")
        stops = self._attached_stops()
        orders = {self._as_value(order, stops): order for order in openings}
        leaves = {client: self._leave(client, losses) for client in {o.client for o in orders}}
        going = to_cancel(list(orders), leaves, self._narrowed, self._holdings())
        return {orders[opening]: reason for opening, reason in going.items()}

    def _keep(self, widest: Bounds) -> None:
        self._account.is_unsaved |= widest != self.widest
        self.widest, self._narrowed = widest, narrowed_since(widest, self._settings.bounds)

    def _leave(self, client: str, count: LossCount) -> Leave:
        settings, clock, losses = self._settings, self._account.clock, count.to_act()
        is_timed = clock.reported_ms is not None  # The local clock alone may be wrong.
        return Leave(
            limits=settings.limits(client),
            is_removed=settings.is_removed(client),
            is_frozen=settings.frozen or client in settings.frozen_clients,
            term_has_ended=is_timed and clock.now_ms() >= settings.terms.expires_ms - MINUTE_MS,
            loss_usd=losses.term_usd,
            daily_loss_usd=losses.today_usd if is_timed else None,
            count_is_lost=count.is_lost() or count.is_stopped_out(),
        )

    def _holdings(self) -> Holdings:
        account = self._account
        coins = account.coins_held(self._settings.markets)
        usd = {coin: account.likely_size(coin) * (account.last_mark(coin) or 0) for coin in coins}
        is_trusted = account.clock.elapsed - self._trusted_at < _READING_SECONDS
        return Holdings(
            positions_usd=usd if is_trusted else None,
            filled_usd=account.orders.filled_usd.get(account.clock.now_ms() // DAY_MS, {}),
        )

    def _attached_stops(self) -> _Stops:
        """The triggers of the stop-losses, by the place of the opening that they wait for."""
        stops: dict[tuple[int, int] | None, list[Decimal]] = {}
        for order in self._account.orders.unended():
            if order.is_attached and order.place and order.tpsl == "sl" and order.trigger_price:
                stops.setdefault((order.place[0], 0), []).append(order.trigger_price)
        return stops

    def _as_value(self, order: CountedOrder, stops: _Stops) -> Opening:
        mark = self._account.last_mark(order.coin) or order.price
        leverage = self._account.leverages.get(order.coin)
        away = partial(_percent_worse, order.trade_price)
        to_stops = (away(trigger, not order.is_buy) for trigger in stops.get(order.place, ()))
        return Opening(
            client=order.client or FORGOTTEN,
            market=order.coin,
            is_buy=order.is_buy,
            left_usd=order_value(order.is_buy, order.price, order.left, order.trigger_price, mark),
            leverage=leverage.value if leverage else None,
            through_percent=away(order.price, order.is_buy),
            stop_percent=min(to_stops, default=None),
        )


def _percent_worse(reference: Decimal, price: Decimal, is_buy: bool) -> Decimal:
    return (price / reference - 1) * (100 if is_buy else -100) if reference else ZERO
