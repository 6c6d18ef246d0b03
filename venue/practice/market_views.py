"""What `/info` and the feeds say about markets. All of it is derived from the marks."""

from decimal import Decimal
from math import isqrt
from zlib import crc32

from venue.practice.markets import BY_DEX, COLLATERAL_TOKENS, TOKENS, Market
from venue.practice.state import State
from venue.practice.wire import DAY_MS, HOUR_MS, MINUTE_MS, NOBODY, Json, show

FUNDING_RATE = Decimal("0.0000125")
MAX_CANDLES = 5000
INTERVALS_MS = {
    **{f"{count}m": count * MINUTE_MS for count in (1, 3, 5, 15, 30)},
    **{f"{count}h": count * HOUR_MS for count in (1, 2, 4, 8, 12)},
    "1d": DAY_MS,
    "3d": 3 * DAY_MS,
    "1w": 7 * DAY_MS,
    "1M": 30 * DAY_MS,
}
WAVES = ((97, 1500), (19 * 60, 6000), (127 * 60, 20_000))  # Period in minutes, height in ppm.

SPOT_PAIR, SPOT_PRICE = "PURR/USDC", "0.2"
SPOT_META = {
    "universe": [{"tokens": [1, 0], "name": SPOT_PAIR, "index": 0, "isCanonical": True}],
    "tokens": [
        {
            "name": name,
            "szDecimals": 0 if name == "PURR" else 2,
            "weiDecimals": 8,
            "index": index,
            "tokenId": f"0x{index + 1:032x}",
            "isCanonical": True,
            "evmContract": None,
            "fullName": None,
        }
        for index, name in enumerate(TOKENS)
    ],
}
SPOT_CONTEXT = {
    "coin": SPOT_PAIR,
    **dict.fromkeys(("markPx", "midPx", "prevDayPx"), SPOT_PRICE),
    **dict.fromkeys(("dayNtlVlm", "dayBaseVlm"), "0.0"),
    **dict.fromkeys(("circulatingSupply", "totalSupply"), "1000000000.0"),
}


def perp_dexs(state: State) -> list[Json | None]:
    named = [
        {"name": dex, "fullName": dex.upper(), "deployer": NOBODY, "oracleUpdater": None}
        for dex in state.dexes[1:]
    ]
    return [None, *named]


def _funding_rate(state: State, market: Market) -> str:
    return show(state.funding_rates.get(market.name, FUNDING_RATE))


def meta(dex: str) -> Json:
    universe = [
        {
            "szDecimals": market.size_decimals,
            "name": market.name,
            "maxLeverage": market.max_leverage,
            "marginTableId": market.max_leverage,
            **({"isDelisted": True} if market.delisted else {}),
            **({"onlyIsolated": True, "marginMode": "noCross"} if market.only_isolated else {}),
        }
        for market in BY_DEX[dex]
    ]
    return {"universe": universe, "marginTables": [], "collateralToken": COLLATERAL_TOKENS[dex]}


def context(state: State, market: Market) -> Json:
    mark = state.marks[market.name]
    return {
        "funding": _funding_rate(state, market),
        "openInterest": show(round(10_000_000 / mark, 0)),
        "prevDayPx": market.first_mark,
        "dayNtlVlm": "50000000.0",
        "dayBaseVlm": show(round(50_000_000 / mark, 0)),
        "premium": None if market.delisted else "0.0",
        "oraclePx": show(state.oracles.get(market.name, mark)),
        "markPx": show(mark),
        "midPx": None if market.delisted else show(mark),
        "impactPxs": None if market.delisted else [show(mark), show(mark)],
    }


def meta_and_contexts(state: State, dex: str) -> list[object]:
    return [meta(dex), [context(state, market) for market in BY_DEX[dex]]]


def mids(state: State, dex: str) -> Json:
    perps = {market.name: show(state.marks[market.name]) for market in BY_DEX[dex]}
    return perps if dex else perps | {SPOT_PAIR: SPOT_PRICE}


def _on_tick(market: Market, price: Decimal) -> Decimal:
    return price.quantize(market.tick(price))


def order_book(state: State, market: Market, depth: int = 20) -> Json:
    mark = state.marks[market.name]
    size = show(round(1_000_000 / mark, market.size_decimals))
    sides = [
        [_on_tick(market, mark + side * step * market.tick(mark)) for step in range(1, depth + 1)]
        for side in (-1, 1)
    ]
    levels = [[{"px": show(px), "sz": size, "n": 1} for px in side if px > 0] for side in sides]
    return {"coin": market.name, "time": state.now_ms(), "levels": levels}


def best_prices(state: State, market: Market) -> Json:
    book = order_book(state, market, 1)
    best = [side[0] if side else None for side in book["levels"]]
    return {"coin": book["coin"], "time": book["time"], "bbo": best}


def funding_history(state: State, market: Market, start_ms: int, end_ms: int) -> list[Json]:
    hours = range(-(-start_ms // HOUR_MS) * HOUR_MS, min(end_ms, state.now_ms()) + 1, HOUR_MS)
    row = {"coin": market.name, "fundingRate": _funding_rate(state, market), "premium": "0.0"}
    return [{**row, "time": hour} for hour in hours[:500]]


def _drift_ppm(market: Market, at_ms: int) -> int:
    minute = at_ms // MINUTE_MS + crc32(market.name.encode())
    return sum(
        height * (abs(4 * (minute % period) - 2 * period) - period) // period
        for period, height in WAVES
    )


def candles(state: State, market: Market, interval: str, start_ms: int, end_ms: int) -> list[Json]:
    """Drawn from the marks that the venue had. Before it started, they wave around the first."""
    span, now, history = INTERVALS_MS[interval], state.now_ms(), state.mark_history
    first_mark = Decimal(market.first_mark)
    wick_ppm, volume = 200 * isqrt(span // MINUTE_MS), show(round(span / (2 * first_mark), 4))

    def invented(ppm: int) -> Decimal:
        return _on_tick(market, first_mark + (first_mark * ppm).scaleb(-6))

    def prices(opens_ms: int, closes_ms: int) -> list[Decimal]:
        if closes_ms < history.since_ms:
            first, last = _drift_ppm(market, opens_ms), _drift_ppm(market, closes_ms)
            wicks = (min(first, last) - wick_ppm, max(first, last) + wick_ppm)
            return [invented(ppm) for ppm in (first, *wicks, last)]
        marks = history.during(market.name, opens_ms, closes_ms, state.marks[market.name])
        if opens_ms < history.since_ms:
            return [invented(_drift_ppm(market, opens_ms)), *marks]
        return marks

    def candle(opens_ms: int) -> Json:
        seen = prices(opens_ms, opens_ms + span)
        return {
            "t": opens_ms,
            "T": opens_ms + span - 1,
            "s": market.name,
            "i": interval,
            "o": show(seen[0]),
            "c": show(seen[-1]),
            "h": show(max(seen)),
            "l": show(min(seen)),
            "v": volume,
            "n": span // 1000,
        }

    oldest = max(start_ms // span, now // span - MAX_CANDLES + 1)
    return [candle(index * span) for index in range(oldest, min(end_ms, now) // span + 1)]
