"""What outlives a revoked key: positions, resting orders and builders' approvals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from account.shapes import Position, VenueOrder
from mandate.card import usd
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Terms, plain
from owner.context import at_venue
from venue.account import read_state
from venue.catalog import read_dexes
from venue.client import Venue

_DEXES_SEARCHED = 20  # Each costs a sixtieth of a minute's requests, and Testnet has hundreds.


@dataclass(frozen=True, slots=True)
class Leftovers:
    fields: dict[str, Any]  # For --json. None means that it could not be read.
    lines: list[str]


def read_leftovers(url: str, owner: Address, mandates: Sequence[Terms]) -> Leftovers:
    try:
        held, resting, builders = at_venue(url, _read_all, owner, mandates)
    except MandateError as error:
        line = f"Look for positions, orders and builders in Hyperliquid's app; {error.message}."
        return Leftovers({"positions": None, "restingOrders": None, "builders": None}, [line])
    protecting, others = [], []
    for account, order in resting:
        position = next((p for a, p in held if (a, p.coin) == (account, order.coin)), None)
        if position and _is_exit(order, position):
            protecting.append(_describe_exit(order, position))
        else:
            others.append(describe_order(order))
    sections = {
        "These positions are still open. Close them in Hyperliquid's app if unwanted:": [
            describe_position(position) for _, position in held
        ],
        "These orders close a position. Keep them for as long as it is open:": protecting,
        "These orders still rest. Cancel them in Hyperliquid's app if unwanted:": others,
    }
    lines = [line for heading, rows in sections.items() if rows for line in (heading, *rows)]
    for builder in builders:
        lines.append(f"Builder {builder} is still approved; {_how_to_withdraw(builder, mandates)}.")
    positions, orders = [p for _, p in held], [order for _, order in resting]
    return Leftovers({"positions": positions, "restingOrders": orders, "builders": builders}, lines)


async def read_positions(venue: Venue, owner: Address, mandates: Sequence[Terms]) -> list[Position]:
    places = await _places(venue, owner, mandates)
    return [position for _, position in await _positions_in(venue, places)]


async def read_builders(venue: Venue, owner: Address) -> list[Address]:
    found = await venue.info("approvedBuilders", list[str], user=owner.lower())
    return [parse_address(builder) for builder in found]


def describe_position(position: Position) -> str:
    side, worth = "long" if position.szi > 0 else "short", usd(round(position.position_value, 2))
    return printable(f"  {position.coin} {side} {plain(abs(position.szi))}, worth {worth}")


async def _read_all(
    venue: Venue, owner: Address, mandates: Sequence[Terms]
) -> tuple[list[tuple[Address, Position]], list[tuple[Address, VenueOrder]], list[Address]]:
    places, resting = await _places(venue, owner, mandates), []
    for account, dex in places:
        user = account.lower()
        orders = await venue.info("frontendOpenOrders", list[VenueOrder], user=user, dex=dex)
        resting += [(account, order) for order in orders]
    return await _positions_in(venue, places), resting, await read_builders(venue, owner)


async def _places(
    venue: Venue, owner: Address, mandates: Sequence[Terms]
) -> list[tuple[Address, str]]:
    """Each account and dex to search."""
    dexes = sorted({"", *(dex for terms in mandates for dex in terms.limits.markets.dexes())})
    if not mandates:
        dexes = (await read_dexes(venue))[:_DEXES_SEARCHED]
    accounts = dict.fromkeys([owner, *(terms.account for terms in mandates)])
    return [(account, dex) for account in accounts for dex in dexes]


async def _positions_in(
    venue: Venue, places: Sequence[tuple[Address, str]]
) -> list[tuple[Address, Position]]:
    found = []
    for account, dex in places:
        state, _ = await read_state(venue, account, dex)
        found += [(account, position) for position in state.positions.values()]
    return found


def _is_exit(order: VenueOrder, position: Position) -> bool:
    is_opposite = (order.side == "A") == (position.szi > 0)
    return is_opposite and (
        order.reduce_only or (order.is_trigger and order.sz <= abs(position.szi))
    )


def _describe_exit(order: VenueOrder, position: Position) -> str:
    role = "closes"
    if order.is_trigger and order.trigger_px:
        is_stop = (order.trigger_px < position.mark) == (position.szi > 0)
        role = "a stop-loss that protects" if is_stop else "a take-profit for"
    return f"{describe_order(order)}: {role} the {printable(position.coin)} position"


def describe_order(order: VenueOrder) -> str:
    side, when = "buy" if order.side == "B" else "sell", f"at {plain(order.limit_px)}"
    if order.is_trigger and order.trigger_px:
        when = f"if the price reaches {plain(order.trigger_px)}"
    size = plain(order.sz) if order.sz else "all"  # A stop on a whole position has no size.
    return printable(f"  {order.coin} {side} {size} {when} (oid {order.oid})")


def _how_to_withdraw(builder: Address, mandates: Sequence[Terms]) -> str:
    if mandates and all(not terms.fee or terms.fee.builder != builder for terms in mandates):
        return "no mandate of this home named it"
    return "the same command with --withdraw-fee ends that"
