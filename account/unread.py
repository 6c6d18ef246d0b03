"""What a market has made since its positions stopped arriving, by its price and its trades."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate

from account.amounts import Trades, value_usd
from account.clock import MAX_LAG_MS
from account.counted_order import ZERO, CountedOrder
from account.events import Kind
from account.explained import Explained
from account.state import State
from mandate.markets import dex_of


def unread_coins(account: State) -> list[str]:
    """The counted markets that are known to hold something, on a dex that has stalled."""
    answered = (order.coin for order in account.orders.counted if order.only_answered)
    coins = dict.fromkeys([*account.fills.markets, *answered])
    return [c for c in coins if c in account.profit.markets and account.is_stalled(dex_of(c))]


def needs_dated_price(account: State, coin: str) -> bool:
    """A mark carries no time, so it may be from before a recent trade, known or not."""
    is_recent = account.clock.now_ms() - _last_trade_ms(account, coin) <= MAX_LAG_MS
    return is_recent or not account.is_fresh(Kind.FILLS)


def best_change_usd(account: State, coin: str) -> Decimal:
    """Each doubt counts in the account's favour, but only for the size that it concerns."""
    size, read_mark = _market(account, coin).last_read()
    held, mark = Trades(size, -value_usd(size, read_mark)), account.stand_in_mark(coin) or read_mark
    stages = list(accumulate(_later_trades(account, coin), initial=held))
    dated = account.dated_price(coin, _last_trade_ms(account, coin))
    if needs_dated_price(account, coin) and not dated:
        return max(ZERO, *(stage.result(mark).best for stage in stages))
    now = stages[-1]
    price = max(mark, dated or mark, key=lambda each: now.size * each)
    return now.result(price).best + _saved_usd(account, coin, now.size, read_mark or price, price)


def _market(account: State, coin: str) -> Explained:
    return account.fills.markets.get(coin) or Explained(0, ZERO)


def _orders(account: State, coin: str) -> list[CountedOrder]:
    return [order for order in account.orders.counted if order.coin == coin]


def _last_trade_ms(account: State, coin: str) -> int:
    listed = (fill.time for fill in _market(account, coin).later_fills)
    answered = (order.since_ms for order in _orders(account, coin) if order.only_answered)
    last = account.last_fills.get(coin)
    return max([last.time if last else 0, *listed, *answered])


def _later_trades(account: State, coin: str) -> Iterator[Trades]:
    """The listed fills since the last reading, then the openings that an answer says filled."""
    market = _market(account, coin)
    read_ms = market.unexplained[-1].at_ms if market.unexplained else -1
    yield from map(Trades.of, sorted(market.unread_fills(), key=lambda fill: fill.time))
    for order in _orders(account, coin):
        if order.only_answered and not order.reduce_only and order.since_ms > read_ms:
            size, better = order.only_answered, min if order.is_buy else max
            likely = better(order.trade_price, market.last_read()[1] or order.trade_price)
            size *= 1 if order.is_buy else -1
            yield Trades(size, -value_usd(size, order.answered_price or likely))


def _saved_usd(account: State, coin: str, size: Decimal, was: Decimal, now: Decimal) -> Decimal:
    """What the orders that may have closed some of the position on the way would have saved."""
    saved_usd, left, (low, high) = ZERO, abs(size), sorted((was, now))
    for order in (order for order in _orders(account, coin) if order.is_buy == (size < 0)):
        # The venue cuts an exit to the position, so an answer's size is only the most it closed.
        counted = max(order.heard, order.shown) if order.reduce_only else order.filled
        is_resting = order.ended_ms is None and not order.only_answered
        if is_resting and (order.oid is not None or order.trigger_price):
            price = order.trade_price if low <= order.trade_price <= high else None
        else:
            price = order.answered_price or was
        if price is not None:
            # A stop of size 0 closes the whole position.
            part = min(max(order.most - counted, ZERO) if order.size else left, left)
            saved_usd += max(value_usd(part.copy_sign(size), price - now), ZERO)
            left -= part
    return saved_usd
