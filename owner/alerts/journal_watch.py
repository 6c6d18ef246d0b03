"""Follows the journal. It tells of events and refusals, and keeps which exits have failed."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from account.conditions import Code, Condition, condition
from account.statuses import statuses_of
from agentkey.home import Home
from guardian.outside.record import KNOWN_EVENT, LIQUIDATED_EVENT, TRADE_EVENT
from journal.entries import Entry, EventEntry, MandateEntry, UnjudgedEntry, heading_of
from journal.file import LEDGER
from journal.reader import Journal, open_journal
from journal.records import Record
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.refusal import Rule
from mandate.senders import BACKSTOP, GUARDIAN
from mandate.terms import MINUTE_MS, iso_time
from owner.alerts import events
from owner.alerts.changes import mandate_change, policy_change
from owner.alerts.outbox import Outbox
from owner.alerts.state import State

_UNKNOWN_MS = 3 * MINUTE_MS  # While the venue answers, the guardian settles a request sooner.
_FIRST_START_MS = 1000  # A new journal begins by listing the settings, which is no change.
_MOST_REMEMBERED = 1000
NEW_STOPS = "new stops in "  # Among the failed exits, it marks a request that only sets stops.
# The venue's reasons that leave no position behind, or that the order itself asked for.
_HARMLESS = ("would increase position", "reduceOnly", "Post only", "badAloPx")
# In a request that was turned away before it became an action.
_ASKS_TO_EXIT = re.compile(r'"route":"POST /v1/(close|stops)"|"(r|reduce_only)":true')


class JournalWatch:
    def __init__(self, home: Home, state: State, outbox: Outbox) -> None:
        self._home, self._state, self._outbox = home, state, outbox
        self._began_ms = self._now_ms = 0
        self._trades: list[Condition] = []  # The outside trades that are not known to the owner.
        self.faults: list[Condition] = []  # What the last read found to hold.
        self.has_started = False  # Set at a guardian's start, and cleared by whoever tells of it.
        self.head = ""

    def read(
        self, now_ms: int, since_ms: int, ledger_id: str, unstored: list[tuple[int, Entry]]
    ) -> None:
        """A journal that is new to us is read from `since_ms`. The guardian gave `unstored`."""
        state, self._now_ms = self._state, now_ms
        try:
            with open_journal(self._home.path / LEDGER) as journal:
                self._read_new(journal, since_ms)
                self.faults = list(_unknown_outcome(journal, now_ms))
        except MandateError as error:
            title = "the journal cannot be read"
            self.faults = [condition(Code.STATE_UNREADABLE, error.message, title=title)]
        for seq, entry in unstored:
            is_read = ledger_id == state.journal_id and seq <= state.journal_seq
            if not is_read and isinstance(entry, EventEntry) and self._take_event(entry):
                state.told = [*state.told[-_MOST_REMEMBERED:], _key(entry)]
        while self._trades:
            self._outbox.tell(self._trades.pop(0))

    def _read_new(self, journal: Journal, since_ms: int) -> None:
        state, (seq, digest) = self._state, journal.head()
        self.head = f"entry {seq} has the hash {digest.hex()}"
        self._began_ms = next((heading_of(row).at_ms for row in journal.rows()), 0)
        if state.journal_id != journal.fact("id") or seq < state.journal_seq:
            state.journal_id = journal.fact("id")
            state.journal_seq = journal.last_seq_before(since_ms)
        for seq, entry, record in journal.follow(state.journal_seq):
            state.journal_seq = seq
            if record:
                self._take_record(record)
            elif isinstance(entry, UnjudgedEntry):
                self._take_unjudged(entry)
            elif isinstance(entry, EventEntry):
                self._take_event(entry)
            elif isinstance(entry, MandateEntry) and self._is_change(entry):
                self._outbox.tell_each(self._dated(mandate_change(self._home, entry.nonce), entry))
        state.policy = journal.fact("last_policy")

    def _take_event(self, entry: EventEntry) -> bool:
        """Whether it is new. One that a full disk held back has been taken before."""
        event, detail, outbox, state = entry.event, entry.detail or "", self._outbox, self._state
        if _key(entry) in state.told:
            return False
        if event == "started":
            self.has_started = True
        elif event == KNOWN_EVENT:
            self._trades.clear()
        elif event == "policy" and self._is_change(entry):
            outbox.tell_each(self._dated(policy_change(state.policy, detail), entry))
            state.policy = detail
        elif event == "clients" and self._is_change(entry):
            text, title = f"the clients are now: {detail or 'none'}", "the clients have changed"
            outbox.tell_each(
                self._dated(condition(Code.SETTINGS_CHANGED, text, title=title), entry)
            )
        elif event in events.HAPPENINGS:
            self._take_happening(entry)
        elif event == "frozen" and self._trades:
            pass  # The trade's own alert says so.
        elif found := events.switch(event, detail):
            outbox.tell_latest(self._dated(found, entry))
        return True

    def _take_happening(self, entry: EventEntry) -> None:
        state, detail = self._state, entry.detail or ""
        found, order = (
            self._dated(events.happening(entry.event, detail), entry),
            detail.split(" (")[0],
        )
        if entry.event == LIQUIDATED_EVENT:  # It then freezes the home, but it is no theft.
            state.told = [*state.told[-_MOST_REMEMBERED:], f"liquidation by {order}"]
        if entry.event != TRADE_EVENT:
            self._outbox.tell(found)
        elif f"liquidation by {order}" not in state.told:
            self._trades.append(found)

    def _take_record(self, record: Record) -> None:
        request, orders = record.request, orders_of(record.request.action)
        markets = [getattr(request.situation.markets.get(o.asset), "name", "") for o in orders]
        if request.client == BACKSTOP:  # A backstop that fails is a condition of its own.
            return
        is_exit = bool(orders) and all(order.reduce_only for order in orders)
        # The loss limit refuses an exit only if it is a stop in a market that is already flat.
        if (refused := request.refused) and is_exit and refused.rule != Rule.LOSS_LIMIT_REACHED:
            self._state.refused += 1
            for market in markets:
                self._note_exit(request.client, market, f"the guardian refused it: {refused}")
        elif refused:
            self._tell_refusal(request.client, refused.rule, refused.message, is_slip=False)
        elif record.answer is None:
            self._state.approved += 1
        elif request.approved and request.approved.is_exit and not record.is_unsettled():
            answer = record.answer.answer
            if not orders:  # The error of a single cancel only says that its order has ended.
                error = str(answer.response) if answer.status == "err" else None
                self._note_exit(request.client, "", error)
            for market, status in zip(markets, statuses_of(answer, len(orders)), strict=True):
                self._note_exit(request.client, market, status.error)

    def _take_unjudged(self, entry: UnjudgedEntry) -> None:
        if _ASKS_TO_EXIT.search(entry.request) and '"r":false' not in entry.request:
            self._state.refused += 1
            named = re.search(r'"market":"([^"]{1,40})"', entry.request)
            why = f"the guardian refused it: {entry.code}: {entry.message}"
            sets_stops = '"route":"POST /v1/stops"' in entry.request
            self._note_exit(entry.client, named[1] if named else "", why, sets_stops=sets_stops)
        else:
            self._tell_refusal(entry.client, entry.code, entry.message, is_slip=True)

    def _note_exit(
        self, client: str, market: str, error: str | None, *, sets_stops: bool = False
    ) -> None:
        failed = self._state.failed_exits
        if error is None or any(words in error for words in _HARMLESS):
            for key in (market.lower(), ""):
                failed.pop(key, None)
                failed.pop(NEW_STOPS + key, None)
            return
        what = f"an exit in {market}" if market else "a cancel or another exit"
        who = "the guardian" if client == GUARDIAN else f"client {client}"
        text = f"{what} by {who} failed, and none has passed since: {error[:300]}"
        failed[NEW_STOPS * sets_stops + market.lower()] = self._now_ms, text

    def _tell_refusal(self, client: str, rule: str, message: str, *, is_slip: bool) -> None:
        self._state.refused += 1
        if rule not in set(Code):  # Otherwise the owner is told of the cause instead.
            text = f"client {client} was refused by the rule {rule}: {message[:300]}"
            subject = f"{client} {rule}"
            self._outbox.tell(
                condition(Code.REFUSED, text, level="note" if is_slip else None, subject=subject)
            )

    def _is_change(self, entry: Entry) -> bool:
        return entry.at_ms > self._began_ms + _FIRST_START_MS

    def _dated(self, found: Condition, entry: Entry) -> Condition:
        """An event from a time with no alerts process must not read as news."""
        if self._now_ms - entry.at_ms < MINUTE_MS:
            return found
        return replace(found, message=f"earlier, at {iso_time(entry.at_ms)}: {found.message}")


def _key(entry: EventEntry) -> str:
    return f"{entry.at_ms} {entry.event} {(entry.detail or '')[:60]}"


def _unknown_outcome(journal: Journal, now_ms: int) -> Iterator[Condition]:
    for record in journal.unsettled()[:1]:
        if now_ms - record.request.at_ms > _UNKNOWN_MS:
            what = f"request {record.seq}, from {record.request.client}"
            yield condition(
                Code.RECORD_INCOMPLETE,
                f"the venue has not said what became of {what}",
                "mandate journal",
                level="problem",
                title="a request's outcome is unknown",
                subject="outcome",
            )
