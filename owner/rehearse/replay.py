"""Puts each past order to the real verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple, cast

from msgspec.structs import replace

from account.history import PastAccount
from account.shapes import Fill, Payment
from mandate.actions import Place
from mandate.approvals import Signed
from mandate.ethereum import ZERO_ADDRESS
from mandate.limits import Limits
from mandate.refusal import Refused, Rule
from mandate.situation import Situation
from mandate.terms import DAY_MS, Network, Terms
from mandate.verdict import judge
from mandate.verification import Mandate
from owner.audit.placed import Placed
from owner.rehearse.timeline import ZERO, Ended, Sent, Timeline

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


def walk(timeline: Timeline, terms: Terms, decide: Decide) -> Iterator[PastAccount]:
    """Yields the account after each event, and last at the present marks.

    It holds only the orders that were let through.
    """
    record, account = timeline.record, PastAccount(timeline.starts, terms.limits.markets)
    real_sizes = defaultdict(Decimal, {coin: start.size for coin, start in timeline.starts.items()})
    exits, refused = set(), set()
    for at_ms, event in timeline.events:
        account.move_to(at_ms)
        match event:
            case Sent(order=order, perp=perp, placed=Placed(oid=oid)):
                mark, passes = event.mark(account.mark(perp.name)), True
                if event.shows_mark:
                    account.take_marks({perp.name: mark})
                if event.is_judged:
                    passes = decide(event, Place((order,), "na"), account.situation({perp: mark}))
                if order.reduce_only:
                    exits.add(oid)
                elif not passes:
                    refused.add(oid)
                elif not event.was_rejected:  # The guardian gives back what the venue rejects.
                    account.open(oid, perp.name, order, mark, is_ours=event.is_judged)
            case Fill(is_perp=True):
                real_sizes[event.coin] += event.change
                size = ZERO if event.oid in refused else event.sz
                if event.oid in exits:  # It cannot close what a refused order never opened.
                    held = account.size(event.coin)
                    size = min(size, abs(held)) if held * event.change < 0 else ZERO
                if size != event.sz:
                    event = replace(event, sz=size, fee=event.fee * size / event.sz)
                account.take_fill(event)
            case list():
                account.take_funding(
                    _part_of(paid, account.size(paid.coin), real_sizes[paid.coin]) for paid in event
                )
            case Ended():
                account.end(event.oid)
        if at_ms >= record.since_ms:
            yield account
    account.move_to(record.history.read_at_ms)
    account.take_marks({coin: held.mark for coin, held in record.positions.items() if held.mark})
    yield account


def _part_of(paid: Payment, size: Decimal, real_size: Decimal) -> Payment:
    """What the position would have been paid without the refused orders."""
    return replace(paid, usdc=paid.usdc * (size / real_size if real_size else not size))


def replay(timeline: Timeline, limits: Limits) -> Outcome:
    mandate, outcome = unsigned_mandate(limits), Outcome()

    def decide(sent: Sent, action: Place, situation: Situation) -> bool:
        if isinstance(verdict := judge(action, None, mandate, situation), Refused):
            outcome.refusals.setdefault(verdict.rule, []).append((sent, verdict))
        return not isinstance(verdict, Refused)

    for account in walk(timeline, mandate.terms, decide):
        if outcome.term_trip:  # Trading would have ended, so later losses mean nothing.
            continue
        now_ms, loss_usd = account.now_ms, account.profit.loss_usd
        today_usd = account.profit.daily_loss_usd(now_ms)
        if limits.max_daily_loss_usd and today_usd >= limits.max_daily_loss_usd:
            outcome.daily_trips.setdefault(now_ms // DAY_MS, Trip(now_ms, today_usd))
        if limits.max_loss_usd and loss_usd >= limits.max_loss_usd:
            outcome.term_trip = Trip(now_ms, loss_usd)
    return outcome
