"""The one path to the key. `_judge_record_sign_send` is all of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from account import events
from account.clock import NEVER
from account.events import Kind
from account.settings import Settings
from account.shapes import DONE, Answer
from account.statuses import statuses_of
from agentkey.key import AgentKey, Recorded
from guardian.budget import Demand
from guardian.keeper import Keeper
from guardian.live import as_sent
from guardian.outside.watch import OutsideTrades
from guardian.readings.sync import AccountSync
from guardian.request import UNKNOWN_EXIT, Request
from guardian.settings import OwnerSettings
from guardian.signing.judging import Hearing
from guardian.signing.settling import settle
from guardian.supervisor import Supervisor
from journal.entries import AnswerEntry, Outcome, RequestEntry
from journal.recent import RecentSends
from journal.records import UNKNOWN, Record
from journal.writer import Ledger
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.terms import DAY_MS
from venue.client import Sending, Venue
from venue.errors import VenueUnreachable

SETTLE_WAIT_SECONDS = 2  # A send takes 5 s at most, and clients give up after 10 s.
_HOLD_SECONDS = 3  # The longest that an opening waits for the start or a rotation.
_KEY_IS_UNKNOWN = ("API Wallet", "Must deposit before")  # How the venue refuses a removed key.
_UNRECORDED = Answer("err", "state-unreadable: the ledger cannot be written, or the disk is slow")
_UNCOVERED = Answer("err", "stale-data: the stop that must cover this is not placed; try again")
_OVERTAKEN = Answer("err", "stale-data: the owner's settings changed just now; send a new request")


class SigningPipeline:
    def __init__(
        self,
        key: AgentKey,
        venue: Venue,
        sync: AccountSync,
        settings: OwnerSettings,
        outside: OutsideTrades,
        ledger: Ledger,
        recent: RecentSends,
        supervisor: Supervisor,
    ) -> None:
        self._key, self._venue, self._sync, self._live = key, venue, sync, sync.live
        self._settings, self._ledger, self._recent = settings, ledger, recent
        self._budget, self._supervisor = sync.reader.budget, supervisor
        self._hearing = partial(
            Hearing, sync=sync, ledger=ledger, outside=outside, supervisor=supervisor
        )
        self.keeper = Keeper(self.submit, self._live, sync, supervisor)
        self._next_key: AgentKey | None = None  # Set while a rotation's outcome is not known.
        self.openings_allowed = asyncio.Event()  # Cleared during the start and a rotation.
        self._under_way: dict[str, asyncio.Event] = {}  # By idempotency key.
        self._settling: dict[int, asyncio.Future[Record]] = {}  # By the request's entry.

    async def _judge_record_sign_send(self, request: Request) -> Record:
        # 1. Judge. There is no `await` between the verdict and the count in step 2, so two orders
        # cannot both use what is left of a limit.
        entry = await (hearing := self._hearing(request)).verdict()
        if entry.approved and hearing.cuts:  # It assumed a leverage which the venue lacks.
            await self.keeper.lower_leverage(hearing.cuts)
            entry, _ = hearing.judge()
        if (approved := entry.approved) is None or entry.nonce is None:
            return self._ledger.append_request(entry)
        if not approved.needs_sending:
            return self._record_answer(self._ledger.append_request(entry), "not-sent", DONE, [])
        self._budget.set_clients(self._settings.count_clients())
        demand = Demand.of(approved, request.client, self._live.account)
        self._budget.admit(replace(demand, is_exit=False) if request.is_optional else demand)

        # 2. Record. An opening must be on disk before it is signed. An exit waits for no disk.
        judged_by = None if approved.is_exit else _permission(self._live.account.settings, entry)
        record = self._ledger.append_request(entry)
        self._live.apply(as_sent(record))

        def is_allowed() -> bool:
            return (
                approved.is_exit
                or _permission(self._live.current(recount=False).settings, entry) == judged_by
            )

        # The stop that an opening needs leaves first. Nothing waits for its answer.
        if any(approved.openings_usd) and not await self.keeper.until_covered():
            return self._conclude(record, "not-sent", _UNCOVERED)
        if not approved.is_exit and not await self._ledger.synced():
            return self._conclude(record, "not-sent", _UNRECORDED)
        if not is_allowed():
            return self._conclude(record, "not-sent", _OVERTAKEN)
        self._recent.add(self._ledger.fact("nonce"), entry.key)  # An exit may have overtaken it.

        # 3. Sign the very action that the verdict approved, and 4. send it.
        sending = Sending(is_allowed, request.on_written)
        recorded = Recorded(approved, entry.nonce, self._settings.mandate.terms.network)
        try:
            answer = await self._venue.exchange((key := self._key).sign(recorded), sending)
            # During a rotation the venue may have dropped that key. Then nothing was done, and
            # nothing that it signed can be done later, so an exit is safe to sign with the new one.
            newest = self._next_key or self._key
            if approved.is_exit and newest is not key and answer.says(*_KEY_IS_UNKNOWN):
                answer = await self._venue.exchange(newest.sign(recorded))
            if not answer.says("duplicate nonce"):  # Otherwise the network delivered it twice.
                return self._conclude(record, "answered", answer)
        except VenueUnreachable as error:
            if not error.maybe_done:
                unsent = Answer("err", f"venue-unreachable: {error.message}")
                return self._conclude(record, "not-sent", unsent)
        self._settle_later(record)  # Ask the venue what happened. Never sign it again.
        return self._conclude(record, "unknown", UNKNOWN_EXIT if approved.is_exit else UNKNOWN)

    async def submit(self, request: Request) -> Record:
        """Raises `MandateError` only if nothing was judged, counted or sent."""
        try:
            with self._supervisor.watching("a request"):
                record = await self._once(request)
        except MandateError as error:
            now_ms = self._live.account.clock.now_ms()
            self._ledger.append_unjudged(now_ms, request.client, request.asked, error)
            raise
        if settling := self._settling.get(record.seq):
            await asyncio.wait([settling], timeout=SETTLE_WAIT_SECONDS)
        return settling.result() if settling and settling.done() else record

    async def preview(self, request: Request) -> RequestEntry:
        """The verdict, as an entry that is not recorded yet."""
        return await self._hearing(request).verdict()

    def resume(self, records: list[Record]) -> None:
        """After a start, counts what an earlier run sent, and settles what it never heard about."""
        last, now_ms = self._recent.earlier_nonce, self._live.account.clock.now_ms()
        if (self._ledger.fact("nonce") or 0) < last < now_ms + DAY_MS:  # The ledger has lost it.
            self._ledger.set_fact("nonce", last)
        for record in (each for each in records if each.request.account == self._live.address):
            self._live.apply(as_sent(record, is_resumed=True))
            if record.answer is None or record.answer.outcome == "unknown":
                self._settle_later(record)
            else:  # A "settled" outcome is our own inference, so the venue is asked again.
                is_definite = record.answer.outcome != "settled"
                answer = record.answer.answer if is_definite else Answer("ok", None)
                self._live.apply(events.Answered(record.seq, answer))

    def expect_key(self, key: AgentKey) -> None:
        self._next_key = key

    def replace_key(self, key: AgentKey) -> None:
        self._key, self._next_key = key, None

    async def _once(self, request: Request) -> Record:
        """A repeated request waits for the first one, and gets its record."""
        key, done = request.idempotency_key or "", asyncio.Event()
        while key and key in self._under_way:
            await self._under_way[key].wait()
        if key and (first := self._ledger.record_of(key)):
            return first
        if key and self._recent.was_sent_earlier(key):
            message = "an earlier run sent this request, and the record of its answer is lost"
            hint = "read the account, and send a new request if one is still needed"
            raise MandateError("outcome-unknown", message, hint)
        self._under_way[key] = done
        try:
            if not self.openings_allowed.is_set() and _has_opening(request):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HOLD_SECONDS):
                        await self.openings_allowed.wait()
            async with self.keeper.turn_of(request):
                return await self._judge_record_sign_send(request)
        finally:
            self._under_way.pop(key, None)
            done.set()

    def _conclude(self, record: Record, outcome: Outcome, answer: Answer) -> Record:
        if answer.says(*_KEY_IS_UNKNOWN):  # So that /health asks the venue again.
            self._live.apply(events.Dated(Kind.AGENTS, "", NEVER))
        is_definite, rejected = outcome in ("answered", "not-sent"), []
        if outcome != "unknown":
            self._live.apply(events.Answered(record.seq, answer if is_definite else None))
        if is_definite:
            statuses = statuses_of(answer, len(orders_of(record.request.action)))
            rejected = [index for index, status in enumerate(statuses) if status.kind == "error"]
        return self._record_answer(record, outcome, answer, rejected)

    def _record_answer(
        self, record: Record, outcome: Outcome, answer: Answer, rejected: list[int]
    ) -> Record:
        entry = AnswerEntry(
            at_ms=self._live.account.clock.now_ms(),
            client=record.request.client,
            request_seq=record.seq,
            outcome=outcome,
            answer=answer,
            given_back=record.request.usage(rejected),
        )
        return self._ledger.append_answer(record, entry)

    def _settle_later(self, record: Record) -> None:
        async def ask() -> None:
            answer = await settle(self._live.account.in_flight[record.seq], self._sync.reader)
            self._settling.pop(record.seq).set_result(self._conclude(record, "settled", answer))

        self._settling[record.seq] = asyncio.Future()
        self._supervisor.start("settling a doubtful request", ask)


def _has_opening(request: Request) -> bool:
    return not all(order.reduce_only for order in orders_of(request.build()))


def _permission(settings: Settings, entry: RequestEntry) -> object:
    """An opening is sent, or sent again, only while this is as it was for its verdict."""
    frozen = settings.frozen, entry.client in settings.frozen_clients
    return settings.terms.nonce, settings.limits(entry.client).each, frozen
