"""The one path to the key. `_judge_record_sign_send` is all of it."""

import asyncio

import msgspec

from agentkey.key import AgentKey, Recorded
from guardian.budget import Budget, Use
from guardian.journal.entries import AnswerEntry, Outcome, RequestEntry
from guardian.journal.writer import Ledger
from guardian.request import DONE, UNKNOWN, Record, Request
from guardian.signing.gate import Gate
from guardian.signing.in_flight import InFlight
from guardian.signing.situation import FreedCloids, SituationBuilder
from guardian.supervisor import Supervisor
from mandate.actions import assets_of
from mandate.errors import MandateError
from mandate.narrowing import describe_limits
from mandate.refusal import Refused, Rule
from mandate.terms import DAY_MS
from mandate.verdict import RULES_VERSION, Approved, judge
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.shapes import Answer
from venue.weights import action_weight

SETTLE_WAIT_SECONDS = 2  # A send takes 5 s at most, and clients give up after 10 s.
_UNRECORDED = Answer("err", "state-unreadable: the ledger cannot be written")


class SigningPipeline:
    def __init__(
        self,
        key: AgentKey,
        venue: Venue,
        situations: SituationBuilder,
        ledger: Ledger,
        budget: Budget,
        supervisor: Supervisor,
    ) -> None:
        self._key, self._venue, self._situations = key, venue, situations
        self._ledger, self._budget, self._supervisor = ledger, budget, supervisor
        self._settings, self._account = situations.settings, situations.account
        self.gate = Gate()
        self._under_way: dict[str, asyncio.Event] = {}  # By idempotency key.
        self._settling: dict[int, asyncio.Future[Record]] = {}  # By the request's entry.
        for record in ledger.unsettled():
            self._settle_later(record, InFlight.begin(record.request, self._account))

    async def _judge_record_sign_send(self, request: Request) -> Record:
        # 1. Judge. Nothing waits between the verdict and the count in step 2, so two orders
        # cannot spend the same headroom.
        entry = await self.preview(request)
        if (approved := entry.approved) is None or entry.nonce is None:
            return self._ledger.append_request(entry)
        if not approved.needs_sending:
            return self._record_answer(self._ledger.append_request(entry), "not-sent", DONE, [])
        self._charge(approved)

        # 2. Record. An opening must be on disk before it is signed. A full disk stops no exit.
        record = self._ledger.append_request(entry)
        flight = InFlight.begin(entry, self._account)
        if not await self._ledger.synced() and not approved.is_exit:
            return self._conclude(record, flight, "not-sent", _UNRECORDED)

        # 3. Sign the very action that the verdict approved.
        body = self._key.sign(Recorded(approved, entry.nonce, self._settings.mandate.terms.network))

        # 4. Send. If the answer is lost, ask the venue what happened; never sign it again.
        try:
            return self._conclude(record, flight, "answered", await self._venue.exchange(body))
        except VenueUnreachable as error:
            if not error.maybe_done:
                unsent = Answer("err", f"venue-unreachable: {error.message}")
                return self._conclude(record, flight, "not-sent", unsent)
        self._settle_later(record, flight)
        return self._conclude(record, flight, "unknown", UNKNOWN)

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
        freed: FreedCloids = {}
        for _ in range(2):  # Fetching what one rule lacks can bring another rule to light.
            entry = self._judge(request, freed)
            rule = entry.refused.rule if entry.refused else None
            if not rule or not await self._situations.refresh_missing(request.build(), rule, freed):
                return entry
            self._settings.refresh()
            if rule is Rule.STALE_DATA:
                break
        return self._judge(request, freed)

    def replace_key(self, key: AgentKey) -> None:
        self._key = key

    async def _once(self, request: Request) -> Record:
        """A repeated request waits for the first one, and gets its record."""
        key, done = request.idempotency_key or "", asyncio.Event()
        while key and key in self._under_way:
            await self._under_way[key].wait()
        if key and (first := self._ledger.record_of(key)):
            return first
        self._under_way[key] = done
        try:
            async with self.gate:
                return await self._judge_record_sign_send(request)
        finally:
            self._under_way.pop(key, None)
            done.set()

    def _judge(self, request: Request, freed: FreedCloids) -> RequestEntry:
        mandate = self._settings.mandate
        limits = describe_limits(self._settings.limits(request.client))
        action, situation = self._situations.of_request(request, freed)
        verdict = judge(action, request.vault_address, mandate, situation)
        approved = verdict if isinstance(verdict, Approved) else None
        return RequestEntry(
            at_ms=situation.now_ms,
            client=request.client,
            account=self._account.address,
            key=request.idempotency_key,
            request=msgspec.Raw(request.asked),
            action=action,
            vault_address=request.vault_address,
            mandate=mandate.terms.nonce,
            limits=msgspec.Raw(msgspec.json.encode(limits)),
            situation=situation,
            approved=approved,
            refused=verdict if isinstance(verdict, Refused) else None,
            nonce=self._next_nonce(situation.now_ms) if approved else None,
            expires_after_ms=approved.expires_ms if approved else None,
            rules=RULES_VERSION,
        )

    def _next_nonce(self, now_ms: int) -> int:
        last: int = self._ledger.fact("nonce") or 0
        # The last nonce is a day or more ahead, as after a start with a wrong local clock.
        # The venue would reject every later one, even for exits.
        if self._account.clock.reported_ms is not None and last >= now_ms + DAY_MS:
            return now_ms
        return max(now_ms, last + 1)

    def _charge(self, approved: Approved) -> None:
        use = Use.EXITS if approved.is_exit else Use.OPENINGS
        if not self._budget.take(use, action_weight(len(assets_of(approved.action)))):
            message = "the venue's request budget is nearly spent, and the rest is kept for exits"
            raise MandateError("rate-limited", message, "wait a minute")

    def _conclude(
        self, record: Record, flight: InFlight, outcome: Outcome, answer: Answer
    ) -> Record:
        rejected = flight.in_doubt() if outcome == "unknown" else flight.land(answer)
        # An outcome that we worked out ourselves gives no headroom back.
        return self._record_answer(
            record, outcome, answer, [] if outcome == "settled" else rejected
        )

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
            answer = await flight.settle(self._situations.sync.reader.venue)
            settled = self._conclude(record, flight, "settled", answer)
            self._settling.pop(record.seq).set_result(settled)

        self._settling[record.seq] = asyncio.Future()
        self._supervisor.start("settling a doubtful request", settle)
