"""Compares what holds with what the owner was told. Time and transport are passed in."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from account.attention import conditions, held, key_is_gone, open_amount
from account.clock import NEVER
from account.conditions import TABLE, Code, Condition, condition, end_of, usd
from account.standing import Standing
from agentkey.home import DESTINATIONS, PENDING, Home
from guardian.companions import ALERT_STATE
from guardian.host import Host
from journal.entries import decode_entry
from mandate.errors import MandateError
from mandate.terms import DAY_MS, MINUTE_MS
from owner.alerts import presence
from owner.alerts.alert import Alert, name_account
from owner.alerts.delivery import Delivery, Transport
from owner.alerts.destinations import read_destinations
from owner.alerts.journal_watch import NEW_STOPS, JournalWatch
from owner.alerts.outbox import Outbox, key_of
from owner.alerts.state import State, read_state, write_state
from owner.ceremony.state import REVOCATION

log = logging.getLogger(__name__)
Ask = Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]]
CHECK_SECONDS, _SAVE_SECONDS, _LAST_SEND_SECONDS = 2, 60, 3
# How long a condition must last before it is told. A close-out usually ends within its wait, so
# that one message gives the final loss, and a failed exit is usually tried again within its own.
_PATIENCE_SECONDS = {
    Code.NO_GUARDIAN: presence.SILENT_SECONDS,
    Code.STALE_DATA: 60,
    Code.EXIT_FAILED: 8,
    Code.BACKSTOP_MISSING: 0,  # The account has waited already.
}
_USUAL_SECONDS, _CEREMONY_SECONDS = 3, 60
_CEREMONIES = (PENDING, REVOCATION)
_READING_MS = 15_000  # A new position may take this long to show.
_ASLEEP_MS = 2 * MINUTE_MS  # A longer gap between two answers was an absence.
_CATCH_UP_SECONDS = 20  # The longest wait for the readings that say what happened meanwhile.
_LOSSES = (Code.LOSS_LIMIT_REACHED, Code.DAILY_LOSS_REACHED)
# While the first holds, the others cannot be seen. That does not mean that they have ended.
_HIDDEN_BY: dict[str, tuple[Code, ...]] = {
    Code.STALE_DATA: (*_LOSSES, Code.EXIT_FAILED),
    Code.KEY_NOT_LISTED: (Code.EXIT_FAILED, Code.BACKSTOP_MISSING),
    Code.LOSS_LIMIT_REACHED: (Code.DAILY_LOSS_REACHED,),
}


class Reply(msgspec.Struct, rename="camel"):
    standing: Standing
    hears_venue: bool
    ledger_id: str
    unstored: list[tuple[int, str]]


class Watcher:
    def __init__(self, home: Home, host: Host, ask: Ask, transport: Transport) -> None:
        self._home, self._host, self._ask = home, host, ask
        try:
            self._state = state = read_state(home)
        except MandateError as error:
            log.warning("%s, so the alerts that were waiting are lost", error)
            self._state = state = State()
        self._outbox = Outbox(state, host.wall_ms)
        self._journal = JournalWatch(home, state, self._outbox)
        self._delivery = Delivery(state, self._outbox, transport, self._complete)
        self._terms = home.require_current().mandate.terms
        self._reply: Reply | None = None  # None if the last question got no answer.
        self._standing: Standing | None = None  # From the last answer, however old.
        self._faults: list[Condition] = []
        self._since: dict[tuple[str, str], float] = {}  # When each stage of a condition began.
        self._back_at: float | None = None  # Set while the owner has yet to hear of a return.
        self._saved_at = NEVER

    async def run(self) -> None:
        """Returns once the last destination has been removed and told so."""
        while True:
            await self.check()
            if self._retire():
                return
            await asyncio.sleep(CHECK_SECONDS)

    async def check(self) -> None:
        await self._read()
        self._compare()
        self._outbox.release()
        if self._outbox.has_changed or self._host.elapsed() > self._saved_at + _SAVE_SECONDS:
            self._save()
        reply = self._reply
        has_key = reply is not None and Code.KEY_NOT_LISTED not in reply.standing.stoppages
        self._delivery.start_due(can_exit=bool(has_key and reply and reply.hears_venue))

    async def finish(self, *, was_stopped: bool) -> None:
        """After `run` was cancelled because the guardian is ending. No later process can wait."""
        await self._read(asks=was_stopped)
        last, outbox = self._standing, self._outbox
        if last and self._back_at is None:
            self._state.seen = presence.seen(last)
        for found in conditions(last, is_guarded=False) if last else ():
            if found.code in _LOSSES:
                outbox.begin(found)
        outbox.release(at_once=True)
        if last and self._is_revoked():
            outbox.begin(key_is_gone(last, is_revoked=True))
        else:
            outbox.begin(presence.gone("stopped" if was_stopped else "died", last))
        await self._send_last()

    async def finish_command(self) -> None:
        """Tells what an owner's command has done while no guardian ran."""
        await self._read(asks=False)
        self._outbox.release(at_once=True)
        if self._is_revoked():
            self._outbox.begin(key_is_gone(None, is_revoked=True))
        await self._send_last()

    async def _send_last(self) -> None:
        self._save()
        await self._delivery.finish(_LAST_SEND_SECONDS)
        self._save()

    async def _read(self, *, asks: bool = True) -> None:
        answer = await self._ask({"command": "alerts"}) if asks else None
        self._reply = reply = msgspec.convert(answer, Reply) if answer else None
        self._standing = reply.standing if reply else self._standing
        self._faults = []
        try:
            self._outbox.set_destinations(read_destinations(self._home))
        except MandateError as error:
            text = f"{error.message}. Alerts go on to the destinations that it last listed"
            self._faults.append(condition(Code.ALERTS_FAILING, text, "mandate status"))
        wall_ms, state = self._host.wall_ms(), self._state
        now_ms = self._standing.at_ms if self._standing else wall_ms
        # What happened before alerts were set up is no news.
        added_ms = min((each.added_ms for each in state.destinations), default=0)
        since_ms = now_ms - min(max(wall_ms - added_ms, 0), MINUTE_MS)
        since_ms = state.seen.at_ms if state.seen else since_ms
        unstored = [(seq, decode_entry(e.encode())) for seq, e in reply.unstored] if reply else []
        ledger_id = reply.ledger_id if reply else ""
        self._journal.read(now_ms, since_ms, ledger_id, unstored)

    def _compare(self) -> None:
        if self._reply is None:
            self._begin_lasting([presence.gone("silent", self._standing)])
            return
        standing = self._reply.standing
        holding = {key_of(found): found for found in self._holding(standing)}
        if not self._has_told_return(standing, holding):
            return
        self._begin_lasting(list(holding.values()))
        hidden = {code for cause in standing.stoppages for code in _HIDDEN_BY.get(cause, ())}
        for key in sorted(self._outbox.told_keys() - holding.keys()):
            code, _, subject = key.partition(" ")
            if code not in hidden:
                # An end names no subject, so only the last one of its code is true, and is told.
                is_last = sum(k.startswith(f"{code} ") for k in self._outbox.told_keys()) == 1
                is_news = is_last and bool(TABLE[Code(code)].ended)
                self._outbox.end(end_of(Code(code), subject), is_news=is_news)
        self._summarise(standing, list(holding.values()))
        self._state.seen = presence.seen(standing)

    def _holding(self, standing: Standing) -> Iterator[Condition]:
        yield from (*self._faults, *self._journal.faults)
        # The journal tells of a freeze, so that even a short one is not missed.
        yield from (c for c in conditions(standing, is_guarded=True) if c.code is not Code.FROZEN)
        failed, markets = self._state.failed_exits, {p.market.lower() for p in standing.positions}
        markets |= {""} if standing.positions or standing.orders else set()
        is_read = Code.STALE_DATA not in standing.stoppages
        protected = {p.market.lower() for p in standing.positions if not p.uncovered_size}
        for key, (at_ms, text) in list(failed.items()):
            market = key.removeprefix(NEW_STOPS)
            if key != market and market in protected:  # The earlier stop-loss covers all of it.
                del failed[key]
            elif market in markets and Code.KEY_NOT_LISTED not in standing.stoppages:
                amount = open_amount(standing)
                yield condition(Code.EXIT_FAILED, text, amount=amount, subject=key)
            elif market not in markets and is_read and standing.at_ms - at_ms > _READING_MS:
                del failed[key]

    def _begin_lasting(self, holding: list[Condition]) -> None:
        now, stages = self._host.elapsed(), {(key_of(each), each.stage): each for each in holding}
        self._since = {stage: self._since.get(stage, now) for stage in stages}
        for stage, found in stages.items():
            patience = _PATIENCE_SECONDS.get(found.code, _USUAL_SECONDS)
            if found.code is Code.KEY_NOT_LISTED and any(map(self._home.has, _CEREMONIES)):
                patience = _CEREMONY_SECONDS  # The owner is ending this key.
            if now - self._since[stage] >= patience:
                self._outbox.begin(found)

    def _has_told_return(self, standing: Standing, holding: dict[str, Condition]) -> bool:
        """After an absence, waits for the readings and tells of it. False while it waits."""
        before, now, outbox = self._state.seen, self._host.elapsed(), self._outbox
        has_slept = before is not None and standing.at_ms - before.at_ms > _ASLEEP_MS
        if self._journal.has_started or has_slept or key_of(Code.NO_GUARDIAN) in outbox.told_keys():
            self._journal.has_started, self._back_at = False, self._back_at or now
        if self._back_at is None:
            return True
        is_closing = Code.LOSS_LIMIT_REACHED in standing.stoppages and standing.closes_out
        is_unsettled = Code.STALE_DATA in standing.stoppages or (is_closing and held(standing))
        if is_unsettled and now - self._back_at < _CATCH_UP_SECONDS:
            return False
        losses = (holding[key_of(code)] for code in _LOSSES if key_of(code) in holding)
        news = next(filter(outbox.is_new, losses), None)
        found, self._back_at = presence.back(before, standing, news), None
        if news:
            outbox.end(end_of(Code.NO_GUARDIAN), is_news=False)
            outbox.begin(found)
        else:
            outbox.end(found, is_news=True)
        return True

    def _summarise(self, standing: Standing, holding: list[Condition]) -> None:
        state, day = self._state, standing.at_ms // DAY_MS
        if state.summary_day and day > state.summary_day:
            was_usd, now_usd = state.summary_profit_usd, standing.profit_usd
            moved = "" if was_usd is None else f" The result was {usd(now_usd - was_usd)}."
            still = "; ".join(each.title for each in holding if each.level != "note")
            text = (
                f"since the last summary the guardian approved {state.approved} requests and"
                f" refused {state.refused}.{moved}{still and f' Still so: {still}.'} The journal's"
                f" {self._journal.head}. Keep this message: it shows if the journal is rewritten"
            )
            amount = f"{usd(abs(now_usd))} {'lost' if now_usd < 0 else 'made'} in all"
            self._outbox.tell_each(condition(Code.SUMMARY, text, amount=amount))
            state.approved = state.refused = 0
        if day != state.summary_day:
            state.summary_day, state.summary_profit_usd = day, standing.profit_usd

    def _complete(self, alert: Alert) -> Alert:
        last, is_current = self._standing, self._reply is not None
        words = presence.in_words(last, is_current=is_current) if last else ""
        return replace(alert, account=name_account(self._terms), standing=words)

    def _is_revoked(self) -> bool:
        with suppress(MandateError):
            current = self._home.current()
            return current is not None and current.key is None
        return False

    def _save(self) -> None:
        self._saved_at = self._host.elapsed()
        with suppress(OSError):  # On a full disk, alerts still go out from memory.
            write_state(self._home, self._state)
            self._outbox.has_changed = False

    def _retire(self) -> bool:
        """Deletes both files if nobody is left to tell, so that the guardian starts no process."""
        if self._state.destinations or self._state.removed:
            return False
        with suppress(MandateError), self._home.editing():
            if not read_destinations(self._home).destinations:
                self._home.remove(DESTINATIONS)
                self._home.remove(ALERT_STATE)
                return True
        return False
