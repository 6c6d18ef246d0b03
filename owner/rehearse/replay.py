"""Puts each past order to the real verdict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, cast

from account.shapes import Fill, Funding
from mandate.actions import Place
from mandate.approvals import Signed
from mandate.ethereum import ZERO_ADDRESS
from mandate.limits import Limits
from mandate.refusal import Refused, Rule
from mandate.situation import Situation
from mandate.terms import DAY_MS, Network, Terms
from mandate.verdict import judge
from mandate.verification import Mandate
from owner.rehearse.account import Account
from owner.rehearse.timeline import Ended, Sent, Timeline

FORMAT = 2  # The one that `new`, `amend` and `rotate` sign.
Decide = Callable[[Sent, Place, Situation], bool]  # Whether the order is let through.


class Trip(NamedTuple):
    at_ms: int
    loss_usd: Decimal


@dataclass(slots=True)
class Outcome:
    refusals: dict[Rule, list[tuple[Sent, Refused]]] = field(default_factory=dict)
    daily_trips: dict[int, Trip] = field(default_factory=dict)  # The first of each UTC day.
    term_trip: Trip | None = None

    @property
    def refused(self) -> int:
        return sum(map(len, self.refusals.values()))


def unsigned_mandate(limits: Limits) -> Mandate:
    """In force at all times. The verdict reads no signature, and nothing here can sign an order."""
    terms = Terms(
        owner=ZERO_ADDRESS,
        account=ZERO_ADDRESS,
        agent=ZERO_ADDRESS,
        network=Network.TESTNET,
        nonce=0,
        expires_ms=10**14,
        fee=None,
        limits=limits,
        format=FORMAT,
    )
    return Mandate(terms, cast(Signed, None), cast(Signed, None))


def walk(timeline: Timeline, terms: Terms, decide: Decide) -> Iterator[Account]:
    """Yields the account after each event, and last at the present marks."""
    record = timeline.record
    account = Account(timeline.starts, terms.limits.markets)
    for at_ms, event in timeline.events:
        account.move_to(at_ms)
        match event:
            case Sent(is_judged=True):
                account.learn_mark(event)
                passes = decide(event, Place((event.order,), "na"), account.situation(event))
                account.place(event, refused=not passes)
            case Sent():
                account.place(event)
            case Fill():
                account.take_fill(event)
            case Funding():
                account.take_funding(event)
            case Ended():
                account.end(event.oid)
        if at_ms >= record.since_ms:
            yield account
    account.move_to(max(account.now_ms, record.history.read_at_ms))
    account.set_marks({coin: held.mark for coin, held in record.positions.items() if held.mark})
    yield account


def replay(timeline: Timeline, limits: Limits) -> Outcome:
    mandate, outcome = unsigned_mandate(limits), Outcome()

    def decide(sent: Sent, action: Place, situation: Situation) -> bool:
        if isinstance(verdict := judge(action, None, mandate, situation), Refused):
            outcome.refusals.setdefault(verdict.rule, []).append((sent, verdict))
        return not isinstance(verdict, Refused)

    for account in walk(timeline, mandate.terms, decide):
        if outcome.term_trip:  # Trading would have ended, so later losses mean nothing.
            continue
        now_ms = account.now_ms
        if limits.max_daily_loss_usd and account.day_loss_usd >= limits.max_daily_loss_usd:
            outcome.daily_trips.setdefault(now_ms // DAY_MS, Trip(now_ms, account.day_loss_usd))
        if limits.max_loss_usd and account.term_loss_usd >= limits.max_loss_usd:
            outcome.term_trip = Trip(now_ms, account.term_loss_usd)
    return outcome
