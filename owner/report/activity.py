"""What the journal adds to a report: who sent each order, the refusals, and each limit's use.

It is read one entry at a time. What is kept grows with the days, never with the entries.
"""

import re
from decimal import Decimal

import msgspec

from account.profit import Profit
from journal.counts import fact_name
from journal.entries import (
    EventEntry,
    MandateEntry,
    RequestEntry,
    UnjudgedEntry,
)
from journal.reader import Journal
from journal.records import Record
from mandate.actions import orders_of
from mandate.errors import printable
from mandate.limits import LIMITS
from mandate.narrowing import Layers, Narrowing, layers_of
from mandate.senders import BACKSTOP, GUARDIAN
from mandate.terms import DAY_MS, spell_time
from mandate.use import Use as Measure
from owner.audit.mandates import Mandates
from owner.audit.matching import Matching
from owner.journal import reason_of
from owner.report.limit_use import measure
from owner.report.result import LOSS_EVENTS, Approach, Refusals, Report, Sender, Use, day_of

_REACHED = re.compile(r"reached ([0-9.]+) USD, and the limit is ([0-9.]+) USD")
_NO_POLICY = Narrowing()


class _OwnRequest(msgspec.Struct):
    reason: str = GUARDIAN


class _Count(msgspec.Struct):
    profit: Profit


class Activity:
    def __init__(self, report: Report, mandates: Mandates, matching: Matching) -> None:
        self._report, self._mandates, self._matching = report, mandates, matching
        self._peaks: dict[str, dict[int, Use]] = {name: {} for name in LIMITS}  # Then by day.
        self._largest: dict[str, Use] = {}
        self._policy = _NO_POLICY  # As the last request read it.
        self._limits: dict[int, Layers] = {}  # The account's, by the last entry of each day.
        self.began_ms: list[int] = []  # When the guardian began to count in some market.
        self._is_resuming = False  # After a lost ledger, the next count goes on from the last.
        # Who last opened before the period, by market and whether it bought.
        self.earlier_openers: dict[tuple[str, bool], str] = {}

    def read(self, journal: Journal) -> None:
        """Entries before the period are matched too, since their orders may fill in it."""
        unsettled: dict[int, Record] = {}
        for seq, entry, record in journal.follow():
            if record and record.is_unsettled():
                unsettled[record.seq] = record
            elif record and unsettled.pop(record.seq, None):
                self._matching.take(record)
            match entry:
                case RequestEntry():
                    self._request(seq, entry)
                case UnjudgedEntry() if self._is_wanted(entry):
                    self._count_refusal(entry.code, entry.at_ms, entry.message)
                case MandateEntry():
                    self._mandates.adopted_ms.setdefault(entry.nonce, entry.at_ms)
                    self._note_limits(entry.nonce, entry.at_ms)
                case EventEntry():
                    self._event(seq, entry)
        for record in unsettled.values():
            self._matching.take(record)
        for account in self._mandates.accounts:
            if count := journal.load(fact_name(account), _Count):
                self._take_worst_losses(count.profit)
        for name, peaks in self._peaks.items():
            if days := {day_of(use.time_ms): use for _, use in sorted(peaks.items())}:
                nearest = max(days.values(), key=lambda use: use.share)
                self._report.limits[LIMITS[name].flag] = Approach(
                    nearest, days, self._largest[name]
                )

    def _event(self, seq: int, entry: EventEntry) -> None:
        report, when, said = self._report, spell_time(entry.at_ms), printable(entry.detail or "")
        if entry.event == "count-began":
            if not self._is_resuming:
                self.began_ms.append(entry.at_ms)
            self._is_resuming = False
        elif entry.event == "new-ledger":
            self._is_resuming = True
            if entry.at_ms > report.since_ms:
                report.notes[entry.event] = (
                    f"A ledger was lost, and this one took over at {when}."
                    " The guardian's earlier trades show as not in the journal."
                )
        elif not report.since_ms <= entry.at_ms < report.until_ms:
            return
        elif entry.event == "close-out-began":
            report.notes["close-out"] = f"A close-out began at {when}. The journal says: {said}."
        elif name := LOSS_EVENTS.get(entry.event):
            report.notes[entry.event] = (
                f"The account reached {LIMITS[name].flag}, most recently at {when}."
                f" The journal says: {said}."
            )
            if (figures := _REACHED.search(said)) and (limits := self._limits_on(entry.at_ms)):
                used, limit = map(Decimal, figures.groups())
                use = Measure(limit, limits.narrowest[name][1], used)
                self._take_use(name, use, entry.at_ms, seq)

    def _take_worst_losses(self, profit: Profit) -> None:
        """A price can bring a loss while no request is judged, so no entry shows it."""
        report = self._report
        for day, (term_usd, daily_usd) in profit.worst_by_day.items():
            at_ms = max(day * DAY_MS, report.since_ms)
            is_in_period = at_ms // DAY_MS == day and at_ms < report.until_ms
            if is_in_period and (limits := self._limits_on(at_ms)):
                losses = {"max_loss_usd": term_usd, "max_daily_loss_usd": daily_usd}
                if limits.format == 1:  # Its daily limit measures another loss.
                    del losses["max_daily_loss_usd"]
                for name, used in losses.items():
                    self._take_use(name, Measure(*limits.narrowest[name], used), at_ms, None)

    def _note_limits(self, nonce: int, at_ms: int) -> None:
        if mandate := self._mandates.by_nonce.get(nonce):
            self._limits[at_ms // DAY_MS] = layers_of(mandate.terms, self._policy, _NO_POLICY)

    def _limits_on(self, at_ms: int) -> Layers | None:
        days = (day for day in self._limits if day <= at_ms // DAY_MS)
        return self._limits.get(max(days, default=-1))

    def _is_wanted(self, entry: RequestEntry | UnjudgedEntry) -> bool:
        report = self._report
        in_period = report.since_ms <= entry.at_ms < report.until_ms
        return in_period and report.client in (None, entry.client)

    def _request(self, seq: int, entry: RequestEntry) -> None:
        self._policy = entry.situation.policy
        self._note_limits(entry.mandate, entry.at_ms)
        if entry.approved and entry.at_ms < self._report.history_from_ms:
            for order in orders_of(entry.action):
                if not order.reduce_only and (market := entry.situation.markets[order.asset]):
                    self.earlier_openers[market.name, order.is_buy] = entry.client
        if not self._is_wanted(entry):
            return
        if entry.refused:
            self._count_refusal(entry.refused.rule, entry.at_ms, entry.refused.message)
        if (mandate := self._mandates.by_nonce.get(entry.mandate)) is None:
            self._report.notes["unknown-mandate"] = (
                f"Entry {seq} cites a mandate that this home lacks, so its use of the limits is"
                " left out. Run `mandate audit`."
            )
            return
        for name, use in measure(entry, mandate):
            self._take_use(name, use, entry.at_ms, seq)

    def _take_use(self, name: str, use: Measure, at_ms: int, seq: int | None) -> None:
        peaks, day = self._peaks[name], at_ms // DAY_MS
        if not use.limit:
            return
        seen = Use(use.used, Decimal(use.limit), use.source, at_ms, seq)
        peaks[day] = max(peaks.get(day, seen), seen, key=lambda each: each.share)
        largest = self._largest.get(name, seen)
        self._largest[name] = max(largest, seen, key=lambda each: round(each.used, 2))

    def _count_refusal(self, rule: str, at_ms: int, message: str) -> None:
        refusals = self._report.refusals.setdefault(str(rule), Refusals())
        refusals.count += 1
        refusals.last_ms, refusals.last_message = at_ms, message


def sender_of(entry: RequestEntry) -> Sender:
    if entry.client == BACKSTOP:
        return Sender(entry.client, cause="backstop")
    if entry.client == GUARDIAN:
        asked = msgspec.json.decode(entry.request, type=_OwnRequest)
        return Sender(entry.client, cause=asked.reason)
    return Sender(entry.client, reason_of(entry))
