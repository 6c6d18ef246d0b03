"""Cancels the guardian's resting openings once openings are no longer allowed."""

import asyncio
import logging
from itertools import islice

from agentkey.clients import GUARDIAN
from guardian.account.counted_order import CountedOrder
from guardian.account.state import Account
from guardian.request import Submit, act
from guardian.signing.situation import SituationBuilder
from mandate.actions import MAX_BATCH, ByOid, Cancel
from mandate.refusal import Rule
from mandate.terms import DAY_MS, MINUTE_MS
from mandate.verification import term_warning

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_READ_BACK_TICKS = 24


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
        self._retries: dict[int, tuple[float, float]] = {}  # By oid: when next, and the pause.

    async def run(self) -> None:
        while True:
            self._settings.refresh()
            self._warn_daily()
            await self._pull_openings()
            await asyncio.sleep(TICK_SECONDS)

    def _warn_daily(self) -> None:
        terms, now_ms = self._settings.mandate.terms, self._account.clock.now_ms()
        ended = now_ms >= terms.expires_ms
        if self._warned != (today := (now_ms // DAY_MS, terms.nonce, ended)):
            self._warned = today
            if warning := term_warning(terms, now_ms):
                log.warning("%s; run `mandate rotate`%s", warning, " or `mandate revoke`" * ended)

    async def _pull_openings(self) -> None:
        """Each order is cancelled again and again, until the venue shows that it has ended."""
        catalog, live = self._account.catalog, self._account.orders.live
        self._retries = {oid: retry for oid, retry in self._retries.items() if oid in live}
        ours = {oid: order for oid, order in live.items() if self._is_our_opening(order)}
        reasons = {c: self._reason_to_pull(c or "") for c in {o.client for o in ours.values()}}
        due = (
            (ByOid(catalog.by_name[order.coin].asset, oid), reason)
            for oid, order in ours.items()
            if catalog and (reason := reasons[order.client]) and self._is_due(oid)
        )
        if batch := list(islice(due, MAX_BATCH)):
            cancels, why = tuple(cancel for cancel, _ in batch), batch[0][1]
            log.info("cancelling %d resting openings: %s", len(cancels), why)
            await act(self._submit, self._settings.mandate.terms, Cancel(cancels), why)

    def _is_our_opening(self, order: CountedOrder) -> bool:
        catalog = self._account.catalog
        is_listed = catalog is not None and order.coin in catalog.by_name
        is_ours = order.client is not None and order.coin in self._settings.exit_markets
        return is_listed and is_ours and not order.reduce_only

    def _reason_to_pull(self, client: str) -> Rule | None:
        settings, clock = self._settings, self._account.clock
        if settings.frozen or client in settings.frozen_clients:
            return Rule.FROZEN
        if clock.reported_ms is None:  # Never cancel on the local clock alone, which may be wrong.
            return None
        if clock.now_ms() >= settings.mandate.terms.expires_ms - MINUTE_MS:
            return Rule.MANDATE_EXPIRED
        limits = settings.limits(client).narrowest
        (daily, _), (term, _) = limits["max_daily_loss_usd"], limits["max_loss_usd"]
        if daily is None and term is None:
            return None
        losses = self._losses.to_act()
        if term and ((losses.term_usd or 0) >= term or self._losses.is_lost()):
            return Rule.LOSS_LIMIT_REACHED
        return Rule.DAILY_LOSS_REACHED if daily and (losses.today_usd or 0) >= daily else None

    def _is_due(self, oid: int) -> bool:
        now, (due_at, pause) = self._account.clock.elapsed(), self._retries.get(oid, (0, 1))
        if oid in self._retries and now < due_at:
            return False
        self._retries[oid] = now + pause, min(pause * 2, _LONGEST_PAUSE_SECONDS)
        return True
