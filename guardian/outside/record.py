"""What the ledger and the journal hold about outside trades."""

import re
from decimal import Decimal

import msgspec

from account.shapes import Fill, Position, VenueOrder
from account.words import position_in_words, venue_order_in_words
from journal.entries import Entry, EventEntry
from mandate.errors import printable
from mandate.markets import Markets
from mandate.terms import iso_time, plain

FACT = "outside/1"
TRADE_EVENT = "outside-trade"
KNOWN_EVENT = "outside-trades-known"  # It covers every outside trade before it.
# These freeze nothing.
ORDER_EVENT = "outside-order"  # An exit, an order that came and went, or a trade in another market.
UNCHECKED_EVENT = "unchecked-order"  # It passes for ours, since its entry may have been lost.
LIQUIDATED_EVENT, SETTLED_EVENT = "liquidated", "settled"
MONEY_EVENT = "money-moved"
ELSEWHERE_EVENT = "other-account-trade"  # In another account of the owner's.
NEW_AGENT_EVENT, OLD_AGENT_EVENT = "unknown-agent", "other-agent"


class Span(msgspec.Struct):
    """Which markets were counted, and which were shared, from a time on."""

    since_ms: int
    counted: Markets
    shared: Markets

    def watches(self, coin: str) -> bool:
        return coin in self.counted and coin not in self.shared


class Suspect(msgspec.Struct):
    """An order at the venue whose sender is not known yet."""

    coin: str
    is_buy: bool
    cloid: str | None
    seen_ms: int
    fills: list[Fill] = []
    is_watched: bool = True  # Whether its market was the agent's alone. Only then can it freeze.


class Unknown(msgspec.Struct):
    """The outside trades that the owner has not said they know of."""

    count: int
    oldest_seq: int
    newest_hash: str
    newest: str  # Its event's detail.

    def __str__(self) -> str:
        more = f" and {self.count - 1} more" if self.count > 1 else ""
        return f"the guardian did not send {self.newest}{more}"


class Record(msgspec.Struct):
    account: str = ""
    fresh_nonce: int = 0
    began_ms: int = 0
    spans: list[Span] = []
    checked: Markets | None = None  # The counted markets whose first position has been looked at.
    is_running: bool = False  # Found true at a start, it shows that the last run was cut short.
    unrecorded_until_ms: int = 0  # An exit that was placed before this may lack its entry.
    ours: list[int] = []  # The oids of our orders that no answer or entry names.
    others: list[int] = []  # The oids of other senders' orders.
    # The market and cloid of each order that we sent and the venue never showed, by its entry.
    unshown: dict[str, tuple[str, str | None]] = {}
    suspects: dict[int, Suspect] = {}  # By oid.
    unknown: Unknown | None = None


class Polled(msgspec.Struct):
    transfers_from_ms: int
    orders_from_ms: int
    transfers: dict[str, int] = {}  # The time of each later one that was journaled.
    agents: list[str] | None = None  # Those of others. None until the list has been read once.
    accounts_listed_ms: int = 0
    fills_from_ms: dict[str, int] = {}  # By each other account of the owner's.
    placed_from_ms: dict[str, int] = {}  # The same for their orders.


def describe_fills(oid: int, fills: list[Fill]) -> str:
    first, size = fills[0], sum((fill.sz for fill in fills), Decimal(0))
    usd = sum(fill.px * fill.sz for fill in fills)
    what = f"{'bought' if first.side == 'B' else 'sold'} {plain(size)} {printable(first.coin, 40)}"
    how = f"; the venue calls it '{printable(first.dir, 40)}'" if first.dir else ""
    return f"order {oid} ({what} for {usd:.2f} USD at {iso_time(first.time)}{how})"


def describe_position(held: Position) -> str:
    what = position_in_words(held.coin, held.szi, held.position_value)
    return f"the orders that left the account {what} before that market was the agent's"


def describe_order(order: VenueOrder) -> str:
    size = order.orig_sz or order.sz
    what = venue_order_in_words(order, size) + f" for {size * order.limit_px:.2f} USD" * bool(size)
    return f"order {order.oid} (placed at {iso_time(order.timestamp)} to {what})"


class KnownOrders:
    """Reads from the journal's entries which outside orders the owner knows of."""

    def __init__(self) -> None:
        self.oids: set[int] = set()
        self._unknown: set[int] = set()

    def take(self, entry: Entry | None) -> None:
        match entry:
            case EventEntry(event=event, detail=str(detail)) if event == TRADE_EVENT:
                if found := re.match(r"order ([0-9]{1,20}) ", detail):
                    self._unknown.add(oid := int(found[1]))
                    self.oids.discard(oid)  # A known order has filled since.
            case EventEntry(event=event) if event == KNOWN_EVENT:
                self.know_all()

    def know_all(self) -> None:
        self.oids |= self._unknown
        self._unknown.clear()
