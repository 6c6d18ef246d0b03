"""The one path to the key: judge, record, sign, send."""

import asyncio
from collections.abc import Callable

import msgspec

from agentkey.key import AgentKey
from guardian.account.sync import Watcher
from guardian.budget import Budget, Use
from guardian.journal.entries import CLOID_PREFIX, AnswerEntry, Outcome, RequestEntry, anchor_cloid
from guardian.journal.writer import Ledger, Record
from guardian.settings import Standing
from guardian.signing.gate import Gate
from guardian.signing.in_flight import DONE, Flight
from guardian.signing.situation import FreedCloids, Situations
from mandate.actions import Action, Place, UpdateLeverage, assets_of, orders_of, with_orders
from mandate.errors import MandateError
from mandate.refusal import Refused
from mandate.terms import DAY_MS
from mandate.verdict import ACTION_LIFE_MS, Approved, judge
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.shapes import Answer
from venue.weights import action_weight

SETTLE_WAIT_SECONDS = 2  # With the send's own five, still inside the ten that clients wait.
_UNKNOWN = Answer(
    "err",
    "outcome-unknown: the venue's answer was lost and this may have been placed."
    " Repeat the very same request to learn the outcome; do not make a new one.",
)


class Request(msgspec.Struct, frozen=True, kw_only=True):
    client: str
    asked: bytes  # JSON, for the journal.
    build: Callable[[], Action]  # Called in the same step as the verdict, so both see one mark.
    vault_address: str | None
    key: str | None = None  # A second request with this key is a repeat.
    not_after_ms: int | None = None


class Desk:
    def __init__(
        self,
        key: AgentKey,
        venue: Venue,
        standing: Standing,
        ledger: Ledger,
        watcher: Watcher,
        budget: Budget,
    ) -> None:
        self.key, self.standing, self.ledger, self.watcher = key, standing, ledger, watcher
        self.readings, self.clock = watcher.readings, watcher.readings.clock
        self.situations = Situations(standing, ledger, watcher)
        self.gate = Gate()
        self._venue, self._budget = venue, budget
        self._busy_keys: dict[str, asyncio.Event] = {}
        self._settling: dict[int, asyncio.Task[Record]] = {}
        for record in ledger.unsettled():
            self._settle_later(record, Flight.begin(record.request, self.readings))

    async def submit(self, request: Request) -> Record:
        """Raises only if nothing was judged, counted or sent."""
        try:
            record = await self._handle_once(request)
        except MandateError as error:
            self.ledger.append_unjudged(self.clock.now_ms(), request.client, request.asked, error)
            raise
        if settling := self._settling.get(record.seq):
            await asyncio.wait([settling], timeout=SETTLE_WAIT_SECONDS)
            if settling.done():
                return settling.result()
        return record

    async def preview(self, request: Request) -> RequestEntry:
        """The verdict, as an entry that is recorded nowhere. The caller must not wait after it."""
        freed: FreedCloids = {}
        for _ in range(2):  # Fetching what one rule lacks can bring another to light.
            action = request.build()
            entry = self._judge(request, action, freed)
            if not entry.refused or not await self.situations.mend(
                action, entry.refused.rule, freed
            ):
                return entry
            self.standing.refresh()
            if entry.refused.rule == "stale-data":
                break
        return self._judge(request, request.build(), freed)

    def why_exits_only(self) -> str | None:
        if not self.standing.mandate.in_force(self.clock.now_ms()):
            return "the mandate is not in force"
        return "the home is frozen" if self.standing.frozen else self.situations.problem()

    def stop(self) -> None:
        for task in self._settling.values():
            task.cancel()

    async def _handle_once(self, request: Request) -> Record:
        if (key := request.key) is None:
            return await self._handle(request)
        while busy := self._busy_keys.get(key):
            await busy.wait()
        self._busy_keys[key] = asyncio.Event()
        try:
            return self.ledger.record_of(key) or await self._handle(request)
        finally:
            self._busy_keys.pop(key).set()

    async def _handle(self, request: Request) -> Record:
        async with self.gate:
            entry = await self.preview(request)
            # Nothing waits from the verdict to the count: two orders cannot share one headroom.
            if entry.approved is None:
                return self.ledger.append_request(entry)
            if self._repeats_high_leverage(entry):
                return self._record_answer(self.ledger.append_request(entry), "not-sent", DONE, [])
            self._admit(entry.approved)
            record = self.ledger.append_request(entry)
            flight = Flight.begin(entry, self.readings)
            recorded = await self.ledger.synced()
            if not recorded and not entry.approved.is_exit:
                unsent = Answer("err", "state-unreadable: the ledger cannot be written")
                return self._conclude(record, flight, "not-sent", unsent)
            try:
                answer = await self._venue.exchange(self._signed(entry, entry.approved))
            except VenueUnreachable as error:
                if not error.maybe_done:
                    unsent = Answer("err", f"venue-unreachable: {error.message}")
                    return self._conclude(record, flight, "not-sent", unsent)
                self._settle_later(record, flight)
                return self._conclude(record, flight, "unknown", _UNKNOWN)
            return self._conclude(record, flight, "answered", answer)

    def _judge(self, request: Request, action: Action, freed: FreedCloids) -> RequestEntry:
        mandate = self.standing.mandate
        situation = self.situations.gather(request.client, action, freed)
        action = self._with_cloids(request, action)
        verdict = judge(action, request.vault_address, mandate, situation)
        approved, now_ms = verdict if isinstance(verdict, Approved) else None, situation.now_ms
        expires_ms = min(now_ms + ACTION_LIFE_MS, request.not_after_ms or 2**63)
        if approved and not approved.is_exit:  # An opening must not land after the term.
            expires_ms = min(expires_ms, mandate.terms.expires_ms)
        return RequestEntry(
            at_ms=now_ms,
            client=request.client,
            account=self.readings.account,
            key=request.key,
            request=msgspec.Raw(request.asked),
            action=action,
            vault_address=request.vault_address,
            mandate=mandate.terms.nonce,
            limits=self.standing.described_limits(request.client),
            situation=situation,
            approved=approved,
            refused=verdict if isinstance(verdict, Refused) else None,
            nonce=self._next_nonce(now_ms) if approved else None,
            expires_after_ms=expires_ms if approved else None,
        )

    def _next_nonce(self, now_ms: int) -> int:
        last: int = self.ledger.fact("nonce") or 0
        # Made under a wrong local clock and refused by the venue. Counting on would trap exits.
        if self.clock.reported_ms is not None and last >= now_ms + DAY_MS:
            return now_ms
        return max(now_ms, last + 1)

    def _repeats_high_leverage(self, entry: RequestEntry) -> bool:
        """Sent, it would change nothing, or else land after a cut and undo it."""
        if not isinstance(entry.action, UpdateLeverage):
            return False
        limit, _ = self.standing.limits(entry.client).narrowest["max_leverage"]
        return bool(entry.action.leverage > limit)

    def _signed(self, entry: RequestEntry, approved: Approved) -> dict[str, object]:
        assert entry.nonce is not None
        network, vault = self.standing.mandate.terms.network, approved.vault_address
        signature = self.key.sign(
            approved.action, network, entry.nonce, vault, entry.expires_after_ms
        )
        return {
            "action": approved.action,
            "nonce": entry.nonce,
            "signature": signature.wire(),
            "vaultAddress": vault,
            "expiresAfter": entry.expires_after_ms,
        }

    def _with_cloids(self, request: Request, action: Action) -> Action:
        orders = list(orders_of(action))
        for index, order in enumerate(orders):
            if order.cloid is None:
                cloid = anchor_cloid(self.ledger.head, request.asked, request.client, index)
                orders[index] = msgspec.structs.replace(order, cloid=cloid)
            elif order.cloid.startswith(CLOID_PREFIX):
                # ccxt's modify resends the live order's cloid. Any other would forge an anchor.
                is_live = self.readings.book.is_taken(order.cloid)
                if isinstance(action, Place) or not (is_live or self.ledger.sender_of(order.cloid)):
                    message = f"cloids that begin with {CLOID_PREFIX} are the guardian's"
                    raise MandateError("reserved-cloid", message, "choose another, or send none")
        return with_orders(action, tuple(orders))

    def _admit(self, approved: Approved) -> None:
        use = Use.EXITS if approved.is_exit else Use.OPENINGS
        if not self._budget.take(use, action_weight(len(assets_of(approved.action)))):
            message = "the venue's request budget is nearly spent, and the rest is kept for exits"
            raise MandateError("rate-limited", message, "wait a minute")

    def _conclude(self, record: Record, flight: Flight, outcome: Outcome, answer: Answer) -> Record:
        rejected = []
        if outcome == "unknown":
            flight.in_doubt()
        elif outcome == "settled":
            flight.land(answer)  # Only the venue's own rejection gives anything back.
        else:
            rejected = flight.land(answer)
        return self._record_answer(record, outcome, answer, rejected)

    def _record_answer(
        self, record: Record, outcome: Outcome, answer: Answer, rejected: list[int]
    ) -> Record:
        entry = AnswerEntry(
            at_ms=self.clock.now_ms(),
            client=record.request.client,
            request_seq=record.seq,
            outcome=outcome,
            answer=answer,
            given_back=record.request.usage(rejected),
        )
        return self.ledger.append_answer(record, entry)

    def _settle_later(self, record: Record, flight: Flight) -> None:
        async def settle() -> Record:
            answer = await flight.settle(self.watcher.reader.venue)
            del self._settling[record.seq]
            return self._conclude(record, flight, "settled", answer)

        self._settling[record.seq] = asyncio.create_task(settle())


def answer_of(record: Record) -> Answer:
    """What the client is told, in the venue's shape."""
    if record.request.refused:
        return Answer("err", str(record.request.refused))
    return record.answer.answer if record.answer else _UNKNOWN


def refusal(error: MandateError) -> Answer:
    return Answer("err", f"{error.code}: {error.message}" + (error.hint and f"; {error.hint}"))
