"""What outlives a revoked key: orders and builder approvals belong to the account."""

from collections.abc import Sequence
from functools import partial

from cli.context import at_venue
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Terms, plain
from venue.catalog import read_dexes
from venue.client import Venue
from venue.shapes import VenueOrder

_DEXES_SEARCHED = 20  # Each costs a sixtieth of a minute's requests, and Testnet has hundreds.


def read_leftovers(
    url: str, owner: Address, mandates: Sequence[Terms]
) -> tuple[dict[str, object], list[str]]:
    """For programs and for people. `mandates` say where to look, if the home has any."""
    try:
        orders = at_venue(url, partial(_read_orders, owner=owner, mandates=mandates))
        builders = at_venue(url, partial(read_builders, owner=owner))
    except MandateError as error:
        line = f"Look for resting orders and builders in Hyperliquid's app; {error.message}."
        return {"restingOrders": None, "builders": None}, [line]
    lines = [_describe(order) for order in orders]
    if lines:
        lines.insert(0, "These orders still rest. Cancel them in Hyperliquid's app if unwanted:")
    for builder in builders:
        lines.append(f"Builder {builder} is still approved; {_how_to_withdraw(builder, mandates)}.")
    return {"restingOrders": orders, "builders": builders}, lines


async def read_builders(venue: Venue, owner: Address) -> list[Address]:
    found = await venue.info("approvedBuilders", list[str], user=owner.lower())
    return [parse_address(builder) for builder in found]


async def _read_orders(venue: Venue, owner: Address, mandates: Sequence[Terms]) -> list[VenueOrder]:
    dexes = sorted({"", *(dex for terms in mandates for dex in terms.limits.markets.dexes())})
    if not mandates:
        dexes = (await read_dexes(venue))[:_DEXES_SEARCHED]
    orders, shape = [], list[VenueOrder]
    for account in {owner, *(terms.account for terms in mandates)}:
        for dex in dexes:
            orders += await venue.info("frontendOpenOrders", shape, user=account.lower(), dex=dex)
    return orders


def _describe(order: VenueOrder) -> str:
    side, size, price = "buy" if order.side == "B" else "sell", order.sz, order.limit_px
    return printable(f"  {order.coin} {side} {plain(size)} at {plain(price)} (oid {order.oid})")


def _how_to_withdraw(builder: Address, mandates: Sequence[Terms]) -> str:
    if mandates and all(not terms.fee or terms.fee.builder != builder for terms in mandates):
        return "no mandate of this home named it"
    return "the same command with --withdraw-fee ends that"
