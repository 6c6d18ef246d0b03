"""Follows the journal, and tells of its events, refusals, failed exits and unknown outcomes."""

from collections import OrderedDict
from contextlib import suppress

from msgspec.structs import replace

from account.shapes import is_error, itemise
from agentkey.home import Home
from guardian.outside.record import KNOWN_EVENT, TRADE_EVENT
from journal.entries import (
    AnswerEntry,
    Entry,
    EventEntry,
    MandateEntry,
    RequestEntry,
    UnjudgedEntry,
)
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.refusal import Rule
from mandate.terms import DAY_MS, MINUTE_MS, iso_time
from owner.alerts import journal_file
from owner.alerts.alert import Alert, Level
from owner.alerts.journal_file import JournalFile
from owner.alerts.outbox import Outbox
from owner.alerts.sent_orders import SentOrders
from owner.alerts.settings_watch import SettingsWatch
from owner.alerts.state import State

STATUS, FLATTEN = "mandate status", "mandate flatten"
EVENTS: dict[str, tuple[Level, str, str]] = {
    "started": ("quiet", "The guardian has started", STATUS),
    "frozen": ("warning", "Trading is frozen", STATUS),
    "unfrozen": ("warning", "Trading is no longer frozen", STATUS),
    "client-frozen": ("warning", "A client is frozen", STATUS),
    "client-froze-itself": ("urgent", "A client has frozen itself", STATUS),
    "client-unfrozen": ("warning", "A client is no longer frozen", STATUS),
    "clients": ("warning", "The list of clients has changed", "mandate client list"),
    "new-ledger": ("warning", "The guardian has begun a new ledger", "mandate audit"),
    "fills-missing": ("warning", "The venue's fills do not explain a position", "mandate audit"),
    "loss-unknown": ("warning", "The guardian cannot work out the loss", STATUS),
    "count-began": ("quiet", "The count of the loss has begun in a market", STATUS),
    "count-narrowed": ("quiet", "A market is no longer counted", STATUS),
    "daily-loss-reached": ("urgent", "The daily loss limit is reached", STATUS),
    "loss-limit-reached": ("urgent", "The loss limit is reached", STATUS),
    "close-out-began": ("urgent", "The guardian is closing the positions", STATUS),
    "close-out-stuck": ("urgent", "The guardian cannot close the positions", FLATTEN),
    "close-out-done": ("warning", "The guardian has closed the positions", "mandate report"),
    "close-out-stopped": ("warning", "The guardian has stopped closing the positions", STATUS),
    "flatten-began": ("warning", "Flattening has begun", STATUS),
    "flatten-stuck": ("urgent", "Flattening cannot finish", FLATTEN),
    "flatten-done": ("warning", "Flattening is done", STATUS),
}
LOSS_RULES = (Rule.DAILY_LOSS_REACHED, Rule.LOSS_LIMIT_REACHED)
_PAGE = 2000
_EXIT_RETRY_MS = 8000  # A failed exit is told unless another in its market passes this soon.
_UNKNOWN_MS = 3 * MINUTE_MS  # While the venue answers, the guardian settles a request sooner.
_FIRST_START_MS = 1000  # A new journal begins by listing the settings, which is no change.
# The venue's reasons that leave no position behind, or that the order itself asked for.
_HARMLESS = ("would increase position", "reduceOnly", "Post only", "badAloPx")


def event_alert(event: str, detail: str | None) -> Alert:
    level, title, command = EVENTS[event]
    return Alert(level, event, title, f"{title}: {detail}" if detail else f"{title}.", command)


def _freeze_for(trade: str) -> Alert:
    text = (
        f"Nothing opens, because the guardian did not send {trade}. If that was you or the venue,"
        " unfreeze, and add --share-markets to go on trading there yourself. If not, the key may"
        " be stolen."
    )
    command = "mandate unfreeze, or mandate revoke if it was not you"
    return Alert("urgent", "frozen", "An outside trade has frozen trading", text, command)


def _about_event(entry: EventEntry, now_ms: int) -> Alert:
    return _dated(event_alert(entry.event, entry.detail), entry, now_ms)


def _dated(alert: Alert, entry: EventEntry, now_ms: int) -> Alert:
    """An event from a time with no alerts process must not read as news."""
    if now_ms - entry.at_ms < MINUTE_MS:
        return alert
    return replace(alert, text=f"This happened earlier, at {iso_time(entry.at_ms)}. {alert.text}")


class JournalWatch:
    def __init__(self, home: Home, state: State, outbox: Outbox, sent: SentOrders) -> None:
        self._home, self._state, self._outbox, self._sent = home, state, outbox, sent
        self._settings = SettingsWatch(home)
        self._exits: OrderedDict[int, RequestEntry] = OrderedDict()  # Those not answered yet.
        self._failed_exits: dict[str, tuple[int, Alert]] = {}  # By market, with the time.
        self._outside_trade: str | None = None  # The newest that the owner does not know of.
        self.began_ms = 0
        self.is_readable, self.replaces_a_lost_one = True, False

    def read(self, now_ms: int) -> None:
        try:
            with journal_file.opened(self._home) as journal:
                self._read_new(journal, now_ms)
                self._check_unsettled(journal, now_ms)
                self._summarise(journal, now_ms)
            self.is_readable = True
        except MandateError as error:
            self.is_readable, title = False, "The journal cannot be read"
            alert = Alert("urgent", "journal-unreadable", title, error.message, "mandate doctor")
            self._outbox.tell_once(f"{alert.code} {now_ms // DAY_MS}", alert)
        for market, (at_ms, alert) in list(self._failed_exits.items()):
            if now_ms - at_ms >= _EXIT_RETRY_MS:
                del self._failed_exits[market]
                self._outbox.tell(alert)

    def recall(self, cloid: str) -> None:
        """Loads the orders that had this cloid, however long ago they were sent."""
        with suppress(MandateError), journal_file.opened(self._home) as journal:
            for seq, entry in journal.about_cloid(cloid):
                self._sent.take(self._state.journal_id or "", seq, entry)

    def _read_new(self, journal: JournalFile, now_ms: int) -> None:
        state, beginning = self._state, journal.beginning()
        if state.journal_id != beginning.ledger_id or journal.head()[0] < state.journal_seq:
            state.journal_id = beginning.ledger_id
            state.journal_seq = journal.last_seq_before(state.venue_checked_ms)
        seq = state.journal_seq
        if not self.began_ms:  # The venue will show again some orders from before this start.
            seq = min(seq, journal.last_seq_before(state.venue_checked_ms - MINUTE_MS))
        self.began_ms, self.replaces_a_lost_one = beginning.at_ms, journal.replaces_a_lost_one()
        while page := journal.after(seq, _PAGE):
            for seq, entry in page:
                self._sent.take(beginning.ledger_id, seq, entry)
                self._sent.outside.take(entry)
                if seq > state.journal_seq:
                    state.journal_seq = seq
                    self._take(seq, entry, now_ms)

    def _take(self, seq: int, entry: Entry, now_ms: int) -> None:
        is_change = entry.at_ms > self.began_ms + _FIRST_START_MS
        match entry:
            case MandateEntry() | EventEntry(event="policy"):
                alert = self._settings.change(is_mandate=isinstance(entry, MandateEntry))
                if is_change:
                    self._outbox.tell(alert)
            case EventEntry(event=event) if event == TRADE_EVENT:
                self._outside_trade = entry.detail
            case EventEntry(event="frozen") if self._outside_trade:
                self._outbox.tell(_dated(_freeze_for(self._outside_trade), entry, now_ms))
            case EventEntry(event=event) if event == KNOWN_EVENT:
                self._outside_trade = None
            case EventEntry(event=event) if event in LOSS_RULES:
                key = f"{event} {entry.at_ms // DAY_MS}"
                self._outbox.tell_once(key, _about_event(entry, now_ms))
            case EventEntry(event=event) if event in EVENTS and (is_change or event != "clients"):
                self._outbox.tell(_about_event(entry, now_ms))
            case UnjudgedEntry():
                self._tell_refusal(entry.client, entry.code, entry.message)
            case RequestEntry(refused=refused) if refused:
                self._tell_refusal(entry.client, refused.rule, refused.message)
            case RequestEntry(approved=approved) if approved:
                self._state.approved += 1
                if approved.is_exit:
                    self._exits[seq] = entry
                    if len(self._exits) > _PAGE:
                        self._exits.popitem(last=False)
            case AnswerEntry() if entry.outcome != "unknown" and entry.request_seq in self._exits:
                self._take_exit(self._exits.pop(entry.request_seq), entry)

    def _tell_refusal(self, client: str, rule: str, message: str) -> None:
        self._state.refused += 1
        text = f"Client {client} was refused by the rule {rule}: {message[:300]}"
        title, command = "The guardian refused a request", "mandate journal --refused"
        self._outbox.tell(Alert("warning", "refused", title, text, command, f"{client} {rule}"))

    def _take_exit(self, request: RequestEntry, entry: AnswerEntry) -> None:
        orders, answer = orders_of(request.action), entry.answer
        if not orders:  # The error of a single cancel only says that its order has already ended.
            refusal = {"error": answer.response} if answer.status == "err" else None
            self._note_exit(entry, "", refusal)
        for order, status in zip(orders, itemise(answer, len(orders)), strict=True):
            market = request.situation.markets.get(order.asset)
            self._note_exit(entry, market.name if market else "", status)

    def _note_exit(self, entry: AnswerEntry, market: str, status: dict[str, str] | None) -> None:
        reason = str(status["error"]) if status and is_error(status) else None
        if reason is None or any(words in reason for words in _HARMLESS):
            self._failed_exits.pop(market, None)
            return
        what = f"An exit in {market}" if market else "A cancel or another exit"
        text = f"{what} by client {entry.client} failed, and none has passed since: {reason[:300]}"
        alert = Alert("urgent", "exit-failed", "An exit has failed", text, STATUS, market)
        self._failed_exits.setdefault(market, (entry.at_ms, alert))

    def _check_unsettled(self, journal: JournalFile, now_ms: int) -> None:
        for seq, entry in journal.unsettled():
            if isinstance(entry, RequestEntry) and now_ms - entry.at_ms > _UNKNOWN_MS:
                text = f"The venue has not said what became of entry {seq}, from {entry.client}."
                title = "A request's outcome is still unknown"
                alert = Alert("urgent", "outcome-unknown", title, text, "mandate journal")
                self._outbox.tell_once(f"{alert.code} {seq}", alert)

    def _summarise(self, journal: JournalFile, now_ms: int) -> None:
        state, day = self._state, now_ms // DAY_MS
        if state.summary_day and day > state.summary_day:
            seq, head = journal.head()
            text = (
                f"Since the last summary the guardian approved {state.approved} requests and"
                f" refused {state.refused}. The journal's entry {seq} has the hash {head.hex()}."
                " Keep this message: it shows if the journal is rewritten later."
            )
            self._outbox.tell(Alert("quiet", "summary", "Daily summary", text, "mandate report"))
            state.approved = state.refused = 0
        state.summary_day = day
