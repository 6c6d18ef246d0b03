"""Finds the orders, fills, transfers and agents at the venue that the guardian did not make."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from account.shapes import Agent, Fill, LedgerUpdate
from agentkey.home import Home
from mandate.terms import DAY_MS, Terms, plain
from owner.alerts.alert import Alert
from owner.alerts.guardian_watch import GuardianWatch
from owner.alerts.journal_watch import STATUS, JournalWatch
from owner.alerts.outbox import Outbox
from owner.alerts.sent_orders import SentOrders
from owner.alerts.state import State
from owner.audit.account import is_from_outside
from owner.audit.placed import CLOCK_SLACK_MS, Placed
from venue.history import PastUpdate

LookUp = Callable[[int], Awaitable[PastUpdate | None]]
_GRACE_SECONDS = 1.5  # For the answer that names an order to reach the journal.
_MAX_LOOK_UPS, _MAX_FILLS_KEPT = 3, 50
_IF_NOT_YOU = "If this was not you, the key may be stolen."
_REVOKE = "mandate audit, and mandate revoke if it was not you"
_FORCED = ("Liquidat", "Auto-Deleverag")
_ROUTINE = ("Settlement", "Spot Dust Conversion")


class MarkedFill(Fill, frozen=True):
    liquidation: Any = None  # The other side's fill has it too.


class Strangers:
    def __init__(
        self,
        home: Home,
        terms: Terms,
        state: State,
        outbox: Outbox,
        sent: SentOrders,
        elapsed: Callable[[], float],
    ) -> None:
        self._home, self._state, self._outbox, self._sent = home, state, outbox, sent
        self.account, self.owner, self._elapsed = (
            terms.account.lower(),
            terms.owner.lower(),
            elapsed,
        )
        self._unchecked: dict[int, tuple[float, Placed]] = {}  # With when it was first seen.
        self._started_ms: int | None = None
        self._keys_missed = 0

    @property
    def is_key_listed(self) -> bool:
        return self._keys_missed < 2  # One reading may be from just before a rotation.

    def take_update(self, update: PastUpdate) -> None:
        if update.order.timestamp >= self._state.venue_checked_ms:
            placed = self._placed(update.order.oid)
            placed.row = placed.row or update.order
            if not placed.status or not update.is_live:
                placed.status = update.status

    def take_fill(self, fill: MarkedFill) -> None:
        if fill.time < self._state.venue_checked_ms:
            return
        cause = fill.liquidation
        is_ours = cause and str(cause.get("liquidatedUser")).lower() == self.account
        what = f"{plain(fill.sz)} {fill.coin[:40]} at {plain(fill.px)}"
        if is_ours or fill.dir.startswith(_FORCED):
            self._sent.accept(fill.oid)
            self._tell_liquidation(f"order {fill.oid}", f"The venue closed {what} by force.")
        elif fill.dir in _ROUTINE:
            self._sent.accept(fill.oid)
            title, text = "The venue has settled a holding", f"{fill.dir}: {what}."
            alert = Alert("quiet", "settled", title, text, STATUS)
            self._outbox.tell_once(f"order {fill.oid}", alert)
        elif fill not in (fills := self._placed(fill.oid).fills) and len(fills) < _MAX_FILLS_KEPT:
            fills.append(fill)

    def take_transfer(self, update: LedgerUpdate) -> None:
        delta, key = update.delta, f"transfer {update.time} {update.hash[:66]}"
        is_arrival = is_from_outside(delta, (self.account, self.owner))
        if update.time < self._state.venue_checked_ms or is_arrival:
            return
        if (kind := str(delta.get("type"))[:40]) == "liquidation":
            self._tell_liquidation(key, "The venue has taken over positions of the account.")
            return
        amount = f" of {str(delta['usdc'])[:20]} USDC" if "usdc" in delta else ""
        text = f"The venue shows a {kind}{amount}, which no guardian makes. {_IF_NOT_YOU}"
        alert = Alert("urgent", "money-moved", "Money has moved", text, _REVOKE, kind)
        self._outbox.tell_once(key, alert)

    def take_agents(self, listed: list[Agent], now_ms: int) -> None:
        held = {grant.mandate.terms.agent.lower() for grant in self._home.readable_grants()}
        agents = {agent.address.lower(): agent for agent in listed}
        self._keys_missed = self._keys_missed + 1 if held and held.isdisjoint(agents) else 0
        if not self.is_key_listed:
            text = "The venue no longer lists the key, so the guardian cannot close a position."
            alert = Alert("urgent", "key-not-listed", "The key is gone", text, STATUS)
            self._outbox.tell_once(f"{alert.code} {min(held)} {now_ms // DAY_MS}", alert)
        known = self._state.other_agents
        if new := agents.keys() - held - set(known or ()):
            new -= {old.terms.agent.lower() for old in self._home.readable_archive()}
        for address in sorted(new):
            self._outbox.tell(_about_agent(agents[address], is_new=known is not None))
        self._state.other_agents = sorted({*(known or ()), *new})

    async def check_orders(
        self, journal: JournalWatch, guardian: GuardianWatch, look_up: LookUp, now_ms: int
    ) -> None:
        """Call it just after reading the journal, which has an order before the venue does."""
        self._started_ms = self._started_ms or now_ms
        seen_by = self._elapsed() - _GRACE_SECONDS
        due = [placed for at, placed in self._unchecked.values() if at <= seen_by]
        if left := self._unexplained(due):
            for cloid in {placed.cloid for placed in left if placed.cloid}:
                journal.recall(cloid)
            newest = await guardian.newest_entries()
            for ledger_id, seq, entry in newest or ():
                self._sent.take(ledger_id, seq, entry)
            for index, placed in enumerate(self._unexplained(left)):
                # The websocket's row lacks what shows that an order is a stop that has fired.
                if index < _MAX_LOOK_UPS and (update := await look_up(placed.oid)):
                    placed.row, placed.status = update.order, update.status
                    journal.recall(placed.cloid or "")
                    if self._sent.explains(placed, is_brief=False):
                        continue
                elif placed.row:
                    fired = structs.replace(placed.row, trigger_condition="Triggered")
                    if self._sent.explains(replace(placed, row=fired), is_brief=True):
                        continue
                is_doubtful = self._cannot_tell(placed, journal, has_memory=newest is not None)
                self._tell_order(placed, is_doubtful=is_doubtful)
        for placed in due:
            del self._unchecked[placed.oid]

    def _placed(self, oid: int) -> Placed:
        return self._unchecked.setdefault(oid, (self._elapsed(), Placed(self.account, oid)))[1]

    def _unexplained(self, orders: list[Placed]) -> list[Placed]:
        return [
            placed
            for placed in orders
            if not self._sent.explains(placed, is_brief=True)
            and f"order {placed.oid}" not in self._state.told
        ]

    def _cannot_tell(self, placed: Placed, journal: JournalWatch, *, has_memory: bool) -> bool:
        """Whether it may be the guardian's own order, of which the record was lost."""
        if not placed.cloid:  # The guardian gives each of its orders one.
            return False
        if not journal.is_readable or placed.seen_ms < journal.began_ms:
            return True
        if journal.replaces_a_lost_one and not placed.row:
            return True  # A fill alone does not say when its order was placed.
        if placed.seen_ms < (self._started_ms or 0):
            # An earlier run may have sent it on a full disk, when this process could save nothing
            # either. Only an exit is ever sent without a record.
            return placed.row.reduce_only if placed.row else placed.fills[0].dir.startswith("Close")
        return not has_memory and placed.seen_ms < self._state.ledger_failed_ms + CLOCK_SLACK_MS

    def _tell_order(self, placed: Placed, *, is_doubtful: bool) -> None:
        what = f"The venue shows {placed}, " + (
            "with a fill" if placed.fills else placed.status[:40]
        )
        if is_doubtful:
            text = f"{what}. It may be the guardian's own, from a time that the ledger has lost."
            title = "An order cannot be checked"
            alert = Alert("warning", "unchecked-order", title, text, "mandate audit")
        else:
            text = f"{what}, and the journal lacks it. {_IF_NOT_YOU}"
            title = "A trade was made around the guardian"
            alert = Alert("urgent", "unrecorded-order", title, text, _REVOKE, placed.coin[:40])
        # A warning about a fill must not silence the alert that its order's row may yet bring.
        kind = "fill of" if is_doubtful and not placed.row else "order"
        self._outbox.tell_once(f"{kind} {placed.oid}", alert)

    def _tell_liquidation(self, key: str, text: str) -> None:
        alert = Alert("urgent", "liquidated", "A position was liquidated", text, STATUS)
        self._outbox.tell_once(key, alert)


def _about_agent(agent: Agent, *, is_new: bool) -> Alert:
    what = f"the agent {agent.address[:10]}..., named '{agent.name[:40]}'"
    if not is_new:
        text = f"The venue also lists {what}, which can trade around the guardian."
        return Alert(
            "warning", "other-agent", "The account has another agent", text, "mandate audit"
        )
    text = (
        f"The venue now lists {what}, and no mandate here names it. Only your wallet can add one."
    )
    title = "An unknown agent was approved"
    return Alert("urgent", "unknown-agent", title, text, "mandate audit", agent.address[:10])
