"""What the account holds in a market, and what its openings may still add."""

from collections.abc import Collection, Iterable
from decimal import Decimal

from account.catalog import Perp
from account.counted_order import ZERO
from account.events import Kind
from account.state import State
from mandate.markets import Markets, dex_of
from mandate.situation import Exposure, MarketReading, RestingOrder


def exposure(account: State, coin: str, mark: Decimal) -> Exposure:
    size = held.szi if (held := account.position(coin)) else ZERO
    by_fills = account.fills.size_by_fills(coin) or ZERO

    def side_usd(sign: int) -> Decimal:
        orders = (o for o in account.orders.counted if o.coin == coin and o.is_buy == (sign > 0))
        values = [order.value_usd(mark) for order in orders]
        # Where the fills show a larger position than the reading does, the worse one counts.
        beyond_reading = (sign * by_fills - max(sign * size, ZERO)) * mark
        unshown = max(sum((filled for _, filled in values), ZERO), beyond_reading)
        return unshown + sum(resting for resting, _ in values)

    return Exposure(position_size=size, open_buys_usd=side_usd(1), open_sells_usd=side_usd(-1))


def held_mark(account: State, coin: str) -> Decimal | None:
    """A position's value implies a mark, also in a market that has been quiet."""
    return account.mark(coin) or (held.mark if (held := account.position(coin)) else None)


def positions_usd(account: State, markets: Markets, without: Collection[str]) -> Decimal | None:
    """The sum over markets of the larger side, or None if any is not known."""
    if not (account.is_read(markets.dexes()) and account.is_fresh(Kind.CATALOG)):
        return None
    total = ZERO
    for coin in (coin for coin in account.coins_held(markets) if coin not in without):
        if (mark := held_mark(account, coin)) is None:
            return None
        held = exposure(account, coin, mark)
        total += max(held.side_usd(True, mark), held.side_usd(False, mark))
    return total


def market_reading(account: State, perp: Perp, targets: Iterable[int | str] = ()) -> MarketReading:
    """What the verdict reads. `targets` name the orders that the request would modify."""
    coin, mark, leverage = perp.name, account.mark(perp.name), account.leverage(perp.name)
    is_known = account.is_fresh(Kind.LEVERAGE, coin)
    is_read = account.is_read([dex_of(coin)]) and account.is_fresh(Kind.CATALOG)
    # The old order still counts in full, because most of it can fill just before the modify
    # arrives.
    modified = tuple(
        RestingOrder(oid=old.oid, cloid=old.cloid, is_buy=old.is_buy, counted_usd=ZERO)
        for old in map(account.orders.find, targets)
        if old and old.oid is not None and old.coin == coin
    )
    return MarketReading(
        name=coin,
        usdc_collateral=perp.usdc_collateral,
        mark=mark,
        leverage=leverage if is_known else None,
        last_known_leverage=None if is_known else leverage,
        exposure=exposure(account, coin, mark) if mark and is_read else None,
        modified=modified,
        size_decimals=perp.size_decimals,
        mark_age_ms=_mark_age_ms(account, coin),
    )


def _mark_age_ms(account: State, coin: str) -> int:
    """Only the positions carry the venue's time, so they date the mark."""
    age_ms = account.clock.now_ms() - account.positions_ms.get(dex_of(coin), 0)
    if not account.position(coin) and account.mark(coin):
        age_ms = max(age_ms, int(account.age(Kind.MARK, coin) * 1000))
    return age_ms + account.clock.lag_ms()
