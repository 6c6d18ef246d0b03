"""The profit now, from readings that may be old, uneven or missing."""

from decimal import Decimal

from account.amounts import Range, value_usd
from account.events import Kind
from account.profit import HOUR_MS
from account.state import State
from account.unread import best_change_usd, unread_coins
from mandate.markets import dex_of

_ZERO = Decimal(0)


def held_coins(account: State) -> list[str]:
    """The counted markets that have a position or a recent fill."""
    markets = account.profit.markets
    return [coin for coin in account.fills.markets if coin in markets]


def reading_times(account: State) -> list[int]:
    """The dates of the readings that the profit rests on."""
    dated = account.fills.last_reading_ms
    return [dated[dex_of(coin)] for coin in held_coins(account)] or [max(dated.values(), default=0)]


def is_exact(account: State) -> bool:
    """Whether every reading is there, and positions that may offset each other are of one date."""
    is_whole = account.is_whole(account.profit.markets) and account.is_fresh(Kind.FUNDING)
    return is_whole and not unread_coins(account) and len(set(reading_times(account))) == 1


def profit_now(account: State) -> Range:
    """What is missing counts in the account's favour, so that a loss found here is certain."""
    profit, newest_ms = account.profit.of(account.fills), max(reading_times(account))
    unread = unread_coins(account)
    # Half of a hedge would pass for a loss, so marks stand in for all of these or for none.
    priced = unread if all(map(account.stand_in_mark, unread)) else []
    profit += Range.exactly(sum((best_change_usd(account, coin) for coin in priced), _ZERO))
    for coin in held_coins(account):
        size, mark = account.fills.markets[coin].last_read()
        if coin not in priced and account.fills.last_reading_ms[dex_of(coin)] < newest_ms:
            gain_usd = value_usd(size, (account.mark(coin) or mark) - mark)
            profit += Range(_ZERO, max(gain_usd, _ZERO))
        profit += Range(_ZERO, _unread_funding_usd(account, coin, size * mark))
    return profit


def worst_profit_usd(account: State) -> Decimal:
    """For a whole account. Fills since the reading count at once, but only if they lost."""
    fills, profit_usd = account.fills, account.profit.of(account.fills).worst
    for coin in held_coins(account):
        if later := fills.markets[coin].later_fills:
            price = max(later, key=lambda fill: fill.time).px
            since = fills.trades(coin).result(price) - fills.result(coin)
            profit_usd += min(since.worst, _ZERO)
    return profit_usd


def _unread_funding_usd(account: State, coin: str, value_usd: Decimal) -> Decimal:
    """What the position may have been paid since funding was last read, at the last known rate."""
    hours = account.clock.now_ms() // HOUR_MS - account.profit.funding_read_ms // HOUR_MS
    return max(-value_usd * account.funding_rate(coin) * max(hours, 0), _ZERO)
