"""`/info`: each type of query, its weight and its answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from msgspec import Struct, structs

from venue.practice import account_views as accounts
from venue.practice import allowance, book
from venue.practice import market_views as markets
from venue.practice.markets import BY_NAME, Market
from venue.practice.state import Account, State
from venue.practice.wire import Cloid, HexAddress, Json, Uint, WrongShape, address

T = TypeVar("T")

MAX_FILLS = 2000
MAX_LEDGER_ROWS = 500


class Span(Struct, rename="camel", frozen=True):
    coin: str | None = None
    interval: str | None = None
    start_time: Uint | None = None
    end_time: Uint | None = None


class Query(Span, kw_only=True, frozen=True):
    """A request to `/info`, or a subscription."""

    type: str
    user: HexAddress | None = None
    dex: str | None = None
    builder: HexAddress | None = None
    oid: Uint | Cloid | None = None
    req: Span | None = None


def need(value: T | None) -> T:
    if value is None:
        raise WrongShape
    return value


@dataclass(frozen=True, slots=True)
class Reading:
    """A query with its arguments looked up. One that is absent or unknown is a wrong shape."""

    query: Query
    live: State  # Where markets are read.
    shown: State  # Where accounts are read: `live`, or an older copy of it.

    @property
    def account(self) -> Account:
        user = address(need(self.query.user))
        # Owners' tools ask the role of keys that they are about to approve.
        if self.query.type != "userRole":
            self.live.asked_about.add(user)
        return self.shown.peek(user)

    @property
    def dex(self) -> str:
        if (self.query.dex or "") not in self.live.dexes:
            raise WrongShape
        return self.query.dex or ""

    @property
    def market(self) -> Market:
        coin = need((self.query.req or self.query).coin)
        need(self.live.marks.get(coin))
        return BY_NAME[coin]

    @property
    def interval(self) -> str:
        interval = need((self.query.req or self.query).interval)
        need(markets.INTERVALS_MS.get(interval))
        return interval

    @property
    def span_ms(self) -> tuple[int, int]:
        span = self.query.req or self.query
        return need(span.start_time), 2**63 if span.end_time is None else span.end_time

    def page(self, rows: Iterable[Json], size: int) -> list[Json]:
        start, end = self.span_ms
        return list(islice((row for row in rows if start <= row["time"] <= end), size))


def _user_funding(reading: Reading) -> list[Json]:
    """Unlike the other histories, this one may be asked for without a `startTime`."""
    query = structs.replace(reading.query, start_time=reading.query.start_time or 0)
    return replace(reading, query=query).page(reading.account.fundings, MAX_LEDGER_ROWS)


def _twap_fills_by_time(reading: Reading) -> list[Json]:
    start, end = reading.span_ms
    rows = (row for row in reading.account.twap_fills if start <= row["fill"]["time"] <= end)
    return list(islice(rows, MAX_FILLS))


ANSWERS: dict[str, Callable[[Reading], object]] = {
    "meta": lambda r: markets.meta(r.dex),
    "allPerpMetas": lambda r: [markets.meta(dex) for dex in r.live.dexes],
    "metaAndAssetCtxs": lambda r: markets.meta_and_contexts(r.live, r.dex),
    "perpDexs": lambda r: markets.perp_dexs(r.live),
    "spotMeta": lambda r: markets.SPOT_META,
    "spotMetaAndAssetCtxs": lambda r: [markets.SPOT_META, [markets.SPOT_CONTEXT]],
    "outcomeMeta": lambda r: {"outcomes": [], "questions": []},
    "allMids": lambda r: markets.mids(r.live, r.dex),
    "l2Book": lambda r: markets.order_book(r.live, r.market),
    "candleSnapshot": lambda r: markets.candles(r.live, r.market, r.interval, *r.span_ms),
    "fundingHistory": lambda r: markets.funding_history(r.live, r.market, *r.span_ms),
    "exchangeStatus": lambda r: {"specialStatuses": None, "time": r.live.now_ms()},
    "activeAssetData": lambda r: accounts.asset_data(r.shown, r.account, r.market),
    "clearinghouseState": lambda r: accounts.clearinghouse(r.shown, r.account, r.dex),
    "extraAgents": lambda r: accounts.agents(r.account),
    "userRole": lambda r: accounts.role(r.shown, r.account),
    "subAccounts": lambda r: accounts.sub_accounts(r.shown, r.account),
    "maxBuilderFee": lambda r: r.account.builders.get(address(need(r.query.builder)), 0),
    "approvedBuilders": lambda r: list(r.account.builders),
    "openOrders": lambda r: list(map(book.brief, accounts.open_orders(r.shown, r.account, r.dex))),
    "frontendOpenOrders": lambda r: accounts.open_orders(r.shown, r.account, r.dex),
    "orderStatus": lambda r: accounts.order_status(r.shown, r.account, need(r.query.oid)),
    "historicalOrders": lambda r: list(r.account.history)[::-1],
    "userFills": lambda r: r.account.fills.newest(MAX_FILLS)[::-1],
    "userFillsByTime": lambda r: r.page(r.account.fills, MAX_FILLS),
    "userNonFundingLedgerUpdates": lambda r: r.page(r.account.transfers, MAX_LEDGER_ROWS),
    "userFunding": _user_funding,
    "userTwapSliceFills": lambda r: r.account.twap_fills.newest(MAX_FILLS)[::-1],
    "userTwapSliceFillsByTime": _twap_fills_by_time,
    "userRateLimit": lambda r: allowance.usage(r.account),
    "userAbstraction": lambda r: "unifiedAccount" if r.account.is_unified else "default",
    "spotClearinghouseState": lambda r: accounts.spot_clearinghouse(r.shown, r.account),
}
SAME_FOR_EVERY_USER = {
    "userFees": {"userCrossRate": str(book.TAKER_RATE), "userAddRate": str(book.MAKER_RATE)},
}
LIGHT = ("allMids", "clearinghouseState", "exchangeStatus", "l2Book", "orderStatus")
WEIGHTS = {**dict.fromkeys(LIGHT, 2), "spotClearinghouseState": 2, "userRole": 60}
ROWS_PER_WEIGHT = {
    **dict.fromkeys(("fundingHistory", "historicalOrders", "userFills", "userFillsByTime"), 20),
    **dict.fromkeys(("userFunding", "userTwapSliceFills", "userTwapSliceFillsByTime"), 20),
    "candleSnapshot": 60,
}


def answer(reading: Reading) -> object:
    if reading.query.type in SAME_FOR_EVERY_USER:
        need(reading.account)
        return SAME_FOR_EVERY_USER[reading.query.type]
    return need(ANSWERS.get(reading.query.type))(reading)


def weight(query: Query) -> int:
    return WEIGHTS.get(query.type, 20)


def weight_of_rows(query: Query, rows: object) -> int:
    if query.type in ROWS_PER_WEIGHT and isinstance(rows, list):
        return len(rows) // ROWS_PER_WEIGHT[query.type]
    return 0
