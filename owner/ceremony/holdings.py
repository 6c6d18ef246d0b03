"""The positions and orders in an account that this home's guardian did not put there."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from account.shapes import Fill, Position, VenueOrder
from agentkey.home import Home
from journal.file import LEDGER
from journal.reader import open_journal
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from mandate.markets import MARKET, Markets
from owner.ceremony.books import describe_order, describe_position, read_book
from venue.client import Venue

_ZERO = Decimal(0)
_ORDERS_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Holding:
    """What the owner has in one market."""

    coin: str
    position: Position | None
    orders: list[VenueOrder]

    @property
    def exposure_usd(self) -> Decimal:
        """What it takes of a position limit: the larger side, with its resting openings."""
        sides = {"B": _ZERO, "A": _ZERO}
        if self.position:
            sides["B" if self.position.szi > 0 else "A"] = self.position.position_value
        for order in self.orders:
            if not order.reduce_only:
                sides[order.side] += order.sz * order.limit_px
        return max(sides.values())

    def lines(self) -> list[str]:
        lines = [describe_position(self.position)] if self.position else []
        lines += map(describe_order, self.orders[:_ORDERS_SHOWN])
        if more := len(self.orders[_ORDERS_SHOWN:]):
            lines.append(printable(f"  {more} more in {self.coin}"))
        return lines


async def read_holdings(
    venue: Venue, home: Home, account: Address, markets: Markets
) -> list[Holding]:
    _, held_now, orders = await read_book(venue, account, markets.dexes())
    positions, user = {held.coin: held for held in held_now}, account.lower()
    has_ledger = home.has(LEDGER)
    fills = await venue.info("userFills", list[Fill], user=user) if positions and has_ledger else []
    sent = sent_from(home, [*(fill.cloid for fill in fills), *(order.cloid for order in orders)])
    positions = {coin: held for coin, held in positions.items() if not _built_by(sent, held, fills)}
    orders = [order for order in orders if order.cloid not in sent]
    coins = sorted({*positions, *(order.coin for order in orders)})
    return [
        Holding(coin, positions.get(coin), [order for order in orders if order.coin == coin])
        for coin in coins
        if coin in markets and MARKET.fullmatch(coin)  # A spot pair has another form of name.
    ]


def _built_by(sent: set[str], position: Position, fills: Sequence[Fill]) -> bool:
    """Whether those orders made all of it. One that is older than `fills` counts as the owner's."""
    adding = [f for f in fills if f.coin == position.coin and f.change * position.szi > 0]
    starts = [
        fill.time
        for fill in adding
        if fill.start_position is not None and fill.start_position * position.szi <= 0
    ]
    return bool(starts) and all(fill.cloid in sent for fill in adding if fill.time >= max(starts))


def sent_from(home: Home, cloids: Iterable[str | None]) -> set[str]:
    """Those that the ledger knows. Without a ledger, everything counts as the owner's."""
    with suppress(MandateError), open_journal(home.path / LEDGER) as journal:
        return {cloid for cloid in cloids if cloid and journal.sender_of(cloid)}
    return set()
