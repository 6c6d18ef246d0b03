"""What `/info` and the feeds say about an account."""

from collections.abc import Iterable
from decimal import Decimal

from venue.practice.markets import BY_NAME, Market
from venue.practice.state import Account, State
from venue.practice.wire import ZERO, Json, show, to_micros


def _usd(value: Decimal) -> str:
    return show(to_micros(value))


def _total(values: Iterable[Decimal]) -> Decimal:
    return sum(values, ZERO)


def _leverage(account: Account, market: Market) -> Json:
    leverage, held = account.leverage(market), account.position(market)
    if leverage.is_cross:
        return {"type": "cross", "value": leverage.value}
    raw_usd = (abs(held.size) / leverage.value - held.size) * held.entry
    return {"type": "isolated", "value": leverage.value, "rawUsd": _usd(raw_usd)}


def _position(state: State, account: Account, market: Market) -> Json:
    held, mark = account.position(market), state.marks[market.name]
    staked = abs(held.size) * held.entry / account.leverage(market).value
    position = {
        "coin": market.name,
        "szi": show(held.size),
        "leverage": _leverage(account, market),
        "entryPx": show(held.entry),
        "positionValue": _usd(abs(held.size) * mark),
        "unrealizedPnl": _usd(held.profit(mark)),
        "returnOnEquity": show(held.profit(mark) / staked),
        "liquidationPx": None,
        "marginUsed": _usd(account.margin(market.name, state.marks)),
        "maxLeverage": market.max_leverage,
        "cumFunding": dict.fromkeys(("allTime", "sinceOpen", "sinceChange"), "0.0"),
    }
    return {"type": "oneWay", "position": position}


def clearinghouse(state: State, account: Account, dex: str) -> Json:
    """One balance backs every dex: a HIP-3 dex shows the margin it holds, the first the rest."""
    marks = state.marks
    here = [coin for coin in account.positions if BY_NAME[coin].dex == dex]
    cross = [coin for coin in here if account.leverage(BY_NAME[coin]).is_cross]
    free = ZERO if dex else account.free_margin(marks)
    notional = {coin: account.positions[coin].size * marks[coin] for coin in here}

    def summary(coins: list[str]) -> Json:
        margin = _total(account.margin(coin, marks) for coin in coins)
        return {
            "accountValue": _usd(free + margin),
            "totalNtlPos": _usd(_total(abs(notional[coin]) for coin in coins)),
            "totalRawUsd": _usd(free + margin - _total(notional[coin] for coin in coins)),
            "totalMarginUsed": _usd(margin),
        }

    maintenance = _total(abs(notional[coin]) / (2 * BY_NAME[coin].max_leverage) for coin in cross)
    return {
        "marginSummary": summary(here),
        "crossMarginSummary": summary(cross),
        "crossMaintenanceMarginUsed": _usd(maintenance),
        "withdrawable": _usd(max(ZERO, free)),
        "assetPositions": [_position(state, account, BY_NAME[coin]) for coin in here],
        "time": state.now_ms(),
    }


def asset_data(state: State, account: Account, market: Market) -> Json:
    mark, leverage = state.marks[market.name], account.leverage(market).value
    free = max(ZERO, account.free_margin(state.marks))
    held = account.position(market).size * mark / leverage
    available = [free + 2 * max(ZERO, opposite) for opposite in (-held, held)]
    lots = [int(usd * leverage / mark / market.lot) for usd in available]
    return {
        "user": account.address,
        "coin": market.name,
        "leverage": _leverage(account, market),
        "maxTradeSzs": [show(count * market.lot) for count in lots],
        "availableToTrade": [_usd(usd) for usd in available],
        "markPx": show(mark),
    }


def open_orders(account: Account, dex: str) -> list[Json]:
    newest_first = reversed(account.open.values())
    return [order.report["order"] for order in newest_first if order.market.dex == dex]


def order_status(account: Account, oid: int | str) -> Json:
    order = account.orders.get(oid.lower() if isinstance(oid, str) else oid)
    return {"status": "order", "order": order.report} if order else {"status": "unknownOid"}


def agents(account: Account) -> list[Json]:
    return [
        {"name": name, "address": agent.address, "validUntil": agent.valid_until_ms}
        for name, agent in account.agents.items()
        if name
    ]


def role(state: State, account: Account) -> Json:
    if owner := state.agent_owners.get(account.address):
        return {"role": "agent", "data": {"user": owner}}
    if account.master:
        return {"role": "subAccount", "data": {"master": account.master}}
    return {"role": "user" if account.has_deposited else "missing"}


def sub_accounts(state: State, master: Account) -> list[Json] | None:
    """The venue says null, not [], when there are none."""
    return [
        {
            "name": sub.name,
            "subAccountUser": sub.address,
            "master": master.address,
            "clearinghouseState": clearinghouse(state, sub, ""),
            "spotState": {"balances": []},
        }
        for sub in state.sub_accounts(master.address)
    ] or None
