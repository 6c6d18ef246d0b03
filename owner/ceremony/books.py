"""An account's positions and resting orders, read from the venue and put into words."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec

from account.shapes import AccountState, Position, VenueOrder
from account.words import position_in_words, venue_order_in_words
from mandate.ethereum import Address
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
    return f"  {position_in_words(position.coin, position.szi, position.position_value)}"


def describe_order(order: VenueOrder) -> str:
    return f"  {venue_order_in_words(order, order.sz)} (oid {order.oid})"
