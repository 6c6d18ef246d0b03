"""What the guardian does unasked: pull its own resting openings, watch leverage, warn."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from itertools import islice

import msgspec

from agentkey.clients import GUARDIAN
from guardian.account.open_orders import CountedOrder
from guardian.account.state import Kind
from guardian.journal.writer import Ledger
from guardian.request import Record, Request, refusal
from guardian.signing.situation import SituationBuilder
from mandate.actions import CLOID_PREFIX, MAX_BATCH, Action, ByOid, Cancel, UpdateLeverage
from mandate.errors import MandateError, printable
from mandate.terms import DAY_MS, MINUTE_MS
from mandate.verification import term_warning
from venue.shapes import Answer

log = logging.getLogger(__name__)
_LEVERAGE_READS_AT_START = 5  # Without the feed, each costs a fifteenth of a minute's share.


class WindDown:
    def __init__(
        self,
        submit: Callable[[Request], Awaitable[Record]],
        situations: SituationBuilder,
        ledger: Ledger,
    ) -> None:
        self._submit, self._situations, self._ledger = submit, situations, ledger
        self._settings, self._account = situations.settings, situations.account
        self._warned: tuple[int, int] | None = None
        self._retries: dict[int, tuple[float, float]] = {}  # By oid: when next, and the pause.

    async def run(self) -> None:
        while True:
            self._settings.refresh()
            self._warn_daily()
            await self._pull_openings()
            await asyncio.sleep(0.25)

    async def check_leverage(self, *, lower: bool) -> None:
        """An untouched market sits at 20x, where every opening would be refused."""
        perps, known = (
            self._account.perps_in(self._settings.mandate.terms.limits.markets),
            self._account.leverages,
        )
        for _ in range(40):
            if all(perp.name in known for perp in perps):
                break
            await asyncio.sleep(0.025)
        unread = [perp.name for perp in perps if perp.name not in known]
        asked = unread if lower else unread[:_LEVERAGE_READS_AT_START]
        await asyncio.gather(
            *(self._situations.sync.reader.read(Kind.LEVERAGE, name) for name in asked)
        )
        if unread := [name for name in unread if name not in known]:
            log.warning("could not read the leverage of %s", printable(", ".join(unread)))
        limit, _ = self._settings.limits(GUARDIAN).narrowest["max_leverage"]
        allowed, _ = self._settings.limits(GUARDIAN).narrowest["markets"]
        for perp in perps:
            if not (now := known.get(perp.name)) or now.value <= limit or perp.name not in allowed:
                continue
            name = printable(perp.name)
            if not lower:
                text = (
                    "%s is at %dx, above the limit of %dx: nothing opens there; use --set-leverage"
                )
                log.warning(text, name, now.value, limit)
                continue
            answer = await self._act(
                UpdateLeverage(perp.asset, now.is_cross, limit), "set-leverage"
            )
            if answer.status == "ok":
                log.info("lowered %s from %dx to %dx", name, now.value, limit)
            else:
                log.warning("%s stays at %dx: %s", name, now.value, printable(str(answer.response)))

    def _warn_daily(self) -> None:
        terms, now_ms = self._settings.mandate.terms, self._account.clock.now_ms()
        today, ended = (now_ms // DAY_MS, terms.nonce), now_ms >= terms.expires_ms
        if (warning := term_warning(terms, now_ms)) and self._warned != today:
            self._warned = today
            log.warning("%s; run `mandate rotate`%s", warning, " or `mandate revoke`" * ended)

    async def _pull_openings(self) -> None:
        """A resting opening would otherwise fill after the right to open has ended."""
        catalog = self._account.catalog
        clients = {GUARDIAN, *self._settings.policy.clients}
        reasons = {client: await self._reason_to_pull(client) for client in clients}
        if catalog is None or not any(reasons.values()):
            self._retries.clear()
            return
        due = (
            (ByOid(catalog.by_name[order.coin].asset, oid), reason)
            for oid, order in self._account.orders.live.items()
            if order.coin in catalog.by_name
            and (client := self._client_of(order))
            and (reason := reasons.get(client, reasons[GUARDIAN]))
            and self._is_due(oid)
        )
        if batch := list(islice(due, MAX_BATCH)):
            cancels, why = tuple(cancel for cancel, _ in batch), batch[0][1]
            log.info("cancelling %d resting openings: %s", len(cancels), why)
            await self._act(Cancel(cancels), why)

    async def _reason_to_pull(self, client: str) -> str | None:
        if self._settings.frozen:
            return "frozen"
        if self._account.clock.reported_ms is None:  # The local clock alone cancels nothing.
            return None
        if self._account.clock.now_ms() >= self._settings.mandate.terms.expires_ms - MINUTE_MS:
            return "mandate-expired"
        if not self._at_loss_limit(client):
            return None
        # For a moment, a loss can show both in a new fill and in an old position.
        if any(map(self._client_of, self._account.orders.live.values())):
            await asyncio.sleep(1)
        return "daily-loss-reached" if self._at_loss_limit(client) else None

    def _at_loss_limit(self, client: str) -> bool:
        return self._situations.headroom(client).loss_usd == 0

    def _client_of(self, order: CountedOrder) -> str | None:
        """None for an exit, and for an order that did not go through this guardian."""
        if order.reduce_only or order.cloid is None:
            return None
        if sender := self._ledger.sender_of(order.cloid):
            return sender[1]
        return GUARDIAN if order.cloid.startswith(CLOID_PREFIX) else None

    def _is_due(self, oid: int) -> bool:
        due_at, pause = self._retries.get(oid, (0, 1))
        if self._account.clock.elapsed() < due_at:
            return False
        self._retries[oid] = self._account.clock.elapsed() + pause, min(pause * 2, 300)
        return True

    async def _act(self, action: Action, reason: str) -> Answer:
        terms = self._settings.mandate.terms
        asked = msgspec.json.encode({"reason": reason})
        request = Request(
            client=GUARDIAN, asked=asked, build=lambda: action, vault_address=terms.account
        )
        try:
            return (await self._submit(request)).reply()
        except MandateError as error:
            return refusal(error)
