"""The route that describes one market."""

import asyncio
from decimal import Decimal

from account.events import Kind
from account.shapes import Book, VenueCandle
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1.answers import Candle, Market
from guardian.front.v1.call import Call
from guardian.front.v1.results import tidy
from guardian.front.v1.schemas import MarketQuery, OrderRequest
from guardian.front.v1.sizing import least_order
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.refusal import Rule
from mandate.terms import MINUTE_MS, iso_time

_MINUTES = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "4h": 240, "1d": 1440}


async def market(call: Call) -> Market:
    """One market's prices, funding and least order, and candles on request."""
    view, perp = call.view, call.perp(call.path.market)
    name, warnings = perp.name, []
    is_known = view.is_fresh(Kind.CONTEXT, name) and view.is_fresh(Kind.MARK, name)
    _, book, candles = await asyncio.gather(
        call.access.fetch([] if is_known else [(Kind.MARK, dex_of(name))], FETCH_SECONDS),
        _book(call, name),
        _candles(call, name, call.query),
    )
    if (mark := (quote := view.quote(name)).mark) is None:
        raise MandateError(Rule.STALE_DATA, f"no fresh mark for {name}", "try again later")
    if book is None:
        warnings.append("the order book could not be read, so `bid` and `ask` are null")
    bid, ask = (side[0].px if side else None for side in (book.levels if book else ([], [])))
    context, limits = quote.context, view.limits(call.client)
    rate, day_ago = (context.funding, context.prev_day_px) if context else (None, None)
    slippage, _ = limits.narrowest["max_slippage_percent"]
    orders = (OrderRequest(name, "buy", usd="1"), OrderRequest(name, "sell", usd="1"))
    leasts = [least_order(order, perp, mark, slippage) for order in orders]
    return Market(
        market=name,
        now=iso_time(view.now().ms),
        allowed=not perp.delisted and all(name in names for names, _ in limits.each["markets"]),
        mark=tidy(mark),
        bid=tidy(bid),
        ask=tidy(ask),
        funding_percent_per_hour=None if rate is None else tidy(rate * 100),
        change_24h_percent=tidy(round((mark / day_ago - 1) * 100, 2) + 0) if day_ago else None,
        lot=tidy(Decimal(1).scaleb(-perp.size_decimals)),
        least_order_usd=tidy(max(least.usd for least in leasts)),
        least_order_size=tidy(max(least.size for least in leasts)),
        candles=candles,
        warnings=warnings,
    )


async def _book(call: Call, name: str) -> Book | None:
    try:
        return await call.ask("l2Book", Book, FETCH_SECONDS, coin=name)
    except MandateError:
        return None


async def _candles(call: Call, name: str, query: MarketQuery) -> list[Candle]:
    if not query.candles:
        return []
    now_ms, span_ms = call.view.now().ms, _MINUTES[query.interval] * MINUTE_MS
    start_ms = (now_ms // span_ms - query.candles + 1) * span_ms
    asked = {"coin": name, "interval": query.interval, "startTime": start_ms, "endTime": now_ms}
    rows = await call.ask("candleSnapshot", list[VenueCandle], req=asked)
    return [
        Candle(iso_time(row.t), *map(tidy, (row.o, row.h, row.low, row.c, row.v)))
        for row in sorted(rows, key=lambda row: row.t)[-query.candles :]
    ]
