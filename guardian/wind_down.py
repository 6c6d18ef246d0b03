"""Cancels the guardian's resting openings once they are no longer allowed, and at a clean stop."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import TypeVar

from account.counted_order import ZERO, CountedOrder
from account.state import Account, Kind
from agentkey.clients import GUARDIAN
from guardian.request import Submit, act
from guardian.retries import Retries
from guardian.signing.situation import SituationBuilder
from mandate.actions import MAX_BATCH, Action, ByCloid, ByOid, Cancel, CancelByCloid
from mandate.errors import printable
from mandate.permission import Holdings, Opening, Standing, to_cancel
from mandate.situation import order_value
from mandate.terms import DAY_MS, MINUTE_MS, plain
from mandate.verification import term_warning

T = TypeVar("T")
log = logging.getLogger(__name__)
TICK_SECONDS = 0.5
STOP_SECONDS = 6  # An opening that left just before the stop has its answer within 5 s.
_READ_BACK_TICKS = 24
_READING_SECONDS = 15  # After a narrowing, how long old readings get the benefit of the doubt.


async def openings_left(account: Account, client: str) -> dict[str, int]:
    """Waits a little for a frozen client's openings to end, and counts those that have not."""
    for _ in range(_READ_BACK_TICKS):
        openings = [order for order in account.orders.unended() if not order.reduce_only]
        if not (left := sum(order.client == client for order in openings)):
            break
        await asyncio.sleep(TICK_SECONDS / 2)
    # After a lost ledger, nobody knows whose these are.
    return {"resting": left, "unattributed": sum(order.client == GUARDIAN for order in openings)}


class WindDown:
    def __init__(self, submit: Submit, situations: SituationBuilder) -> None:
        self._submit, self._losses = submit, situations.losses
        self._settings, self._account = situations.settings, situations.account
        self._warned: tuple[int, int, bool] | None = None
        self._retries = Retries(self._account.clock.elapsed)
        self._trusted_at = self._account.clock.elapsed()

    async def run(self) -> None:
        """Each order is cancelled again and again, until the venue shows that it has ended."""
        while True:
            self._settings.refresh()
            self._warn_daily()
            await self._cancel(self._choose())
            await asyncio.sleep(TICK_SECONDS)

    async def stop(self) -> list[str]:
        """Refuses openings from now on and cancels ours. Returns a line for all that stays open."""
        self._settings.is_stopping = True
        self._retries = Retries(self._account.clock.elapsed)
        try:
            async with asyncio.timeout(STOP_SECONDS):
                while True:
                    await self._cancel(dict.fromkeys(self._openings(), "guardian-stopping"))
                    # After a lost ledger, only the venue's list shows which openings are ours.
                    if not self._openings() and (self._is_read() or not self._losses.is_lost()):
                        break
                    await asyncio.sleep(TICK_SECONDS / 10)
        except TimeoutError:
            log.warning("the venue has not shown every opening ended")
        return self._still_open()

    def _warn_daily(self) -> None:
        terms, now_ms = self._settings.mandate.terms, self._account.clock.now_ms()
        ended = now_ms >= terms.expires_ms
        if self._warned != (today := (now_ms // DAY_MS, terms.nonce, ended)):
            self._warned = today
            if warning := term_warning(terms, now_ms):
                log.warning("%s; run `mandate rotate`%s", warning, " or `mandate revoke`" * ended)

    def _openings(self) -> list[CountedOrder]:
        """Ours, resting or in flight, oldest first."""
        unended, reach = self._account.orders.unended(), self._settings.exit_markets
        ours = (o for o in unended if o.client and not o.reduce_only and o.coin in reach)
        return sorted(ours, key=lambda order: (order.since_ms, order.place or (0, 0)))

    def _choose(self) -> dict[CountedOrder, str]:
        narrowed, is_read = self._settings.narrowed(), self._is_read()
        if is_read or not narrowed:
            self._trusted_at = self._account.clock.elapsed()
        stops = self._attached_stops()
        orders = {self._as_value(order, stops): order for order in self._openings()}
        standings = {client: self._standing(client) for client in {o.client for o in orders}}
        going = to_cancel(list(orders), standings, narrowed, self._holdings())
        if narrowed and not going and (is_read or not (orders or self._losses.is_lost())):
            self._settings.settle_narrowing()
        return {orders[opening]: reason for opening, reason in going.items()}

    def _is_read(self) -> bool:
        account, dexes = self._account, self._settings.mandate.terms.limits.markets.dexes()
        listed = dexes.intersection(account.catalog.dexes) if account.catalog else dexes
        return all(account.is_fresh(k, d) for d in listed for k in (Kind.POSITIONS, Kind.ORDERS))

    def _standing(self, client: str) -> Standing:
        settings, clock, losses = self._settings, self._account.clock, self._losses.to_act()
        last_ms = settings.mandate.terms.expires_ms - MINUTE_MS
        is_timed = clock.reported_ms is not None  # The local clock alone may be wrong.
        return Standing(
            limits=settings.limits(client),
            is_removed=settings.is_removed(client),
            is_frozen=settings.frozen or client in settings.frozen_clients,
            term_has_ended=is_timed and clock.now_ms() >= last_ms,
            loss_usd=losses.term_usd,
            daily_loss_usd=losses.today_usd if is_timed else None,
            count_is_lost=self._losses.is_lost(),
        )

    def _holdings(self) -> Holdings:
        account, markets = self._account, self._settings.mandate.terms.limits.markets
        held = {coin for positions in account.positions.values() for coin in positions}
        coins = (c for c in held | {o.coin for o in account.orders.counted} if c in markets)
        usd = {coin: account.likely_size(coin) * (account.last_mark(coin) or 0) for coin in coins}
        is_trusted = account.clock.elapsed() - self._trusted_at < _READING_SECONDS
        return Holdings(
            positions_usd=usd if is_trusted else None,
            filled_usd=account.orders.filled_usd.get(account.clock.now_ms() // DAY_MS, {}),
        )

    def _attached_stops(self) -> dict[tuple[int, int] | None, list[Decimal]]:
        """The triggers of the stop-losses, by the place of the opening that they wait for."""
        stops: dict[tuple[int, int] | None, list[Decimal]] = {}
        for order in self._account.orders.unended():
            if order.is_attached and order.place and order.tpsl == "sl" and order.trigger_price:
                stops.setdefault((order.place[0], 0), []).append(order.trigger_price)
        return stops

    def _as_value(
        self, order: CountedOrder, stops: Mapping[tuple[int, int] | None, list[Decimal]]
    ) -> Opening:
        mark = self._account.last_mark(order.coin) or order.price
        leverage = self._account.leverages.get(order.coin)
        away = partial(_percent_worse, order.trigger_price or order.price)
        to_stops = (away(trigger, not order.is_buy) for trigger in stops.get(order.place, ()))
        return Opening(
            client=order.client or GUARDIAN,
            market=order.coin,
            is_buy=order.is_buy,
            left_usd=order_value(order.is_buy, order.price, order.left, order.trigger_price, mark),
            leverage=leverage.value if leverage else None,
            through_percent=away(order.price, order.is_buy),
            stop_percent=min(to_stops, default=None),
        )

    async def _cancel(self, reasons: Mapping[CountedOrder, str]) -> None:
        """An order in flight first waits for its oid, as a cloid may name another order too."""
        catalog, now_ms = self._account.catalog, self._account.clock.now_ms()
        perps = catalog.by_name if catalog else {}
        by_oid: dict[str, list[ByOid]] = {}
        by_cloid: dict[str, list[ByCloid]] = {}
        ready = (o for o in reasons if o.oid is not None or now_ms > (o.expires_ms or now_ms))
        for order in self._retries.due(order for order in ready if order.coin in perps):
            asset, reason = perps[order.coin].asset, reasons[order]
            if order.oid is not None:
                by_oid.setdefault(reason, []).append(ByOid(asset, order.oid))
            elif order.cloid:
                by_cloid.setdefault(reason, []).append(ByCloid(asset, order.cloid))
        for reason, oids in by_oid.items():
            await self._send(Cancel, oids, reason)
        for reason, cloids in by_cloid.items():
            await self._send(CancelByCloid, cloids, reason)

    async def _send(
        self, kind: Callable[[tuple[T, ...]], Action], items: list[T], why: str
    ) -> None:
        log.info("cancelling %d resting openings: %s", len(items), why)
        for start in range(0, len(items), MAX_BATCH):
            batch = kind(tuple(items[start : start + MAX_BATCH]))
            await act(self._submit, self._settings.mandate.terms, batch, why)

    def _still_open(self) -> list[str]:
        account, markets, openings = self._account, self._losses.markets, self._openings()
        lines = [f"an opening that was NOT cancelled, and can fill: {_show(o)}" for o in openings]
        for coin in account.coins_held(markets):
            if size := account.likely_size(coin):
                lines.append(f"a {'long' if size > 0 else 'short'} of {plain(abs(size))} {coin}")
        for order in account.orders.unended():
            if order.coin in markets and order not in openings:
                kind = "an exit" if order.reduce_only else "an opening that was not sent from here"
                lines.append(f"{kind}: {_show(order)}")
        if not self._is_read():
            lines.append("perhaps more, since there is no fresh reading of the account")
        return [printable(line, 200) for line in lines]


def _percent_worse(reference: Decimal, price: Decimal, is_buy: bool) -> Decimal:
    return (price / reference - 1) * (100 if is_buy else -100) if reference else ZERO


def _show(order: CountedOrder) -> str:
    size = plain(order.left) if order.size else "the position in"
    what = f"{'buy' if order.is_buy else 'sell'} {size} {order.coin}"
    if order.trigger_price is None:
        return f"{what} at {plain(order.price)}"
    return f"{what} if the mark reaches {plain(order.trigger_price)}"
