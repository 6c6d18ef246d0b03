"""Puts the watches, the outbox and the delivery together. Time and transport are passed in."""

import asyncio
import logging
from contextlib import suppress

from account.clock import NEVER
from agentkey.home import Home
from guardian.companions import ALERT_STATE, DESTINATIONS
from guardian.host import Host
from mandate.errors import MandateError
from mandate.terms import DAY_MS, MINUTE_MS
from owner.alerts.alert import Alert
from owner.alerts.delivery import Delivery, Transport
from owner.alerts.destinations import read_destinations
from owner.alerts.guardian_watch import Ask, GuardianWatch
from owner.alerts.journal_watch import JournalWatch
from owner.alerts.outbox import Outbox
from owner.alerts.sent_orders import SentOrders
from owner.alerts.state import State, read_state, write_state
from owner.alerts.strangers import Strangers
from owner.alerts.venue_watch import VenueWatch

log = logging.getLogger(__name__)
CHECK_SECONDS, _SAVE_SECONDS, _LAST_SEND_SECONDS = 2, 60, 3
_BLIND_SECONDS = 300
_STOPPED = Alert(
    "quiet",
    "stopped",
    "The guardian has stopped",
    "The guardian was stopped. Its orders may still rest at the venue.",
    "mandate guard",
)
_DIED = Alert(
    "urgent",
    "guardian-died",
    "The guardian has died",
    "The guardian crashed or was killed. No exit can pass until it runs again.",
    "mandate status",
)
_BLIND = Alert(
    "warning",
    "venue-unwatched",
    "Alerts cannot read the venue",
    f"The venue has answered no read for {_BLIND_SECONDS} s, so a theft could go unnoticed.",
    "mandate status",
)


class Watcher:
    def __init__(self, home: Home, url: str, host: Host, ask: Ask, transport: Transport) -> None:
        self._home, self._host = home, host
        try:
            self._state = state = read_state(home)
        except MandateError as error:
            log.warning("%s, so the alerts that were waiting are lost", error)
            self._state = state = State()
        self._clock = host.wall_ms(), host.elapsed()  # Replaced by the venue's time once known.
        self._saved_at = NEVER
        self._outbox = outbox = Outbox(state, self._now_ms)
        terms, sent = home.require_current().mandate.terms, SentOrders()
        self._guardian = GuardianWatch(state, outbox, host, ask)
        self._journal = JournalWatch(home, state, outbox, sent)
        self._strangers = Strangers(home, terms, state, outbox, sent, host.elapsed)
        pay = self._guardian.pay
        self._venue = VenueWatch(url, host, state, self._strangers, pay, self._now_ms)
        self._delivery = Delivery(state, outbox, transport)

    async def run(self) -> None:
        """Returns once the last destination has been removed and told so."""
        await self._ask_guardian()
        self._read_destinations()
        if not self._state.venue_checked_ms:  # What happened before alerts were set up is no news.
            added_ms = min((each.added_ms for each in self._state.destinations), default=0)
            ago_ms = min(max(self._host.wall_ms() - added_ms, 0), MINUTE_MS)
            self._state.venue_checked_ms = self._now_ms() - ago_ms
        async with self._venue.venue, asyncio.TaskGroup() as tasks:
            following = tasks.create_task(self._venue.run())
            while not self._retire():
                await self._check()
                await asyncio.sleep(CHECK_SECONDS)
                await self._ask_guardian()
            following.cancel()

    async def finish(self, *, was_stopped: bool) -> None:
        """After `run` was cancelled because the guardian has ended."""
        self._read_destinations()
        if self._state.venue_checked_ms:
            self._journal.read(self._now_ms())
        # If this run's start is still untold, the owner last heard of an end. So a guardian that
        # keeps crashing does not send a message each time.
        is_restarting = self._outbox.is_holding("started")
        self._outbox.tell(_STOPPED if was_stopped else _DIED)
        # No process will be left to send a count when its pause ends.
        self._outbox.release_early(but=["started", "refused", *[_DIED.code] * is_restarting])
        self._save()
        await self._delivery.finish(_LAST_SEND_SECONDS)
        self._save()

    def _now_ms(self) -> int:
        return self._clock[0] + int((self._host.elapsed() - self._clock[1]) * 1000)

    async def _ask_guardian(self) -> None:
        if standing := await self._guardian.ask():
            self._clock = standing.now_ms, self._host.elapsed()
        self._guardian.standing = standing

    async def _check(self) -> None:
        now_ms, guardian, venue = self._now_ms(), self._guardian, self._venue
        self._read_destinations()
        self._journal.read(now_ms)
        guardian.check(now_ms)
        guardian.tell_while(not venue.is_answering, _BLIND_SECONDS, now_ms // DAY_MS, _BLIND)
        await self._strangers.check_orders(self._journal, guardian, venue.look_up, now_ms)
        venue.advance()
        self._outbox.release_counts()
        if self._outbox.has_changed or self._host.elapsed() > self._saved_at + _SAVE_SECONDS:
            self._save()
        has_key = self._strangers.is_key_listed and guardian.has_listed_key
        self._delivery.start_due(can_exit=has_key and venue.is_answering)

    def _read_destinations(self) -> None:
        try:
            self._outbox.set_destinations(read_destinations(self._home))
        except MandateError as error:
            text = f"{error.message}. Alerts go on to the destinations that it last listed."
            title = "The list of destinations is damaged"
            alert = Alert("warning", "destinations-damaged", title, text, "mandate doctor")
            self._outbox.tell_once(f"{alert.code} {self._now_ms() // DAY_MS}", alert)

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
