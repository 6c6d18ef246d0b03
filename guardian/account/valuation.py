"""The profit now, from readings that may be old, uneven or missing."""

from decimal import Decimal

from guardian.account.amounts import Range, value_usd
from guardian.account.profit import HOUR_MS
from guardian.account.state import Account, Kind
from guardian.clock import MAX_LAG_MS
from mandate.markets import dex_of

_ZERO = Decimal(0)


def held_coins(account: Account) -> list[str]:
    """The counted markets that have a position or a recent fill."""
    markets = account.profit.markets
    return [coin for coin in account.fills.markets if coin in markets]


def reading_times(account: Account) -> list[int]:
    """The dates of the readings that the profit rests on."""
    dated = account.fills.last_reading_ms
    return [dated[dex_of(coin)] for coin in held_coins(account)] or [max(dated.values(), default=0)]


def is_exact(account: Account) -> bool:
    """Whether every reading is there, and positions that may offset each other are of one date."""
    is_whole = account.is_whole(account.profit.markets) and account.is_fresh(Kind.FUNDING)
    is_stalled = any(account.is_stalled(dex_of(coin)) for coin in held_coins(account))
    return is_whole and not is_stalled and len(set(reading_times(account))) == 1


def profit_now(account: Account) -> Range:
    """What is missing counts in the account's favour, so that a loss found here is certain."""
    profit, newest_ms = account.profit.of(account.fills), max(reading_times(account))
    for coin in held_coins(account):
        size, mark = account.fills.markets[coin].last_read()
        if (price := _price_without_reading(account, coin)) is not None:
            profit += account.fills.trades(coin).result(price) - account.fills.result(coin)
        elif account.fills.last_reading_ms[dex_of(coin)] < newest_ms:
            gain_usd = value_usd(size, (account.mark(coin) or mark) - mark)
            profit += Range(_ZERO, max(gain_usd, _ZERO))
        profit += Range(_ZERO, _unread_funding_usd(account, coin, size * mark))
    return profit


def worst_profit_usd(account: Account) -> Decimal:
    """For a whole account. Fills since the reading count at once, but only if they lost."""
    fills, profit_usd = account.fills, account.profit.of(account.fills).worst
    for coin in held_coins(account):
        if later := fills.markets[coin].later_fills:
            price = max(later, key=lambda fill: fill.time).px
            since = fills.trades(coin).result(price) - fills.result(coin)
            profit_usd += min(since.worst, _ZERO)
    return profit_usd


def _price_without_reading(account: Account, coin: str) -> Decimal | None:
    """The mark, if the positions cannot be read and the fills alone can be trusted."""
    market, price = account.fills.markets[coin], account.stand_in_mark(coin)
    if not (price and account.is_fresh(Kind.FILLS)):
        return None
    # A mark carries no time, so it may be from before a recent trade.
    times = [account.last_fill_ms.get(coin, 0), *(fill.time for fill in market.later_fills)]
    if market.doubted_ms or account.clock.now_ms() - max(times) <= MAX_LAG_MS:
        return None
    # An order that the price has passed may have closed the position on the way.
    size, (low, high) = account.fills.trades(coin).size, sorted((price, market.mark or price))
    closing = (o for o in account.orders.counted if o.coin == coin and o.is_buy == (size < 0))
    passed = [
        min(max(order.trade_price, low), high)
        for order in closing
        if order.filled > order.heard or low <= order.trade_price <= high
    ]
    return max([price, *passed], key=lambda each: size * each)


def _unread_funding_usd(account: Account, coin: str, value_usd: Decimal) -> Decimal:
    """What the position may have been paid since funding was last read, at the last known rate."""
    hours = account.clock.now_ms() // HOUR_MS - account.profit.funding_read_ms // HOUR_MS
    return max(-value_usd * account.funding_rate(coin) * max(hours, 0), _ZERO)
