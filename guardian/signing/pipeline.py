"""The one path to the key. `_judge_record_sign_send` is all of it."""

import asyncio
from contextlib import suppress

import msgspec

from account.clock import NEVER
from account.shapes import Answer
from account.state import Kind
from agentkey.clients import GUARDIAN
from agentkey.key import AgentKey, Recorded
from guardian.budget import Budget
from guardian.request import DONE, UNKNOWN, UNKNOWN_EXIT, Record, Request, act
from guardian.signing.in_flight import InFlight
from guardian.signing.leverage import Cuts, LeverageCuts, after_cuts, cuts_for
from guardian.signing.situation import FreedCloids, SituationBuilder
from guardian.supervisor import Supervisor
from journal.entries import AnswerEntry, Outcome, RequestEntry
from journal.recent import RecentSends
from journal.writer import Ledger
from mandate.actions import Action, UpdateLeverage, orders_of
from mandate.errors import MandateError
from mandate.narrowing import describe_limits
from mandate.refusal import Refused, Rule
from mandate.terms import DAY_MS
from mandate.verdict import RULES_VERSION, Approved, judge
from venue.client import Venue
from venue.errors import VenueUnreachable

_Made = set[UpdateLeverage] | None
SETTLE_WAIT_SECONDS = 2  # A send takes 5 s at most, and clients give up after 10 s.
_HOLD_SECONDS = 3  # The longest that an opening waits for the start or a rotation.
_KEY_IS_UNKNOWN = ("API Wallet", "Must deposit before")  # How the venue refuses a removed key.
_UNRECORDED = Answer("err", "state-unreadable: the ledger cannot be written, or the disk is slow")
_OVERTAKEN = Answer("err", "stale-data: the owner's settings changed just now; send a new request")


class SigningPipeline:
    def __init__(
        self,
        key: AgentKey,
        venue: Venue,
        situations: SituationBuilder,
        ledger: Ledger,
        recent: RecentSends,
        budget: Budget,
        supervisor: Supervisor,
    ) -> None:
        self._key, self._venue, self._situations = key, venue, situations
        self._ledger, self._budget, self._supervisor = ledger, budget, supervisor
        self._recent = recent
        self._settings, self._account = situations.settings, situations.account
        self._next_key: AgentKey | None = None  # Set while a rotation's outcome is not known.
        self.openings_allowed = asyncio.Event()  # Cleared during the start and a rotation.
        self._under_way: dict[str, asyncio.Event] = {}  # By idempotency key.
        self._settling: dict[int, asyncio.Future[Record]] = {}  # By the request's entry.
        self._cuts = LeverageCuts(self._set_leverage, supervisor, self._account)

    async def _judge_record_sign_send(self, request: Request) -> Record:
        # 1. Judge. There is no `await` between the verdict and the count in step 2, so two orders
        # cannot both use what is left of a limit.
        entry, cuts = await self._verdict(request)
        if entry.approved and cuts:  # That approval assumed a leverage which the venue lacks.
            made = await self._cuts.make(cuts)
            self._settings.refresh()
            entry, _ = await self._verdict(request, made)
        if (approved := entry.approved) is None or entry.nonce is None:
            return self._ledger.append_request(entry)
        if not approved.needs_sending:
            return self._record_answer(self._ledger.append_request(entry), "not-sent", DONE, [])
        self._charge(approved, request.client)

        # 2. Record. An opening must be on disk before it is signed. An exit waits for no disk.
        record = self._ledger.append_request(entry)
        flight = InFlight(record, self._account)
        if not approved.is_exit and (held_back := await self._wait_for_disk(request.client)):
            return self._conclude(record, flight, "not-sent", held_back)
        self._recent.add(self._ledger.fact("nonce"), entry.key)  # An exit may have overtaken it.

        # 3. Sign the very action that the verdict approved, and 4. send it.
        recorded = Recorded(approved, entry.nonce, self._settings.mandate.terms.network)
        try:
            answer = await self._venue.exchange((key := self._key).sign(recorded))
            # During a rotation the venue may have dropped that key. Then nothing was done, and
            # nothing that it signed can be done later, so an exit is safe to sign with the new one.
            newest = self._next_key or self._key
            if approved.is_exit and newest is not key and answer.says(*_KEY_IS_UNKNOWN):
                answer = await self._venue.exchange(newest.sign(recorded))
            if not answer.says("duplicate nonce"):  # Otherwise the network delivered it twice.
                return self._conclude(record, flight, "answered", answer)
        except VenueUnreachable as error:
            if not error.maybe_done:
                unsent = Answer("err", f"venue-unreachable: {error.message}")
                return self._conclude(record, flight, "not-sent", unsent)
        self._settle_later(record, flight)  # Ask the venue what happened. Never sign it again.
        return self._conclude(
            record, flight, "unknown", UNKNOWN_EXIT if approved.is_exit else UNKNOWN
        )

    async def submit(self, request: Request) -> Record:
        """Raises `MandateError` only if nothing was judged, counted or sent."""
        try:
            with self._supervisor.watching("a request"):
                record = await self._once(request)
        except MandateError as error:
            now_ms = self._account.clock.now_ms()
            self._ledger.append_unjudged(now_ms, request.client, request.asked, error)
            raise
        if settling := self._settling.get(record.seq):
            await asyncio.wait([settling], timeout=SETTLE_WAIT_SECONDS)
        return settling.result() if settling and settling.done() else record

    async def preview(self, request: Request) -> RequestEntry:
        """The verdict, as an entry that is not recorded yet."""
        entry, _ = await self._verdict(request)
        return entry

    def resume(self, records: list[Record]) -> None:
        """After a start, counts what an earlier run sent, and settles what it never heard about."""
        last, now_ms = self._recent.earlier_nonce, self._account.clock.now_ms()
        if (self._ledger.fact("nonce") or 0) < last < now_ms + DAY_MS:  # The ledger has lost it.
            self._ledger.set_fact("nonce", last)
        for record in records:
            if record.request.account != self._account.address:
                continue
            flight = InFlight(record, self._account, restored=True)
            if record.answer is None or record.answer.outcome == "unknown":
                self._settle_later(record, flight)
            else:  # A "settled" outcome is our own inference, so the venue is asked again.
                is_definite = record.answer.outcome != "settled"
                flight.land(record.answer.answer if is_definite else Answer("ok", None))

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
                self._settings.refresh()
            if request.client == GUARDIAN:
                return await self._judge_record_sign_send(request)
            async with self._cuts.turn_of(request.build()):
                return await self._judge_record_sign_send(request)
        finally:
            self._under_way.pop(key, None)
            done.set()

    async def _verdict(self, request: Request, made: _Made = None) -> tuple[RequestEntry, Cuts]:
        """Judges as if the cuts in leverage that it needs, or only those in `made`, were made."""
        freed: FreedCloids = {}
        # Once one rule has its reading, a later rule may turn out to lack another.
        for _ in range(2):
            entry, cuts = self._judge(request, freed, made)
            rule = entry.obstacle
            if not rule or not await self._situations.fetch_for_refusal(
                request.build(), rule, freed
            ):
                return entry, cuts
            self._settings.refresh()
            if rule in (Rule.STALE_DATA, Rule.NOT_OWN_EXIT):
                break
        return self._judge(request, freed, made)

    def _judge(
        self, request: Request, freed: FreedCloids, made: _Made
    ) -> tuple[RequestEntry, Cuts]:
        mandate, limits = self._settings.mandate, self._settings.limits(request.client)
        action, situation = self._situations.of_request(request, freed)
        cuts = cuts_for(action, situation, limits.narrowest["max_leverage"][0])
        cuts = {cut: market for cut, market in cuts.items() if made is None or cut in made}
        situation = after_cuts(situation, cuts)
        verdict = judge(action, request.vault_address, mandate, situation)
        approved = verdict if isinstance(verdict, Approved) else None
        entry = RequestEntry(
            at_ms=situation.now_ms,
            client=request.client,
            account=self._account.address,
            key=request.idempotency_key,
            request=msgspec.Raw(request.asked),
            action=approved.action if approved else action,
            original=action if approved and approved.action != action else None,
            vault_address=request.vault_address,
            mandate=mandate.terms.nonce,
            limits=msgspec.Raw(msgspec.json.encode(describe_limits(limits))),
            situation=situation,
            approved=approved,
            refused=verdict if isinstance(verdict, Refused) else None,
            nonce=self._next_nonce(situation.now_ms) if approved else None,
            expires_after_ms=approved.expires_ms if approved else None,
            rules=RULES_VERSION,
        )
        return entry, cuts

    async def _set_leverage(self, action: Action) -> Answer:
        return await act(self.submit, self._settings.mandate.terms, action, "set-leverage")

    async def _wait_for_disk(self, client: str) -> Answer | None:
        """Why the opening that was just recorded must not be sent, or None if it may."""

        def permission() -> object:
            settings = self._settings
            frozen = settings.frozen, client in settings.frozen_clients
            return settings.mandate.terms.nonce, settings.limits(client).each, frozen

        judged_by = permission()
        if not await self._ledger.synced():
            return _UNRECORDED
        self._settings.refresh()
        return None if permission() == judged_by else _OVERTAKEN

    def _next_nonce(self, now_ms: int) -> int:
        last: int = self._ledger.fact("nonce") or 0
        # The last nonce is a day or more ahead, as after a start with a wrong local clock.
        # The venue would reject every later one, even for exits.
        if self._account.clock.reported_ms is not None and last >= now_ms + DAY_MS:
            return now_ms
        return max(now_ms, last + 1)

    def _charge(self, approved: Approved, client: str) -> None:
        self._budget.set_clients(self._settings.count_clients())
        if self._budget.is_limited:
            self._budget.admit(self._situations.demand(approved, client))

    def _conclude(
        self, record: Record, flight: InFlight, outcome: Outcome, answer: Answer
    ) -> Record:
        if answer.says(*_KEY_IS_UNKNOWN):  # So that /health asks the venue again.
            self._account.stamp(Kind.AGENTS, "", NEVER)
        rejected = flight.land(answer) if outcome in ("answered", "not-sent") else []
        return self._record_answer(record, outcome, answer, rejected)

    def _record_answer(
        self, record: Record, outcome: Outcome, answer: Answer, rejected: list[int]
    ) -> Record:
        entry = AnswerEntry(
            at_ms=self._account.clock.now_ms(),
            client=record.request.client,
            request_seq=record.seq,
            outcome=outcome,
            answer=answer,
            given_back=record.request.usage(rejected),
        )
        return self._ledger.append_answer(record, entry)

    def _settle_later(self, record: Record, flight: InFlight) -> None:
        async def settle() -> None:
            answer = await flight.settle(self._situations.sync.reader)
            settled = self._conclude(record, flight, "settled", answer)
            self._settling.pop(record.seq).set_result(settled)

        self._settling[record.seq] = asyncio.Future()
        self._supervisor.start("settling a doubtful request", settle)


def _has_opening(request: Request) -> bool:
    return not all(order.reduce_only for order in orders_of(request.build()))
