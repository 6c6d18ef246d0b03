"""Questions about one account."""

from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from account.shapes import (
    AccountState,
    Agent,
    ExchangeStatus,
    Fill,
    Funding,
    LedgerUpdate,
    OrderLookup,
    OrderUpdate,
    SpotState,
    TwapSlice,
    VenueCandle,
)
from mandate.ethereum import Address, parse_address
from mandate.terms import DAY_MS
from venue.client import Venue
from venue.errors import VenueUnreachable

FILLS_PER_PAGE = 2000
LEDGER_UPDATES_PER_PAGE = 500
Row = TypeVar("Row", Fill, Funding, LedgerUpdate, TwapSlice)


async def read_agents(venue: Venue, owner: str) -> list[Agent]:
    return await venue.info("extraAgents", list[Agent], user=owner.lower())


async def is_listed(venue: Venue, owner: str, agent: str) -> bool:
    return any(found.address.lower() == agent.lower() for found in await read_agents(venue, owner))


async def read_builder_fee(venue: Venue, owner: str, builder: str) -> int:
    """The approved rate, in tenths of a basis point."""
    return await venue.info("maxBuilderFee", int, user=owner.lower(), builder=builder.lower())


async def read_time(venue: Venue) -> int:
    return (await venue.info("exchangeStatus", ExchangeStatus)).time


async def read_state(venue: Venue, account: str, dex: str = "") -> tuple[AccountState, int]:
    """Positions and equity on one dex, and the venue's time."""
    state = await venue.info("clearinghouseState", AccountState, user=account.lower(), dex=dex)
    if state.time is None:
        raise VenueUnreachable(f"{venue.url} answered clearinghouseState without its time")
    return state, state.time


async def is_unified(venue: Venue, account: str) -> bool:
    """Such an account's money is in its spot balance, and its per-dex balances mean nothing."""
    mode = await venue.info("userAbstraction", object, user=account.lower())
    return mode in ("unifiedAccount", "portfolioMargin")


async def read_spot_usdc(venue: Venue, account: str) -> Decimal:
    spot = await venue.info("spotClearinghouseState", SpotState, user=account.lower())
    return next((held.total for held in spot.balances if held.coin == "USDC"), Decimal(0))


async def read_equity(venue: Venue, account: str) -> Decimal:
    """The USDC that the account can trade the first dex's perps with."""
    if await is_unified(venue, account):
        equity = await read_spot_usdc(venue, account)
    else:
        equity = (await read_state(venue, account))[0].margin_summary.account_value
    return max(equity, Decimal(0))


async def look_up_order(venue: Venue, account: str, order: int | str) -> OrderUpdate | None:
    return (await venue.info("orderStatus", OrderLookup, user=account.lower(), oid=order)).order


async def read_midnight_price(venue: Venue, coin: str, day: int) -> Decimal | None:
    """The price when this day began, or None if the market did not trade around then."""
    at_ms = day * DAY_MS
    asked = {"coin": coin, "interval": "1d", "startTime": at_ms - DAY_MS, "endTime": at_ms}
    candles = {c.t: c for c in await venue.info("candleSnapshot", list[VenueCandle], req=asked)}
    if candle := candles.get(at_ms):
        return candle.o
    return candle.c if (candle := candles.get(at_ms - DAY_MS)) else None


def fill_pages(venue: Venue, account: str, since_ms: int) -> AsyncIterator[list[Fill]]:
    return _pages(venue, "userFillsByTime", list[Fill], FILLS_PER_PAGE, account, since_ms)


async def twap_fill_pages(venue: Venue, account: str, since_ms: int) -> AsyncIterator[list[Fill]]:
    """The slices of TWAP orders, which `fill_pages` leaves out."""
    kind = "userTwapSliceFillsByTime"
    async for page in _pages(venue, kind, list[TwapSlice], FILLS_PER_PAGE, account, since_ms):
        yield [piece.fill for piece in page]


def funding_pages(venue: Venue, account: str, since_ms: int) -> AsyncIterator[list[Funding]]:
    return _pages(venue, "userFunding", list[Funding], LEDGER_UPDATES_PER_PAGE, account, since_ms)


class _SubAccount(msgspec.Struct, rename="camel"):
    sub_account_user: str


async def read_sub_accounts(venue: Venue, owner: str) -> list[Address]:
    shape: Any = list[_SubAccount] | None
    subs = await venue.info("subAccounts", shape, user=owner.lower())
    return [parse_address(sub.sub_account_user) for sub in subs or ()]


async def read_fills(venue: Venue, account: str, since_ms: int) -> list[Fill]:
    return await _joined(fill_pages(venue, account, since_ms))


async def read_twap_fills(venue: Venue, account: str, since_ms: int) -> list[Fill]:
    return await _joined(twap_fill_pages(venue, account, since_ms))


async def read_funding(venue: Venue, account: str, since_ms: int) -> list[Funding]:
    return await _joined(funding_pages(venue, account, since_ms))


async def read_ledger_updates(venue: Venue, account: str, since_ms: int) -> list[LedgerUpdate]:
    kind, size = "userNonFundingLedgerUpdates", LEDGER_UPDATES_PER_PAGE
    return await _joined(_pages(venue, kind, list[LedgerUpdate], size, account, since_ms))


async def _joined(pages: AsyncIterator[list[Row]]) -> list[Row]:
    rows = {msgspec.json.encode(row): row async for page in pages for row in page}
    return list(rows.values())


async def _pages(
    venue: Venue, kind: str, shape: type[list[Row]], page_size: int, account: str, since_ms: int
) -> AsyncIterator[list[Row]]:
    """Bounds are inclusive, so each page repeats the last millisecond of the one before.

    The venue offers no way to read more than a page of one millisecond, so the rest is left out.
    """
    while True:
        yield (page := await venue.info(kind, shape, user=account.lower(), startTime=since_ms))
        if len(page) < page_size:
            return
        first_ms, last_ms = min(row.time for row in page), max(row.time for row in page)
        if first_ms < since_ms:
            raise VenueUnreachable(f"{venue.url} answered {kind} with older rows than were asked")
        since_ms = last_ms + (first_ms == last_ms)
