"""Closing, at the mark, the positions whose margin has fallen below the maintenance margin."""

from venue.practice import book
from venue.practice.markets import BY_NAME
from venue.practice.state import Account, State
from venue.practice.wire import show


def sweep(state: State) -> None:
    marks = state.marks
    for account in state.accounts.values():
        cross = [coin for coin in account.positions if account.leverage(BY_NAME[coin]).is_cross]
        for coin in [coin for coin in account.positions if coin not in cross]:
            if account.margin(coin, marks) < account.maintenance([coin], marks):
                _liquidate(state, account, [coin])
        cross_equity = account.free_margin(marks) + sum(account.margin(c, marks) for c in cross)
        if cross_equity < account.maintenance(cross, marks):
            _liquidate(state, account, cross)


def _liquidate(state: State, account: Account, coins: list[str]) -> None:
    for order in list(account.open.values()):
        if order.market.name in coins:
            book.end(state, account, order, "liquidatedCanceled")
    for coin in coins:
        size, mark = account.positions[coin].size, state.marks[coin]
        order = book.market_order(state, BY_NAME[coin], size < 0, abs(size))
        cause = {"liquidatedUser": account.address, "markPx": show(mark), "method": "market"}
        fill = book.trade_at_mark(state, account, order) | {"liquidation": cause}
        book.record_fill(state, account, fill)
