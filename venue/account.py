"""Questions about one account."""

from collections.abc import Hashable
from decimal import Decimal
from typing import TypeVar

import msgspec

from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.shapes import (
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
)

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


async def read_fills(venue: Venue, account: str, since_ms: int) -> list[Fill]:
    return await _pages(venue, "userFillsByTime", list[Fill], FILLS_PER_PAGE, account, since_ms)


async def read_twap_fills(venue: Venue, account: str, since_ms: int) -> list[Fill]:
    """The slices of TWAP orders, which `read_fills` leaves out."""
    kind = "userTwapSliceFillsByTime"
    slices = await _pages(venue, kind, list[TwapSlice], FILLS_PER_PAGE, account, since_ms)
    return [piece.fill for piece in slices]


async def read_funding(venue: Venue, account: str, since_ms: int) -> list[Funding]:
    return await _pages(
        venue, "userFunding", list[Funding], LEDGER_UPDATES_PER_PAGE, account, since_ms
    )


async def read_ledger_updates(venue: Venue, account: str, since_ms: int) -> list[LedgerUpdate]:
    kind = "userNonFundingLedgerUpdates"
    return await _pages(venue, kind, list[LedgerUpdate], LEDGER_UPDATES_PER_PAGE, account, since_ms)


async def _pages(
    venue: Venue, kind: str, shape: type[list[Row]], page_size: int, account: str, since_ms: int
) -> list[Row]:
    """Bounds are inclusive, so each page starts at the last one's time and repeats are dropped."""
    rows: dict[Hashable, Row] = {}
    while True:
        page = await venue.info(kind, shape, user=account.lower(), startTime=since_ms)
        known = len(rows)
        rows.update((msgspec.json.encode(item), item) for item in page)
        if len(page) < page_size:
            return list(rows.values())
        if len(rows) == known:
            raise VenueUnreachable(f"{venue.url} has more {kind} in one moment than fit a page")
        since_ms = max(item.time for item in page)
