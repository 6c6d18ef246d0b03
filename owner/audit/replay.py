"""Does again what each entry says the guardian did: the verdict, the count and the anchor."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from account.statuses import statuses_of
from journal.entries import (
    NO_USAGE,
    AnswerEntry,
    CarriedUsage,
    EventEntry,
    MandateEntry,
    RequestEntry,
    Row,
    anchor_cloid,
    plus,
)
from journal.records import Record
from mandate.actions import CLOID_PREFIX, Place, orders_of
from mandate.errors import MandateError
from mandate.refusal import Refused
from mandate.situation import Usage, account_usage
from mandate.terms import DAY_MS, Terms, iso_time, plain
from mandate.verdict import judge
from mandate.verification import Mandate, verify_document
from owner.audit.chain import Chain
from owner.audit.mandates import Mandates
from owner.audit.matching import Matching
from owner.audit.placers import Placers
from owner.audit.report import Code, Report
from owner.audit.settings import JournaledSettings

MAX_UNANSWERED = 2000  # Far more than a guardian ever has in flight.


class Replay:
    def __init__(self, mandates: Mandates, matching: Matching, report: Report) -> None:
        self._mandates, self._matching, self._report = mandates, matching, report
        self.chain = Chain(report)
        self._settings = JournaledSettings(report)
        self._placers = Placers(report)
        self._unanswered: dict[int, RequestEntry] = {}
        self._usage: dict[tuple[str, int], dict[str, Usage]] = {}  # By account and day, by client.
        self._spent_at_ms: int | None = None

    def run(self, rows: Iterable[Row]) -> None:
        for seq, previous, entry in self.chain.walk(rows):
            match entry:
                case MandateEntry():
                    self._adopt(seq, entry)
                case RequestEntry():
                    self._request(seq, previous, entry)
                case AnswerEntry():
                    self._answer(seq, entry)
                case EventEntry(event="new-ledger"):
                    self._spent_at_ms = entry.at_ms
                    text = f"A ledger was lost, and this one took over at {iso_time(entry.at_ms)}."
                    self._report.note("new-ledger", f"{text} It lacks the old one's orders.")
                case EventEntry(event="usage-carried", detail=str(detail)):
                    with suppress(msgspec.DecodeError):  # Then the next verdict's usage differs.
                        of = msgspec.json.decode(detail, type=CarriedUsage)
                        by_client = self._usage.setdefault((of.account, of.day), {})
                        by_client[of.client] = plus(by_client.get(of.client, NO_USAGE), of.usage)
                case EventEntry():
                    self._settings.take(seq, entry)
        while self._unanswered:
            self._stop_waiting()

    def _adopt(self, seq: int, entry: MandateEntry) -> None:
        try:
            mandate = verify_document(entry.document, self._mandates.owner)
            self._mandates.add(mandate)
        except MandateError as error:
            self._report.find(Code.BAD_MANDATE, f"entry {seq}: {error.message}", entry=seq)
        else:
            self._mandates.adopted_ms.setdefault(mandate.terms.nonce, entry.at_ms)

    def _request(self, seq: int, previous: bytes | None, entry: RequestEntry) -> None:
        if mandate := self._cited(seq, entry):
            self._report.verdicts += 1
            if fault := _verdict_fault(entry, mandate):
                self._report.find(Code.VERDICT_DIFFERS, f"entry {seq} {fault}", entry=seq)
            self._check_usage(seq, entry, mandate.terms)
        if self.chain.sound:  # Otherwise an event may be missing or changed, which is reported.
            self._settings.check(seq, entry)
            self._placers.check(seq, entry)
        if previous is not None:
            self._check_anchors(seq, previous, entry)
        if entry.approved:
            self._count(entry, entry.usage(), 1)
            self._placers.take_request(entry)
            self._unanswered[seq] = entry
            if len(self._unanswered) > MAX_UNANSWERED:
                self._stop_waiting()

    def _cited(self, seq: int, entry: RequestEntry) -> Mandate | None:
        mandate = self._mandates.by_nonce.get(entry.mandate)
        newest = max(self._mandates.adopted_ms, default=0)
        if mandate is None:
            fault = "which is not among those that the owner signed"
        elif entry.mandate < newest and entry.approved and not entry.approved.is_exit:
            fault = f"which mandate {newest} had replaced"
        else:
            return mandate
        message = f"entry {seq} was judged by mandate {entry.mandate}, {fault}"
        self._report.find(Code.BAD_MANDATE, message, entry=seq)
        return mandate

    def _check_usage(self, seq: int, entry: RequestEntry, terms: Terms) -> None:
        situation = entry.situation
        if not self.chain.whole or situation.unreadable is not None:  # Then nothing may open.
            return
        by_client = self._usage.get((entry.account, entry.at_ms // DAY_MS), {})
        total = account_usage(by_client, terms, entry.at_ms, self._spent_at_ms)
        for whose, read, due in (
            ("the account", situation.usage, total),
            ("its client", situation.client_usage, by_client.get(entry.client, NO_USAGE)),
        ):
            if read != due:
                message = (
                    f"entry {seq} was judged as if {whose} had used {_spell(read)} that day;"
                    f" the entries before it add up to {_spell(due)}"
                )
                self._report.find(Code.USAGE_DIFFERS, message, entry=seq)
                return

    def _check_anchors(self, seq: int, previous: bytes, entry: RequestEntry) -> None:
        for index, order in enumerate(orders_of(entry.action)):
            if not order.cloid or not order.cloid.startswith(CLOID_PREFIX):
                continue
            if order.cloid == anchor_cloid(previous, bytes(entry.request), entry.client, index):
                if self._matching.confirm_anchor(order.cloid) and self.chain.sound:
                    self._report.anchored_through = seq - 1
            # A modify may carry the live order's cloid, and a refused request anything.
            elif isinstance(entry.action, Place) and (entry.approved or entry.rules == 1):
                message = f"the cloid in entry {seq} was not made from this chain and this request"
                self._report.find(Code.ANCHOR_MISMATCH, message, entry=seq)
                return

    def _answer(self, seq: int, answer: AnswerEntry) -> None:
        if (request := self._unanswered.get(answer.request_seq)) is None:
            if self.chain.whole:
                message = f"entry {seq} answers entry {answer.request_seq}, which awaits no answer"
                self._report.find(Code.USAGE_DIFFERS, message, entry=seq)
            return
        statuses = statuses_of(answer.answer, len(orders_of(request.action)))
        definite = answer.outcome in ("answered", "not-sent")
        values = request.approved.openings_usd if request.approved else ()
        rejected = [i for i, status in enumerate(statuses[: len(values)]) if status.error]
        if answer.given_back != (due := request.usage(rejected if definite else [])):
            message = f"entry {seq} gives back {_spell(answer.given_back)}, not {_spell(due)}"
            self._report.find(Code.USAGE_DIFFERS, message, entry=seq)
        self._count(request, answer.given_back, -1)
        if definite:
            self._placers.take_answer(request, statuses)
        if answer.outcome != "unknown":
            del self._unanswered[answer.request_seq]
            self._matching.take(Record(answer.request_seq, request, answer))

    def _stop_waiting(self) -> None:
        seq = next(iter(self._unanswered))
        self._matching.take(Record(seq, self._unanswered.pop(seq)))

    def _count(self, entry: RequestEntry, usage: Usage, sign: int) -> None:
        if usage.orders:
            by_client = self._usage.setdefault((entry.account, entry.at_ms // DAY_MS), {})
            by_client[entry.client] = plus(by_client.get(entry.client, NO_USAGE), usage, sign)


def _verdict_fault(entry: RequestEntry, mandate: Mandate) -> str | None:
    if entry.at_ms != entry.situation.now_ms or entry.account != mandate.terms.account.lower():
        return "is counted towards another time or account than it was judged for"
    if not all(order.cloid for order in orders_of(entry.action)):
        return "has an order with no cloid, which no guardian sends"
    try:
        asked = entry.original or entry.action
        verdict = judge(asked, entry.vault_address, mandate, entry.situation, version=entry.rules)
    except ArithmeticError:
        return "records readings that cannot be judged"
    except MandateError as error:
        return f"cannot be replayed: {error.message}; {error.hint}"
    if isinstance(verdict, Refused):  # By rule alone, since a later version may word it otherwise.
        if entry.approved is None and entry.refused and entry.refused.rule == verdict.rule:
            return None
        return f"should have been refused as {verdict.rule}: {verdict.message}"
    if entry.refused:
        return f"was refused as {entry.refused.rule}, but passes every rule"
    if entry.rules > 1 and entry.expires_after_ms != verdict.expires_ms:
        return "was signed with another expiry than the verdict gives"
    if entry.rules > 3 and entry.action != verdict.action:
        return "records another action than the verdict approves"
    return None if entry.approved == verdict else "records another approval than the verdict gives"


def _spell(usage: Usage) -> str:
    return f"{usage.orders} openings and {plain(usage.notional_usd)} USD"
