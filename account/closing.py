"""The close-out at the loss limit, and `mandate flatten`: when each begins and ends.

Both go on until the venue shows no position. `plan` gives their steps.
"""

from dataclasses import dataclass
from decimal import Decimal

from account.counted_order import CountedOrder
from account.events import Kind
from account.settings import Settings
from account.state import State
from account.words import position_in_words
from mandate.errors import printable
from mandate.markets import Markets, dex_of
from mandate.senders import BACKSTOP
from mandate.verdict import ACTION_LIFE_MS

MAX_OPEN_ORDERS = 1000  # With this many, the venue rejects even a reduce-only order.
FLATTEN_SECONDS = 30  # After this long `flatten` stops and tells the owner what remains.
# After this long a close-out reports that it is stuck, and keeps trying.
_REPORT_SECONDS = 60


@dataclass(slots=True)
class Closing:
    reason: str
    markets: Markets
    began_at: float
    report_at: float

    def cancels(self, order: CountedOrder) -> bool:
        """Only the owner's own command ends orders that the guardian did not send."""
        return order.coin in self.markets and (self.reason == "flatten" or bool(order.client))

    def held(self, account: State) -> dict[str, Decimal]:
        sizes = {coin: account.likely_size(coin) for coin in account.coins_held(self.markets)}
        return {coin: size for coin, size in sizes.items() if size}

    def is_flat(self, account: State, coin: str) -> bool:
        is_held = account.position(coin) or account.likely_size(coin)
        return not is_held and self.has_positions(account, dex_of(coin))

    def has_positions(self, account: State, dex: str) -> bool:
        """Only a reading dated after the start proves that a position is closed."""
        clock = account.clock
        began_ms = clock.now_ms() + clock.lag_ms() - (clock.elapsed - self.began_at) * 1000
        return account.positions_ms.get(dex, 0) >= began_ms

    def has_orders(self, account: State, dex: str) -> bool:
        return account.age(Kind.ORDERS, dex) <= account.clock.elapsed - self.began_at


class Closings:
    def __init__(self, account: State) -> None:
        self._account = account
        self.close_out: Closing | None = None
        self.flattening: Closing | None = None
        self.left_by_flatten: list[str] = []
        self.errors: dict[str, str] = {}  # Why the venue refused the last close, by market.
        self.in_the_way: list[CountedOrder] = []
        self._crowded: dict[str, int] = {}  # By market: how many closes in a row found no room.

    @property
    def under_way(self) -> list[Closing]:
        return [closing for closing in (self.flattening, self.close_out) if closing]

    @property
    def is_crowded(self) -> bool:
        """Whether a close waits for room among the open orders."""
        return bool(self._crowded)

    def flatten(self, markets: Markets) -> None:
        self._account.note("flatten-began", f"the owner asked to close everything in {markets}")
        now = self._account.clock.elapsed
        markets |= self.flattening.markets if self.flattening else markets
        self.flattening = Closing("flatten", markets, now, now + FLATTEN_SECONDS)

    def take_answer(self, coin: str, error: str | None, reach: Markets) -> None:
        """If the venue refused a close because too many orders are open, some must make room."""
        live, tries = self._account.orders.live.values(), self._crowded.pop(coin, 0)
        self.errors.pop(coin, None)
        if not error:
            return
        self.errors[coin] = printable(error, 200)
        if len(live) >= MAX_OPEN_ORDERS or all(s in error.lower() for s in ("too many", "orders")):
            # Openings go first, stop-losses last, and each try that is not enough cancels more.
            closed = [closing.markets for closing in self.under_way]
            in_turn = sorted(
                (order for order in live if order.coin in reach and order.client != BACKSTOP),
                key=lambda o: (
                    *(o.tpsl == "sl", o.reduce_only, not o.client),
                    not any(o.coin in markets for markets in closed),
                ),
            )
            self.in_the_way = in_turn[: max(len(live) - MAX_OPEN_ORDERS, 0) + 4 ** min(tries, 5)]
            self._crowded[coin] = tries + 1

    def update(self, settings: Settings, counted: Markets) -> None:
        self._update_close_out(settings, counted)
        account, closing = self._account, self.flattening
        if not self.under_way:
            self.errors, self.in_the_way, self._crowded = {}, [], {}
        if closing is None:
            return
        remains = self._remains(closing, settings)
        if not remains or account.clock.elapsed > closing.report_at:
            self.flattening, self.left_by_flatten = None, remains
            shown = "; ".join(remains) or f"the venue shows {closing.markets} flat"
            account.note("flatten-stuck" if remains else "flatten-done", shown)

    def _update_close_out(self, settings: Settings, counted: Markets) -> None:
        """It closes out once when the loss limit is reached. A restart goes on where it stopped."""
        account, profit, now = self._account, self._account.profit, self._account.clock.elapsed
        limit = settings.limits().close_out_usd
        has_fired = settings.terms.nonce <= profit.fired_ms
        is_reached = limit is not None and (has_fired or profit.worst_loss_usd >= limit)
        is_raised = limit is None or (limit > profit.closed_at_usd and not has_fired)
        is_over = is_raised or (profit.close_out == "done" and not is_reached)
        if is_over and not settings.problem:  # An unreadable policy may hold a lower limit.
            profit.close_out = None  # It may happen again.
        if self.close_out and not profit.close_out:
            self.close_out = None
            account.note("close-out-stopped", "the owner has raised the limit, or begun afresh")
        if not profit.close_out and is_reached:
            profit.close_out = "under-way"
            profit.closed_at_usd = max(profit.worst_loss_usd, limit or profit.worst_loss_usd)
            loss = f"the loss has reached {profit.worst_loss_usd:.2f} USD"
            loss = "a backstop has fired" if has_fired else loss
            account.note("close-out-began", f"{loss}; closing the positions in {counted}")
        if profit.close_out != "under-way":
            return
        closing = self.close_out or Closing("close-out", counted, now, now + _REPORT_SECONDS)
        self.close_out = closing
        if not (remains := self._remains(closing, settings)):
            profit.close_out, self.close_out = "done", None
            account.note("close-out-done", f"the venue shows no position in {closing.markets}")
        elif now > closing.report_at:
            closing.report_at += 60 * _REPORT_SECONDS
            account.note("close-out-stuck", "still trying: " + "; ".join(remains))

    def _remains(self, closing: Closing, settings: Settings) -> list[str]:
        account, markets, found = self._account, closing.markets, []
        shown = {
            c: p.szi for dex in account.positions.values() for c, p in dex.items() if c in markets
        }
        for coin, size in (shown | closing.held(account)).items():
            why = f" ({self.errors[coin]})" if coin in self.errors else ""
            found.append(f"{position_in_words(coin, size)}{why}")
        # The freeze that comes with a `flatten` ends our openings in every market.
        frozen = settings.exit_markets if closing is self.flattening else Markets()
        orders = [
            order
            for order in account.orders.counted
            if closing.cancels(order)
            or (order.client and not order.reduce_only and order.coin in frozen)
        ]
        # A backstop that has just been sent has no oid yet, and will rest.
        since_ms = account.clock.now_ms() - ACTION_LIFE_MS
        new = (
            o for o in orders if o.client == BACKSTOP and o.oid is None and o.since_ms > since_ms
        )
        coming = sum(order.ended_ms is None for order in new)
        if resting := coming + sum(order.oid in account.orders.live for order in orders):
            found.append(f"{resting} open orders")
        if any(order.is_unshown and order.oid not in account.orders.live for order in orders):
            found.append("an opening whose outcome the venue has not shown yet")
        is_read = account.catalog and all(
            closing.has_positions(account, dex) and closing.has_orders(account, dex)
            for dex in account.listed(markets.dexes())
        )
        return found if is_read else [*found, "no fresh reading of the account"]
