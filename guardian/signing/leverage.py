"""Lowers a market's leverage for an opening that needs it. The venue's default is up to 20x."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from account.clock import NEVER
from account.shapes import Answer
from account.state import Account
from guardian.supervisor import Supervisor
from mandate.actions import Action, UpdateLeverage, orders_of
from mandate.errors import printable
from mandate.situation import Leverage, MarketReading, Situation

log = logging.getLogger(__name__)
WAIT_SECONDS = 3  # The longest that an opening waits for a lower leverage.
RETRY_SECONDS = 5
_TURN_SECONDS = 1  # A repeat of the present leverage is an exit, so it cannot wait for long.
Cuts = dict[UpdateLeverage, MarketReading]  # Each with its market, as read before the cut.


def cuts_for(action: Action, situation: Situation, limit: int) -> Cuts:
    """What must change at the venue before the action's openings are within `limit`."""
    opened = (order.asset for order in orders_of(action) if not order.reduce_only)
    return {
        UpdateLeverage(asset, market.leverage.is_cross, limit): market
        for asset in opened
        if (market := situation.markets.get(asset))
        and market.leverage
        and market.leverage.value > limit
    }


def after_cuts(situation: Situation, cuts: Cuts) -> Situation:
    lowered: Mapping[int, MarketReading | None] = {
        cut.asset: replace(market, leverage=Leverage(cut.leverage, cut.is_cross))
        for cut, market in cuts.items()
    }
    return replace(situation, markets={**situation.markets, **lowered})


class LeverageCuts:
    """Openings that need the same cut share one request, and a cut that failed rests a while."""

    def __init__(
        self,
        send: Callable[[Action], Awaitable[Answer]],
        supervisor: Supervisor,
        account: Account,
    ) -> None:
        self._send, self._supervisor, self._account = send, supervisor, account
        self._elapsed = account.clock.elapsed
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)  # By asset.
        self._running: dict[UpdateLeverage, asyncio.Task[None]] = {}
        self._confirmed_at: dict[UpdateLeverage, float] = {}
        self._retry_at: dict[UpdateLeverage, float] = {}

    async def make(self, cuts: Cuts) -> set[UpdateLeverage]:
        """Returns those that the venue has just confirmed, which a lagging reading may deny."""
        began = self._elapsed()
        for cut, market in cuts.items():
            if cut not in self._running and self._retry_at.get(cut, 0) <= self._elapsed():
                work = partial(self._make, cut, market.name)
                self._running[cut] = self._supervisor.start("lowering leverage", work, once=True)
        if running := [self._running[cut] for cut in cuts if cut in self._running]:
            await asyncio.wait(running, timeout=WAIT_SECONDS)
        return {cut for cut in cuts if self._confirmed_at.get(cut, NEVER) >= began}

    @asynccontextmanager
    async def turn_of(self, action: Action) -> AsyncIterator[None]:
        """Keeps a client's own change apart from a cut, which could land later and undo it."""
        async with AsyncExitStack() as stack:
            listed = self._account.catalog.perps if self._account.catalog else {}
            if isinstance(action, UpdateLeverage) and action.asset in listed:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TURN_SECONDS):
                        await stack.enter_async_context(self._turns[action.asset])
            yield

    async def _make(self, cut: UpdateLeverage, coin: str) -> None:
        account, name = self._account, printable(coin)
        try:
            async with self._turns[cut.asset]:
                now = account.leverages[coin]
                if max(now.value, (account.leverage_in_doubt(coin) or now).value) <= cut.leverage:
                    return
                answer = await self._send(replace(cut, is_cross=now.is_cross))
        finally:
            del self._running[cut]
        if answer.status == "ok":
            self._confirmed_at[cut] = self._elapsed()
            log.info("lowered the leverage of %s to %dx", name, cut.leverage)
        else:
            self._retry_at[cut] = self._elapsed() + RETRY_SECONDS
            why = printable(str(answer.response))
            log.warning("could not lower the leverage of %s to %dx: %s", name, cut.leverage, why)
