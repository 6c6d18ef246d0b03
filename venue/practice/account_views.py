"""What `/info` and the feeds say about an account."""

from collections.abc import Iterable
from decimal import Decimal

import msgspec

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


def _liquidation_price(state: State, account: Account, market: Market) -> str | None:
    """Where this position would be liquidated if no other market moved."""
    marks, size = state.marks, account.position(market).size
    backed, margin = [market.name], account.margin(market.name, marks)
    if account.leverage(market).is_cross:
        backed = [coin for coin in account.positions if account.leverage(BY_NAME[coin]).is_cross]
        margin = account.free_margin(marks) + _total(account.margin(c, marks) for c in backed)
    spare = margin - account.maintenance(backed, marks)
    price = marks[market.name] - spare / (size - abs(size) / (2 * market.max_leverage))
    return _usd(price) if price > 0 else None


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
        "liquidationPx": _liquidation_price(state, account, market),
        "marginUsed": _usd(account.margin(market.name, state.marks)),
        "maxLeverage": market.max_leverage,
        "cumFunding": {
            "allTime": show(account.funding_paid.get(market.name, ZERO)),
            "sinceOpen": show(held.funding_since_open),
            "sinceChange": show(held.funding_since_change),
        },
    }
    return {"type": "oneWay", "position": position}


def clearinghouse(state: State, account: Account, dex: str) -> Json:
    """One balance backs every dex: a HIP-3 dex shows the margin it holds, the first the rest.

    A unified account shows the rest in its spot balance instead.
    """
    marks = state.marks
    here = [coin for coin in account.positions if BY_NAME[coin].dex == dex]
    cross = [coin for coin in here if account.leverage(BY_NAME[coin]).is_cross]
    free = ZERO if dex or account.is_unified else account.free_margin(marks)
    notional = {coin: account.positions[coin].size * marks[coin] for coin in here}

    def summary(coins: list[str]) -> Json:
        margin = _total(account.margin(coin, marks) for coin in coins)
        return {
            "accountValue": _usd(free + margin),
            "totalNtlPos": _usd(_total(abs(notional[coin]) for coin in coins)),
            "totalRawUsd": _usd(free + margin - _total(notional[coin] for coin in coins)),
            "totalMarginUsed": _usd(margin),
        }

    return {
        "marginSummary": summary(here),
        "crossMarginSummary": summary(cross),
        "crossMaintenanceMarginUsed": _usd(account.maintenance(cross, marks)),
        "withdrawable": _usd(max(ZERO, free)),
        "assetPositions": [_position(state, account, BY_NAME[coin]) for coin in here],
        "time": state.now_ms(),
    }


def all_clearinghouses(state: State, account: Account) -> list[tuple[str, object]]:
    """The dexes without a position all look alike, so that answer is encoded only once."""
    in_use = {"", *(BY_NAME[coin].dex for coin in account.positions)}
    unused = next((dex for dex in state.dexes if dex not in in_use), None)
    empty = unused and msgspec.Raw(msgspec.json.encode(clearinghouse(state, account, unused)))
    return [
        (dex, clearinghouse(state, account, dex) if dex in in_use else empty) for dex in state.dexes
    ]


def spot_clearinghouse(state: State, account: Account) -> Json:
    if not account.is_unified:
        return {"balances": []}
    equity = account.equity(state.marks)
    held = equity - account.free_margin(state.marks)
    usdc = {"coin": "USDC", "token": 0, "total": _usd(equity), "hold": _usd(held)}
    available = equity - account.maintenance(account.positions, state.marks)
    return {
        "balances": [usdc | {"entryNtl": "0.0"}],
        "tokenToAvailableAfterMaintenance": [[0, _usd(available)]],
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


def open_orders(state: State, account: Account, dex: str) -> list[Json]:
    newest_first = (order for order in reversed(account.open.values()) if order.market.dex == dex)
    return [report.listing for order in newest_first if (report := order.report_at(state.revision))]


def order_status(state: State, account: Account, oid: int | str) -> Json:
    order = account.orders.get(oid.lower() if isinstance(oid, str) else oid)
    while order:
        if report := order.report_at(state.revision):
            return {"status": "order", "order": report.status}
        order = order.same_cloid_before if isinstance(oid, str) else None
    return {"status": "unknownOid"}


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
            "spotState": spot_clearinghouse(state, sub),
        }
        for sub in state.sub_accounts(master.address)
    ] or None
