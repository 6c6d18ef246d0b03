"""Waits for the keeper to finish what the owner asked for, and says what stays open."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from account import events
from account.account import Account
from account.words import counted_order_in_words, position_in_words
from guardian.keeper import Keeper
from guardian.live import LiveAccount
from guardian.settings import OwnerSettings
from journal.writer import Ledger
from mandate.errors import printable
from mandate.markets import Markets
from mandate.senders import BACKSTOP, FORGOTTEN
from mandate.terms import plain

log = logging.getLogger(__name__)
STOP_SECONDS = 6  # An opening that left just before the stop has its answer within 5 s.
_LOOK_SECONDS = 0.05
_FLATTENING = "flattening/1"  # The fact that names the markets of an unfinished `flatten`.


class Stopping:
    def __init__(
        self, live: LiveAccount, settings: OwnerSettings, keeper: Keeper, ledger: Ledger
    ) -> None:
        self._live, self._settings, self._keeper, self._ledger = live, settings, keeper, ledger

    async def flatten(self, markets: Markets) -> list[str]:
        """Ends every order and position in these markets, whoever made it. Returns what remains."""
        self._ledger.set_fact(_FLATTENING, str(markets))
        self._live.apply(events.Flatten(markets))
        self._keeper.hurry()
        await self._until(lambda account: account.closings.flattening is None, None)
        self._ledger.set_fact(_FLATTENING, None)
        return self._live.account.closings.left_by_flatten

    async def resume_flatten(self) -> None:
        """Finishes a `flatten` that a stop cut short, unless the owner has unfrozen since."""
        if items := self._ledger.fact(_FLATTENING):
            if self._settings.value.frozen:
                await self.flatten(Markets.of(items.split(", ")))
            self._ledger.set_fact(_FLATTENING, None)

    async def openings_left(self, client: str) -> dict[str, int]:
        """Waits a little for a frozen client's openings to end, and counts those that have not."""

        def count(account: Account, sender: str) -> int:
            return sum(order.client == sender for order in account.permission.openings())

        await self._until(lambda account: not count(account, client), STOP_SECONDS)
        account = self._live.account
        return {"resting": count(account, client), "unattributed": count(account, FORGOTTEN)}

    async def wind_down(self) -> list[str]:
        """Refuses openings from now on and cancels ours. Returns a line for all that stays open."""

        def is_done(account: Account) -> bool:
            self._keeper.start_due()
            # After a lost ledger, only the venue's list shows which openings are ours.
            is_known = _is_read(account) or not account.losses.is_lost()
            review = account.backstop.review
            has_stops = not (review.spare or review.stops or account.backstop.is_moving)
            return is_known and has_stops and not account.permission.openings()

        self._settings.stop()
        self._keeper.hurry()
        if not await self._until(is_done, STOP_SECONDS):
            log.warning("the venue has not shown every opening ended")
        return [printable(line, 200) for line in _still_open(self._live.account)]

    async def _until(self, holds: Callable[[Account], bool], seconds: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds(self._live.account):
                    await asyncio.sleep(_LOOK_SECONDS)
                return True
        return False


def _is_read(account: Account) -> bool:
    return account.is_read(account.settings.markets.dexes())


def _still_open(account: Account) -> list[str]:
    markets, openings = account.losses.markets, account.permission.openings()
    stops, closes_out = account.backstop.prices(), bool(account.settings.limits().close_out_usd)
    lines = [
        f"an opening that was NOT cancelled, and can fill: {counted_order_in_words(order)}"
        for order in openings
    ]
    for coin in account.coins_held(markets):
        if size := account.likely_size(coin):
            stop = stops.get((coin, size > 0))
            protection = (
                f"its stop at the venue fires at {plain(stop)}" if stop else "it has NO stop"
            )
            lines.append(position_in_words(coin, size) + f"; {protection}" * closes_out)
    for order in account.orders.unended():
        if order.coin in markets and order not in openings and order.client != BACKSTOP:
            kind = "an exit" if order.reduce_only else "an opening that was not sent from here"
            lines.append(f"{kind}: {counted_order_in_words(order)}")
    if not _is_read(account):
        lines.append("perhaps more, since there is no fresh reading of the account")
    return lines
