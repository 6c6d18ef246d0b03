"""Closes the positions in some markets, until the venue shows none.

The close-out at the loss limit and `mandate flatten` both use this. Every step is an exit that
goes through the signing pipeline, so it is judged and journaled.
"""

import asyncio
import logging
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from account.counted_order import CountedOrder
from account.profit import Profit
from account.shapes import is_error, itemise
from account.state import Kind
from agentkey.clients import GUARDIAN
from guardian.allowance import MAX_OPEN_ORDERS
from guardian.request import Submit, act
from guardian.retries import Retries
from guardian.signing.situation import SituationBuilder
from journal.writer import Ledger
from mandate.actions import MAX_BATCH, ByOid, Cancel, Limit, Order, OrderType, Place
from mandate.errors import printable
from mandate.markets import Markets, dex_of
from mandate.terms import plain

log = logging.getLogger(__name__)
FLATTEN_SECONDS = 30  # After this long `flatten` stops and tells the owner what remains.
# After this long a close-out reports that it is stuck, and keeps trying.
_CLOSE_OUT_REPORT_SECONDS = 60
# How much worse than the mark to price an order, in turn, while no round brings a fill.
# Wide prices fill in a fall, but the venue refuses those that are too far from its oracle.
_THROUGH_PERCENT = (5, 10, 5, 10, 2, 1)
_WATCH_SECONDS = 0.5
_FLATTENING = "flattening/1"  # The fact that names the markets of an unfinished `flatten`.


class Closing:
    def __init__(self, submit: Submit, situations: SituationBuilder, ledger: Ledger) -> None:
        self._submit, self._ledger, self._sync = submit, ledger, situations.sync
        self._settings, self._account = situations.settings, situations.account
        self._losses, self._clock = situations.losses, situations.account.clock
        self._retries = Retries(self._clock.elapsed)
        self._last_error: dict[str, str] = {}  # The venue's reason, by market.

    async def watch(self) -> None:
        """Closes out once when the loss limit is reached. A restart goes on where it stopped."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._losses.needs_update():
                self._losses.update()
            markets, profit = self._losses.markets, self._account.profit
            if profit.close_out and self._is_raised(profit.closed_at_usd):
                profit.close_out = None  # It may happen again, at the higher limit.
            limit = self._settings.limits(GUARDIAN).close_out_usd
            if not profit.close_out and limit is not None and profit.worst_loss_usd >= limit:
                profit.close_out, profit.closed_at_usd = "under-way", profit.worst_loss_usd
                loss = f"the loss has reached {profit.worst_loss_usd:.2f} USD"
                self._note("close-out-began", f"{loss}; closing the positions in {markets}")
            if profit.close_out == "under-way":
                await self._close_out(profit, markets)

    async def resume_flatten(self) -> None:
        """Finishes a `flatten` that a stop cut short, unless the owner has unfrozen since."""
        if items := self._ledger.fact(_FLATTENING):
            if self._settings.frozen:
                await self.flatten(Markets.of(items.split(", ")))
            self._ledger.set_fact(_FLATTENING, None)

    async def flatten(self, markets: Markets) -> list[str]:
        """Ends every order and position in these markets, whoever made it. Returns what remains."""
        self._ledger.set_fact(_FLATTENING, str(markets))
        self._note("flatten-began", f"the owner asked to close everything in {markets}")
        deadline = self._clock.elapsed() + FLATTEN_SECONDS

        def may_cancel(order: CountedOrder) -> bool:
            is_our_opening = bool(order.client) and not order.reduce_only  # The freeze ends all.
            return order.coin in (self._settings.exit_markets if is_our_opening else markets)

        remains = await self._close(
            markets, "flatten", may_cancel, lambda _: self._clock.elapsed() > deadline
        )
        self._ledger.set_fact(_FLATTENING, None)
        self._note(
            "flatten-stuck" if remains else "flatten-done",
            "; ".join(remains) or f"the venue shows {markets} flat",
        )
        return remains

    def _is_raised(self, closed_at_usd: Decimal) -> bool:
        """Whether the limit is now above the loss at which the last close-out began."""
        limit = self._settings.limits(GUARDIAN).close_out_usd
        is_higher = limit is None or limit > closed_at_usd
        return is_higher and not self._settings.problem()  # An unreadable policy may be lower.

    async def _close_out(self, profit: Profit, markets: Markets) -> None:
        report_at = self._clock.elapsed() + _CLOSE_OUT_REPORT_SECONDS

        def is_called_off(remains: list[str]) -> bool:
            nonlocal report_at
            if self._clock.elapsed() > report_at:
                report_at += 60 * _CLOSE_OUT_REPORT_SECONDS
                self._note("close-out-stuck", "still trying: " + "; ".join(remains))
            return self._is_raised(profit.closed_at_usd) or profit is not self._account.profit

        if await self._close(
            markets,
            "close-out",
            lambda order: bool(order.client) and order.coin in markets,
            is_called_off,
        ):
            profit.close_out = None
            self._note("close-out-stopped", "the owner has raised the limit, or begun afresh")
        else:
            profit.close_out = "done"
            self._note("close-out-done", f"the venue shows no position in {markets}")

    async def _close(
        self,
        markets: Markets,
        reason: str,
        may_cancel: Callable[[CountedOrder], bool],
        should_stop: Callable[[list[str]], bool],
    ) -> list[str]:
        """Repeats until nothing remains or `should_stop`. Returns what remains."""
        account, began_at, idle_rounds = self._account, self._clock.elapsed(), 0
        crowded_rounds = 0
        while True:
            orders = [o for o in account.orders.live.values() if may_cancel(o)]
            held = self._held(markets)
            # A stop protects its position until the venue shows that it is closed.
            due = [o for o in orders if not o.reduce_only or self._is_flat(o.coin, began_at)]
            if room := self._in_the_way(markets, held, crowded_rounds):
                await self._cancel(list(dict.fromkeys(due + room)), reason)
                due, crowded_rounds = [], crowded_rounds + 1
            through = _THROUGH_PERCENT[idle_rounds % len(_THROUGH_PERCENT)]
            closes = (self._send_close(coin, size, through, reason) for coin, size in held.items())
            _, *filled = await asyncio.gather(self._cancel(due, reason), *closes)
            idle_rounds = 0 if any(filled) else idle_rounds + 1
            await self._read(markets, began_at)
            remains = self._remains(markets, may_cancel, began_at)
            if not remains or should_stop(remains):
                return remains
            await asyncio.sleep(_pause_seconds(idle_rounds))
            if should_stop(remains):  # A higher limit may have let a bot open again meanwhile.
                return remains

    def _in_the_way(
        self, markets: Markets, held: dict[str, Decimal], tries: int
    ) -> list[CountedOrder]:
        """What to cancel if the venue refuses a close because too many orders are open.

        Openings go first, stop-losses last, and each try that is not enough cancels more.
        """
        live, allowed = self._account.orders.live.values(), self._settings.exit_markets
        errors = [self._last_error[coin].lower() for coin in held if coin in self._last_error]
        is_full = len(live) >= MAX_OPEN_ORDERS
        if not any(is_full or ("too many" in error and "orders" in error) for error in errors):
            return []
        in_turn = sorted(
            (order for order in live if order.coin in allowed),
            key=lambda o: (o.tpsl == "sl", o.reduce_only, not o.client, o.coin not in markets),
        )
        return in_turn[: max(len(live) - MAX_OPEN_ORDERS, 0) + 4 ** min(tries, 5)]

    def _held(self, markets: Markets) -> dict[str, Decimal]:
        sizes = {
            coin: self._account.likely_size(coin) for coin in self._account.coins_held(markets)
        }
        return {coin: size for coin, size in sizes.items() if size}

    def _dexes(self, markets: Markets) -> list[str]:
        catalog = self._account.catalog
        return sorted(markets.dexes().intersection(catalog.dexes) if catalog else markets.dexes())

    async def _read(self, markets: Markets, began_at: float) -> None:
        account, dexes = self._account, self._dexes(markets)
        wanted = [(Kind.POSITIONS, dex) for dex in dexes]
        waited = self._clock.elapsed() - began_at
        wanted += [(Kind.ORDERS, dex) for dex in dexes if account.age(Kind.ORDERS, dex) > waited]
        wanted += [(Kind.MARK, dex_of(c)) for c in self._held(markets) if not account.last_mark(c)]
        await self._sync.fetch(wanted)
        if unshown := {
            o.coin for o in account.orders.counted if o.coin in markets and o.is_unshown
        }:
            await self._sync.refresh_missing(sorted(unshown))

    def _remains(
        self, markets: Markets, may_cancel: Callable[[CountedOrder], bool], began_at: float
    ) -> list[str]:
        account, waited, found = self._account, self._clock.elapsed() - began_at, []
        shown = {
            c: p.szi for dex in account.positions.values() for c, p in dex.items() if c in markets
        }
        for coin, size in (shown | self._held(markets)).items():
            why = f" ({self._last_error[coin]})" if coin in self._last_error else ""
            found.append(f"a {'long' if size > 0 else 'short'} of {plain(abs(size))} {coin}{why}")
        orders = [o for o in account.orders.counted if may_cancel(o)]
        if resting := sum(order.oid in account.orders.live for order in orders):
            found.append(f"{resting} open orders")
        if any(order.is_unshown and order.oid not in account.orders.live for order in orders):
            found.append("an opening whose outcome the venue has not shown yet")
        is_read = account.catalog and all(
            self._has_positions(dex, began_at) and account.age(Kind.ORDERS, dex) <= waited
            for dex in self._dexes(markets)
        )
        return found if is_read else [*found, "no fresh reading of the account"]

    def _is_flat(self, coin: str, began_at: float) -> bool:
        is_held = self._account.position(coin) or self._account.likely_size(coin)
        return not is_held and self._has_positions(dex_of(coin), began_at)

    def _has_positions(self, dex: str, began_at: float) -> bool:
        """Only a reading dated after the start proves that a position is closed."""
        clock = self._clock
        began_ms = clock.now_ms() + clock.lag_ms() - (clock.elapsed() - began_at) * 1000
        return self._account.positions_ms.get(dex, 0) >= began_ms

    async def _cancel(self, orders: list[CountedOrder], reason: str) -> None:
        perps = self._account.catalog.by_name if self._account.catalog else {}
        due = self._retries.due(order for order in orders if order.coin in perps)
        cancels = tuple(ByOid(perps[o.coin].asset, o.oid) for o in due if o.oid)
        for start in range(0, len(cancels), MAX_BATCH):
            batch = Cancel(cancels[start : start + MAX_BATCH])
            await act(self._submit, self._settings.mandate.terms, batch, reason)

    async def _send_close(self, coin: str, size: Decimal, percent: int, reason: str) -> bool:
        """Whether any of it filled. Each market has its own request, so none holds up another."""
        account, catalog = self._account, self._account.catalog
        mark = account.stand_in_mark(coin) or account.exit_mark(coin) or account.last_mark(coin)
        if not (catalog and mark and (perp := catalog.by_name.get(coin))):
            return False
        price = perp.through(mark, Decimal(percent), size < 0) or perp.on_tick(mark, False)
        order = Order(
            perp.asset, size < 0, plain(price), plain(abs(size)), True, OrderType(Limit("Ioc"))
        )
        answer = await act(
            self._submit, self._settings.mandate.terms, Place((order,), "na"), reason
        )
        status: Any = itemise(answer, 1)[0]
        self._last_error.pop(coin, None)
        if is_error(status):
            self._last_error[coin] = printable(str(status["error"]), 200)
        return not is_error(status)

    def _note(self, event: str, detail: str) -> None:
        log.warning("%s: %s", event, printable(detail, 2000))
        self._ledger.append_event(self._clock.now_ms(), event, detail)
        self._losses.save()


def _pause_seconds(idle_rounds: int) -> float:
    """Each try uses one of the account's actions, so a market that stays halted is tried seldom."""
    return 60 if idle_rounds > 40 else min(0.25 + 0.25 * 1.5**idle_rounds, 10)
