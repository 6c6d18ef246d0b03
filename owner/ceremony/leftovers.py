"""What outlives a revoked key: positions, resting orders and builders' approvals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from account.shapes import OrderUpdate, Position, VenueOrder
from mandate.actions import BACKSTOP_CLOID_PREFIX
from mandate.card import GAPS, usd
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Terms
from owner.ceremony.books import (
    Book,
    describe_order,
    describe_position,
    read_book,
    read_pushed_book,
)
from owner.context import at_venue
from venue.account import read_sub_accounts, read_time
from venue.catalog import read_dexes
from venue.client import Venue

_STOPS_STAY = (
    "The stops stay at Hyperliquid, but nothing moves or replaces them, and nobody has measured"
    f" whether they still fire once their key is revoked. {GAPS}"
)


@dataclass(frozen=True, slots=True)
class Leftovers:
    books: list[Book] | None  # The owner's account, then its sub-accounts. None if unread.
    doubt: str = ""  # Says what could not be read.

    @property
    def orders(self) -> list[VenueOrder]:
        return [order for book in self.books or () for order in book.orders]

    @property
    def positions(self) -> list[Position]:
        return [position for book in self.books or () for position in book.positions]

    def fields(self) -> dict[str, Any]:
        """For --json."""
        found = {"positions": self.positions, "restingOrders": self.orders}
        return dict.fromkeys(found) if self.books is None else found

    def lines(self) -> list[str]:
        lines: list[str] = []
        for book in self.books or ():
            where = (
                "" if self.books and book is self.books[0] else f" in sub-account {book.account}"
            )
            lines += _describe(book, where)
        if any(_is_stop(order, held) for order in self.orders for held in self.positions):
            lines.append(_STOPS_STAY)
        return [*lines, self.doubt] if self.doubt else lines


def read_leftovers(url: str, owner: Address, mandates: Sequence[Terms]) -> Leftovers:
    """It never raises, because revoking the key matters more."""
    try:
        return at_venue(url, _read_leftovers, owner, mandates)
    except MandateError as error:
        doubt = f"Look for positions and orders in Hyperliquid's app; {error.message}."
        return Leftovers(None, doubt)


async def _read_leftovers(venue: Venue, owner: Address, mandates: Sequence[Terms]) -> Leftovers:
    accounts = [owner, *await read_sub_accounts(venue, owner)]
    dexes, books, doubt = await read_dexes(venue), [], ""
    usual = {"", *(dex for terms in mandates for dex in terms.limits.markets.dexes())} & set(dexes)
    for account in accounts:
        if doubt or (book := await read_pushed_book(venue, account, dexes)) is None:
            book = await read_book(venue, account, usual)
            doubt = (
                "The venue's websocket did not answer, so only the first dex and those of this"
                " home's mandates were read. Look at the others in Hyperliquid's app."
            )
        books.append(book)
    return Leftovers(books, doubt)


async def read_cancelled(venue: Venue, account: Address, within_ms: int) -> list[VenueOrder]:
    since_ms = await read_time(venue) - within_ms
    updates = await venue.info("historicalOrders", list[OrderUpdate], user=account.lower())
    return [u.order for u in updates if u.status == "canceled" and u.status_timestamp >= since_ms]


async def read_builders(venue: Venue, owner: Address) -> list[Address]:
    found = await venue.info("approvedBuilders", list[str], user=owner.lower())
    return [parse_address(builder) for builder in found]


def describe_builder(builder: Address, mandates: Sequence[Terms]) -> str:
    how = "the same command with --withdraw-fee ends that"
    if mandates and all(not terms.fee or terms.fee.builder != builder for terms in mandates):
        how = "no mandate of this home named it"
    return f"Builder {builder} is still approved; {how}."


def _describe(book: Book, where: str) -> Iterator[str]:
    others = list(book.orders)
    if book.positions:
        yield (
            f"These positions stay open{where}. Keep their stops, or close them in Hyperliquid's"
            " app:"
        )
    for position in book.positions:
        exits = [order for order in others if _is_exit(order, position)]
        others = [order for order in others if order not in exits]
        has_stop = any(_is_stop(order, position) for order in exits)
        yield describe_position(position) + ("" if has_stop else ", with NO stop-loss")
        yield from (_describe_exit(order, position) for order in exits)
    if others:
        opens_usd = sum((o.sz * o.limit_px for o in others if not o.reduce_only), Decimal(0))
        opens = (
            f", and can open {usd(round(opens_usd, 2))} that no limit guards" if opens_usd else ""
        )
        yield f"These orders stay{where}{opens}. Cancel them in Hyperliquid's app if unwanted:"
        yield from map(describe_order, others)


def _is_exit(order: VenueOrder, position: Position) -> bool:
    is_opposite = order.coin == position.coin and (order.side == "A") == (position.szi > 0)
    return is_opposite and (
        order.reduce_only or (order.is_trigger and order.sz <= abs(position.szi))
    )


def _is_stop(order: VenueOrder, position: Position) -> bool:
    level = order.trigger_px if order.is_trigger and _is_exit(order, position) else None
    return bool(level and (level < position.mark) == (position.szi > 0))


def _describe_exit(order: VenueOrder, position: Position) -> str:
    line, what = describe_order(order), f"the {printable(position.coin)} position"
    if not (order.is_trigger and order.trigger_px):
        return f"{line}: closes {what}"
    if not _is_stop(order, position):
        return f"{line}: a take-profit for {what}"
    is_backstop = (order.cloid or "").startswith(BACKSTOP_CLOID_PREFIX)
    kind = "the guardian's stop, which" if is_backstop else "a stop-loss that"
    if 0 < order.sz < abs(position.szi):
        return f"{line}: {kind} protects only part of {what}"
    further_usd = usd(round(position.szi * (position.mark - order.trigger_px), 2))
    return f"{line}: {kind} protects {what}, at a further loss of {further_usd}"
