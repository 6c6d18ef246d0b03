"""An account's positions and resting orders, read from the venue and put into words."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec

from account.shapes import AccountState, Position, VenueOrder
from mandate.card import usd
from mandate.errors import printable
from mandate.ethereum import Address
from mandate.terms import plain
from venue.account import read_state
from venue.client import Venue
from venue.feed import open_socket


class Book(NamedTuple):
    account: Address
    positions: list[Position]
    orders: list[VenueOrder]


class _Pushed(msgspec.Struct, rename="camel"):
    dex: str = ""
    orders: list[VenueOrder] | None = None
    clearinghouse_states: list[tuple[str, AccountState]] | None = None


class _Message(msgspec.Struct):
    data: _Pushed


async def read_book(venue: Venue, account: Address, dexes: Collection[str]) -> Book:
    book, user = Book(account, [], []), account.lower()
    # The orders come first, so that one that fills between the two reads is seen as a position.
    for dex in sorted(dexes):
        orders = await venue.info("frontendOpenOrders", list[VenueOrder], user=user, dex=dex)
        book.orders.extend(orders)
        book.positions.extend((await read_state(venue, account, dex))[0].positions.values())
    return book


async def read_pushed_book(venue: Venue, account: Address, dexes: Collection[str]) -> Book | None:
    """Like `read_book`, from the websocket's first pushes. None if they do not all come.

    Pushes cost no request weight. Over HTTP, a few sub-accounts on every dex would spend a whole
    minute's weight, and the venue would then refuse the revocation itself.
    """
    orders: dict[str, list[VenueOrder]] = {}
    states = None
    wanted = [{"type": "openOrders", "dex": dex} for dex in dexes]
    with suppress(aiohttp.ClientError, OSError):
        async with await open_socket(venue) as socket, asyncio.timeout(venue.timeout_seconds):
            for each in (*wanted, {"type": "allDexsClearinghouseState"}):
                subscription = each | {"user": account.lower()}
                await socket.send_json({"method": "subscribe", "subscription": subscription})
            async for frame in socket:
                with suppress(msgspec.DecodeError, TypeError):  # A greeting, an error or a close.
                    pushed = msgspec.json.decode(frame.data, type=_Message).data
                    if pushed.orders is not None:
                        orders[pushed.dex] = pushed.orders
                    if pushed.clearinghouse_states is not None:
                        states = pushed.clearinghouse_states
                if states is not None and orders.keys() >= set(dexes):
                    positions = [held for _, state in states for held in state.positions.values()]
                    return Book(account, positions, [o for dex in dexes for o in orders[dex]])
    return None


def describe_position(position: Position) -> str:
    side, worth = "long" if position.szi > 0 else "short", usd(round(position.position_value, 2))
    return printable(f"  {position.coin} {side} {plain(abs(position.szi))}, worth {worth}")


def describe_order(order: VenueOrder) -> str:
    side, when = "buy" if order.side == "B" else "sell", f"at {plain(order.limit_px)}"
    if order.is_trigger and order.trigger_px:
        when = f"if the price reaches {plain(order.trigger_px)}"
    size = plain(order.sz) if order.sz else "all"  # A stop on a whole position has no size.
    return printable(f"  {order.coin} {side} {size} {when} (oid {order.oid})")
