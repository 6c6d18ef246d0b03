"""Everything that can change what is known of the account.

A reading's `at` is when it was asked for, on the computer's steady clock. `senders` says, by oid,
which client the journal knows to have sent an order that the account does not remember.
"""

from collections.abc import Mapping
from decimal import Decimal
from enum import StrEnum

import msgspec

from account.catalog import Catalog
from account.shapes import (
    AccountState,
    Answer,
    AssetContext,
    AssetData,
    Book,
    Fill,
    Funding,
    OrderUpdate,
    VenueOrder,
)
from mandate.actions import Action
from mandate.markets import Markets


class Kind(StrEnum):
    """The readings."""

    MARK = "mark"  # Of a market.
    BOOK = "book"  # Of a market. It is read only while the positions cannot be.
    CONTEXT = "funding rate"  # Of a market. It comes with the marks, and no limit depends on it.
    LEVERAGE = "leverage"  # Of a market.
    POSITIONS = "positions"  # Of a dex.
    ORDERS = "open orders"  # Of a dex.
    FILLS = "fills"
    TWAP_FILLS = "TWAP fills"
    FUNDING = "funding"
    MIDNIGHT = "price at midnight"  # Of a market. It is read only if the guardian missed it.
    DEXES = "dexes in use"
    CATALOG = "markets"
    AGENTS = "agents"
    ALLOWANCE = "allowance"
    TIME = "time"
    BALANCE = "unified balance"  # No limit depends on it, so it is read only when asked for.


class Event(msgspec.Struct, frozen=True):
    pass


class Time(Event, frozen=True):
    """The computer's clocks."""

    elapsed: float  # Seconds on a clock that nobody can set.
    wall_ms: int


class Recount(Event, frozen=True):
    """Asks for what follows from time alone, such as a loss that has stood long enough."""


class ReviewStops(Event, frozen=True):
    """Asks for the backstop's wanted stops to be compared with those that the venue has."""


class StopAnswered(Event, frozen=True):
    """The venue has taken a stop of the backstop's, or it is not known to have."""

    side: tuple[str, bool]
    error: str | None


class Asked(Event, frozen=True):
    """A client's request is about to be judged."""

    client: str
    action: Action


class Sent(Event, frozen=True, kw_only=True):
    """An action was approved. Its orders count from now on."""

    seq: int  # Its entry in the journal.
    client: str
    action: Action
    coins: Mapping[int, str]  # The name of each of its assets.
    marks: Mapping[int, Decimal | None] = {}  # And the mark that the verdict read.
    at_ms: int
    expires_ms: int | None
    is_resumed: bool = False  # An earlier run approved it.


class Answered(Event, frozen=True):
    seq: int
    answer: Answer | None  # None if the venue's answer was lost, and the outcome was looked up.


class WantsLeverage(Event, frozen=True):
    """An opening waits for its market's leverage to be lowered to this."""

    coin: str
    most: int


class Flatten(Event, frozen=True):
    """The owner has asked to close everything in these markets."""

    markets: Markets


class Closed(Event, frozen=True):
    """The venue answered one of the guardian's own closes."""

    coin: str
    error: str | None


class OrderChanged(Event, frozen=True):
    update: OrderUpdate
    senders: Mapping[int, str] = {}


class LookedUp(Event, frozen=True):
    """The venue was asked about a doubted order, which is given by its oid or cloid."""

    name: int | str
    update: OrderUpdate | None
    asked_ms: int
    senders: Mapping[int, str] = {}


class OrdersListed(Event, frozen=True):
    dex: str
    orders: list[VenueOrder]
    at: float
    senders: Mapping[int, str] = {}


class FillsAsked(Event, frozen=True):
    """Fills count from the day of the first request for them."""

    kind: Kind


class Filled(Event, frozen=True):
    fills: list[Fill]
    # For a page of history: its kind and the venue time up to which all fills have now been read.
    read_to: tuple[Kind, int] | None = None
    at: float | None = None  # Set for the last page.
    senders: Mapping[int, str] = {}


class Funded(Event, frozen=True):
    """`rows` are all from `from_ms` to `to_ms`. No later request begins before `from_ms`."""

    rows: list[Funding]
    from_ms: int
    to_ms: int


class Positions(Event, frozen=True):
    dex: str
    state: AccountState
    venue_ms: int
    at: float | None = None  # None for a push.


class Marks(Event, frozen=True):
    contexts: Mapping[str, AssetContext]
    at: float


class LeverageRead(Event, frozen=True):
    data: AssetData
    at: float


class BookRead(Event, frozen=True):
    coin: str
    book: Book


class MidnightPrice(Event, frozen=True):
    coin: str
    day: int
    price: Decimal


class Listed(Event, frozen=True):
    catalog: Catalog
    dexes: frozenset[str]  # Those that were asked for.
    at: float


class VenueTime(Event, frozen=True):
    venue_ms: int


class Agents(Event, frozen=True):
    addresses: frozenset[str]
    at: float


class Balance(Event, frozen=True):
    unified_usd: Decimal | None
    at: float


class Dated(Event, frozen=True):
    """A reading that has no content of its own here is of this date. `NEVER` makes one stale."""

    kind: Kind
    of: str
    at: float
