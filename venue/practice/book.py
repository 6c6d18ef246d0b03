"""An order's life from acceptance to its end, traded against the mark."""

from decimal import Decimal

from msgspec.structs import replace

from venue.practice.actions import Kind, Limit, OrderSpec
from venue.practice.markets import ASSET_IDS, Market
from venue.practice.state import Account, Event, Order, Position, Report, State, Timer
from venue.practice.wire import NOBODY, ZERO, Json, show, to_micros

TAKER_RATE = Decimal("0.00045")
MAKER_RATE = Decimal("0.00015")
BUILDER_UNIT = Decimal("0.00001")
TRIGGER_SLIPPAGE = Decimal("0.1")
MARK_INTERVAL_MS = 3000


def crosses(order: Order, mark: Decimal) -> bool:
    return order.price >= mark if order.spec.b else order.price <= mark


def closable(account: Account, order: Order) -> Decimal:
    """How much of the position lies on the other side of this order."""
    held = account.position(order.market).size
    return max(ZERO, -held if order.spec.b else held)


def has_margin(state: State, account: Account, order: Order) -> bool:
    added = ZERO if order.spec.r else order.size - 2 * closable(account, order)
    needed = added * state.marks[order.market.name] / account.leverage(order.market).value
    return needed <= 0 or needed <= account.free_margin(state.marks)


def within_depth(state: State, order: Order) -> Decimal:
    return min(order.size, state.depths.get(order.market.name, order.size))


def is_immediate(order: Order) -> bool:
    """Whether the order ends at its first match, instead of resting."""
    limit, trigger = order.spec.t.limit, order.spec.t.trigger
    return bool(limit and limit.tif in ("Ioc", "FrontendMarket")) or bool(
        trigger and trigger.is_market
    )


def report(state: State, account: Account, order: Order, status: str) -> None:
    listing = _describe(order)
    row = {"order": listing, "status": status, "statusTimestamp": state.now_ms()}
    _revise(state, order, row, listing)
    account.orders[order.oid] = order
    account.history.append(row)
    state.events.append(Event("orderUpdates", account.address, row))
    state.events.append(Event("userHistoricalOrders", account.address, row))


def _revise(state: State, order: Order, status: Json, listing: Json) -> None:
    state.revision += 1
    order.reports.append(Report(state.revision, status, listing))


def admit(state: State, account: Account, order: Order) -> None:
    account.open[order.oid] = order
    if order.spec.c:
        account.open_by_cloid.setdefault(order.spec.c, {})[order.oid] = order
    report(state, account, order, "open")


def activate(state: State, account: Account, order: Order) -> None:
    order.awaits_parent = False
    if order.spec.r:
        if order.parent and not closable(account, order):
            return end(state, account, order, "reduceOnlyCanceled")
        account.open_exits.setdefault(order.market.name, {})[order.oid] = order
    if not order.awaits_trigger:
        _take(state, account, order)
    elif _is_reached(order, state.marks[order.market.name]):
        # Only an update of the mark fires a trigger, and one comes even if the price is still.
        due_ms = state.now_ms() + MARK_INTERVAL_MS
        state.timers.append(Timer(due_ms, lambda: _fire_if_reached(state, account, order)))
    return None


def end(state: State, account: Account, order: Order, status: str) -> None:
    if account.open.pop(order.oid, None) is None:
        return
    account.open_exits.get(order.market.name, {}).pop(order.oid, None)
    if cloid := order.spec.c:
        del account.open_by_cloid[cloid][order.oid]
        if not account.open_by_cloid[cloid]:
            del account.open_by_cloid[cloid]
    report(state, account, order, status)
    if status != "filled":
        for child in order.children:
            end(state, account, child, "canceled")


def move_mark(state: State, coin: str, mark: Decimal) -> None:
    state.mark_history.note(coin, state.now_ms(), state.marks[coin], mark)
    state.marks[coin] = mark
    for account in state.accounts.values():
        for order in list(account.open.values()):
            if order.market.name != coin or order.awaits_parent:
                continue
            if order.awaits_trigger:
                if order.trail:
                    order.trigger_price = order.trail.follow(mark)
                    _revise(state, order, order.reports[-1].status, _describe(order))
                _fire_if_reached(state, account, order)
            elif crosses(order, mark) and order.oid in account.open:
                fill(state, account, order, state.depths.get(coin), is_taker=False)


def _fires_above(order: Order) -> bool:
    trigger = order.spec.t.trigger
    return trigger is not None and order.spec.b == (trigger.tpsl == "sl")


def _is_reached(order: Order, mark: Decimal) -> bool:
    if not order.trigger_price:  # A trailing stop that is not active yet.
        return False
    return mark >= order.trigger_price if _fires_above(order) else mark <= order.trigger_price


def _fire_if_reached(state: State, account: Account, order: Order) -> None:
    mark = state.marks[order.market.name]
    if not (order.awaits_trigger and _is_reached(order, mark) and order.oid in account.open):
        return None
    facts = state.stop_facts
    if order.spec.r and not closable(account, order) and not facts.used_up_while_flat:
        return None
    if not facts.outlives_agent and state.is_ended_agent(order.signer):
        return end(state, account, order, "canceled")
    report(state, account, order, "triggered")
    order.awaits_trigger = False
    if order.spec.r:
        if not (room := closable(account, order)):
            return end(state, account, order, "reduceOnlyCanceled")
        order.size, order.asked_size = min(order.size or room, room), order.asked_size or room
    if not is_immediate(order):
        report(state, account, order, "open")
        return _take(state, account, order)
    slipped = mark - order.trigger_price if order.spec.b else order.trigger_price - mark
    if slipped > order.trigger_price * TRIGGER_SLIPPAGE:
        if not facts.rests_after_gap:
            return end(state, account, order, "canceled")
        bound = order.trigger_price * (
            1 + (TRIGGER_SLIPPAGE if order.spec.b else -TRIGGER_SLIPPAGE)
        )
        order.price = bound.quantize(order.market.tick(bound))
        order.spec = replace(order.spec, t=Kind(Limit("Gtc")))
        return report(state, account, order, "open")
    return fill(state, account, order, state.depths.get(order.market.name), is_taker=True)


def _take(state: State, account: Account, order: Order) -> None:
    """Matches a limit order that has just reached the book."""
    if crosses(order, state.marks[order.market.name]):
        fill(state, account, order, state.depths.get(order.market.name), is_taker=True)
    if order.spec.r and order.oid in account.open:
        _displace_older_exits(state, account, order)


def _resting_exits(account: Account, market: Market) -> list[Order]:
    """The reduce-only orders on the book, oldest first. A waiting trigger is not on the book."""
    exits = account.open_exits.get(market.name, {})
    return [order for order in exits.values() if not order.awaits_trigger]


def _displace_older_exits(state: State, account: Account, newest: Order) -> None:
    older = [order for order in _resting_exits(account, newest.market) if order is not newest]
    excess = sum((order.size for order in older), newest.size) - closable(account, newest)
    for order in older:
        if excess <= 0:
            break
        excess -= order.size
        end(state, account, order, "reduceOnlyCanceled")


def fill(
    state: State, account: Account, order: Order, most: Decimal | None, *, is_taker: bool
) -> None:
    """Fills up to `most` of an open order: a taker at the mark, a maker at its own price."""
    if not has_margin(state, account, order):
        return end(state, account, order, "marginCanceled")
    before = account.position(order.market).size
    if size := order.size if most is None else min(most, order.size):
        record_fill(state, account, _settle(state, account, order, size, is_taker))
    if not order.size:
        end(state, account, order, "filled")
        for sibling in order.parent.children if order.parent else ():
            end(state, account, sibling, "siblingFilledCanceled")
    elif is_immediate(order):
        end(state, account, order, "canceled")
    elif size:
        # As at the venue, a partial fill pushes no order update and leaves `orderStatus` as it was.
        _revise(state, order, order.reports[-1].status, _describe(order))
    _fit_exits(state, account, order.market, before)
    for child in () if order.size else order.children:
        if child.oid in account.open:
            activate(state, account, child)
    return None


def market_order(state: State, market: Market, is_buy: bool, size: Decimal) -> Order:
    """An order that the venue itself makes, and that no order history shows."""
    mark, kind = state.marks[market.name], Kind(Limit("Ioc"))
    spec = OrderSpec(ASSET_IDS[market.name], is_buy, show(mark), show(size), False, kind)
    return Order(state.next_id(), market, spec, mark, size, state.now_ms(), size)


def trade_at_mark(state: State, account: Account, order: Order) -> Json:
    """Trades all of a `market_order`, and returns the fill for the caller to record."""
    before = account.position(order.market).size
    row = _settle(state, account, order, order.size, is_taker=True)
    _fit_exits(state, account, order.market, before)
    return row


def record_fill(state: State, account: Account, row: Json) -> None:
    account.fills.append(row)
    state.events.append(Event("userFills", account.address, row))
    state.on_fill(account.address, row)


def _fit_exits(state: State, account: Account, market: Market, before: Decimal) -> None:
    """Ends or cuts the reduce-only orders after a fill that closed, flipped or shrank `before`."""
    after = account.position(market).size
    if before and before * after <= 0:
        for order in list(account.open_exits.get(market.name, {}).values()):
            if not closable(account, order):
                end(state, account, order, "reduceOnlyCanceled")
    elif abs(after) < abs(before):
        for order in _resting_exits(account, market):
            if order.size > abs(after):
                order.size = abs(after)
                _revise(state, order, order.reports[-1].status, _describe(order))


def _settle(state: State, account: Account, order: Order, traded: Decimal, is_taker: bool) -> Json:
    price = state.marks[order.market.name] if is_taker else order.price
    before, value = account.position(order.market), traded * price
    change = traded if order.spec.b else -traded
    closed = min(traded, closable(account, order)).copy_sign(before.size)
    profit = to_micros(closed * (price - before.entry))
    builder_fee = to_micros(value * order.builder_rate * BUILDER_UNIT)
    fee = to_micros(value * (TAKER_RATE if is_taker else MAKER_RATE)) + builder_fee
    account.cash += profit - fee
    account.volume += value
    order.size, order.filled = order.size - traded, order.filled + traded
    if size := before.size + change:
        cost = (before.size - closed) * before.entry + (change + closed) * price
        funding = before.funding_since_open if size * before.size > 0 else ZERO
        account.positions[order.market.name] = Position(size, cost / size, funding)
    else:
        del account.positions[order.market.name]
    trade_id = state.next_id()
    fill = {
        "coin": order.market.name,
        "px": show(price),
        "sz": show(traded),
        "side": "B" if order.spec.b else "A",
        "time": state.now_ms(),
        "startPosition": show(before.size),
        "dir": _direction(before.size, size),
        "closedPnl": show(profit),
        "hash": f"0x{trade_id:064x}",
        "oid": order.oid,
        "crossed": is_taker,
        "fee": show(fee),
        "tid": trade_id,
        "feeToken": order.market.collateral,
        "twapId": None,
        **({"builderFee": show(builder_fee)} if builder_fee else {}),
        **({"cloid": order.spec.c} if order.spec.c else {}),
    }
    state.events.append(Event("trades", None, _public_trade(account, fill), order.market.name))
    return fill


def _public_trade(account: Account, fill: Json) -> Json:
    """Its `side` is the taker's, and its `users` are the buyer and then the seller."""
    is_buyer = fill["side"] == "B"
    return {key: fill[key] for key in ("coin", "px", "sz", "time", "hash", "tid")} | {
        "side": "B" if is_buyer == fill["crossed"] else "A",
        "users": [account.address, NOBODY] if is_buyer else [NOBODY, account.address],
    }


def _direction(before: Decimal, after: Decimal) -> str:
    if before * after < 0:
        return "Long > Short" if before > 0 else "Short > Long"
    verb = "Open" if abs(after) > abs(before) else "Close"
    return f"{verb} {'Long' if before + after > 0 else 'Short'}"


def _describe(order: Order) -> Json:
    limit, trigger = order.spec.t.limit, order.spec.t.trigger
    kind = "Market" if limit and limit.tif == "FrontendMarket" else "Limit"
    level, condition = "0.0", "N/A"
    if trigger:
        kind = "Take Profit" if trigger.tpsl == "tp" else "Stop"
        kind, condition = f"{kind} {'Market' if trigger.is_market else 'Limit'}", "Triggered"
    if trigger and order.awaits_trigger:
        level = show(order.trigger_price)
        condition = f"Price {'above' if _fires_above(order) else 'below'} {trigger.trigger_px}"
    if order.trail:
        kind = "Trailing Stop Market"
        condition = order.trail.condition() if order.awaits_trigger else condition
    return {
        "coin": order.market.name,
        "side": "B" if order.spec.b else "A",
        "limitPx": show(order.price),
        "sz": show(order.size),
        "oid": order.oid,
        "timestamp": order.placed_ms,
        "triggerCondition": condition,
        "isTrigger": order.awaits_trigger,
        "triggerPx": level,
        "children": [_describe(child) for child in order.children],
        "isPositionTpsl": order.follows_position,
        "reduceOnly": order.spec.r,
        "orderType": kind,
        "origSz": show(order.asked_size),
        "tif": limit.tif if limit else None,
        "cloid": order.spec.c,
    }


def brief(described: Json) -> Json:
    """An order as `openOrders` and `orderUpdates` give it."""
    always = ("coin", "side", "limitPx", "sz", "oid", "timestamp", "origSz")
    return {key: described[key] for key in always} | {
        key: described[key] for key in ("cloid", "reduceOnly") if described[key]
    }
