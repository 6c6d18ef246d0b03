"""The trading actions: what the venue checks, and the status that it gives each item."""

from decimal import Decimal

from msgspec.structs import replace

from venue.practice import actions, book
from venue.practice.actions import Builder, Change, OrderSpec, Place, Priority, UpdateLeverage
from venue.practice.markets import BY_ASSET, Market
from venue.practice.state import Account, Leverage, Order, State, Timer
from venue.practice.trailing import Trail
from venue.practice.wire import ZERO, Json, Refused, show

Status = Json | str

MIN_VALUE_USD = 10
PRICE_BAND = Decimal("0.8")
MAX_BUILDER_RATE = 100
SCHEDULE_CANCEL_VOLUME_USD = 1_000_000
SCHEDULE_CANCEL_NOTICE_MS = 5000
POST_ONLY = "Only post-only orders allowed immediately after network upgrade"


def place(state: State, account: Account, action: Place) -> list[Status]:
    rate = _builder_rate(state, account, action.builder)
    if not action.orders:
        raise Refused("Orders are empty.")
    try:
        orders = [_draft(state, spec) for spec in action.orders]
        _group(orders, action)
    except Refused as refusal:
        return [{"error": str(refusal)}]  # One status, however many orders there were.
    for order in orders:
        order.builder_rate = rate
        _drop_cloid(state, order)
    if action.grouping == "normalTpsl":
        status = _submit(state, account, orders[0])
        if "error" in status:
            return [status]
        waiting = "waitingForFill" if "resting" in status else "waitingForTrigger"
        return [status, *[waiting] * len(orders[0].children)]
    statuses = [_submit(state, account, order) for order in orders]
    if action.grouping == "positionTpsl":
        return ["waitingForTrigger" if "resting" in status else status for status in statuses]
    return [*statuses]


def _drop_cloid(state: State, order: Order) -> None:
    if order.follows_position and not state.stop_facts.keeps_cloid:
        order.spec = replace(order.spec, c=None)


def modify(state: State, account: Account, change: Change, always_place: bool) -> Json:
    old, spec = account.find_open(change.oid), change.order
    try:
        new = _draft(state, spec)
    except Refused as refusal:
        return {"error": str(refusal)}
    if old is None and not always_place:
        return {"error": "Cannot modify canceled or filled order"}
    may_move = new.awaits_trigger and (
        always_place or not state.stop_facts.modify_needs_always_place
    )
    if old and old.awaits_trigger and may_move and _is_same_side(old, new):
        return _move_trigger(state, account, old, new)
    can_rest = spec.t.limit is not None and spec.t.limit.tif in ("Gtc", "Alo")
    if not (always_place or can_rest) or (old and not _is_same_side(old, new)):
        return {"error": "Attempted to modify to invalid new order"}
    if old:
        book.end(state, account, old, "canceled")
    status = _submit(state, account, new, post_only=not always_place)
    if "error" in status:
        return {"error": f"Error placing new order during modify: {status['error']}"}
    return status


def _is_same_side(old: Order, new: Order) -> bool:
    return (old.spec.a, old.spec.b) == (new.spec.a, new.spec.b)


def _move_trigger(state: State, account: Account, old: Order, new: Order) -> Json:
    """Unlike a limit order, the old trigger stays if the new one is rejected."""
    new.follows_position = old.follows_position and new.spec.r
    _drop_cloid(state, new)
    if rejection := _rejection(state, account, new, others=len(account.open) - 1):
        return _error(new, rejection[1])
    book.end(state, account, old, "canceled")
    return _submit(state, account, new)


def cancel(state: State, account: Account, asset: int, which: int | str, is_fast: bool) -> Status:
    order = account.find_open(which)
    if order is None or order.market is not BY_ASSET.get(asset):
        return {"error": f"Order was never placed, already canceled, or filled. asset={asset}"}
    if is_fast and order.awaits_trigger:
        return {"error": f"Fast cancel is not supported for trigger orders. asset={asset}"}
    book.end(state, account, order, "canceled")
    return "success"


def trail(state: State, account: Account, action: actions.TrailingStop) -> int:
    """Places a trailing stop, and gives its oid."""
    market, path = _traded_market(state, action.asset), Trail(action)
    mark = state.marks[market.name]
    if not 0 < path.distance_from(mark) < mark:
        raise Refused("Trailing stop retracement is invalid.")
    price = show(mark.quantize(market.tick(mark)))
    kind = actions.Kind(trigger=actions.Trigger(True, price, "sl"))
    spec = OrderSpec(action.asset, action.is_buy, price, action.sz, action.reduce_only, kind)
    order = _draft(state, spec)
    order.trail, order.trigger_price = path, path.follow(mark)
    if error := _submit(state, account, order).get("error"):
        raise Refused(error)
    return order.oid


def schedule_cancel(state: State, account: Account, at_ms: int | None) -> None:
    """Replaces the time at which all of the account's orders are cancelled. None removes it."""
    if account.volume < SCHEDULE_CANCEL_VOLUME_USD:
        raise Refused(
            "Cannot set scheduled cancel time until enough volume traded. "
            f"Required: ${SCHEDULE_CANCEL_VOLUME_USD}. Traded: ${account.volume:.2f}."
        )
    if at_ms is not None and at_ms < state.now_ms() + SCHEDULE_CANCEL_NOTICE_MS:
        raise Refused("Scheduled cancel time too early, must be at least 5 seconds from now.")

    def cancel_all() -> None:
        if account.cancel_all_at_ms == at_ms:
            for order in list(account.open.values()):
                if not (order.awaits_trigger and state.stop_facts.survives_schedule_cancel):
                    book.end(state, account, order, "scheduledCancel")

    account.cancel_all_at_ms = at_ms
    if at_ms is not None:
        state.timers.append(Timer(at_ms, cancel_all))


def update_leverage(state: State, account: Account, action: UpdateLeverage) -> None:
    market = _traded_market(state, action.asset)
    old, new = account.leverage(market), Leverage(action.leverage, action.is_cross)
    if not 1 <= new.value <= market.max_leverage:
        raise Refused("Invalid leverage value")
    if new.is_cross and market.only_isolated:
        raise Refused("Cross margin is not allowed for this asset.")
    if held := account.positions.get(market.name):
        if new.is_cross != old.is_cross:
            raise Refused("Cannot switch leverage type with open position.")
        mark = state.marks[market.name]
        needed = held.margin(mark, new) - held.margin(mark, old)
        if needed > max(ZERO, account.free_margin(state.marks)):
            raise Refused("Insufficient margin to decrease leverage.")
    account.leverages[market.name] = new


def _traded_market(state: State, asset: int) -> Market:
    market = BY_ASSET.get(asset)
    if market is None or market.name not in state.marks:
        raise Refused(f"Invalid asset. asset={asset}")
    if market.delisted:
        raise Refused(f"Trading is halted. asset={asset}")
    return market


def _builder_rate(state: State, account: Account, builder: Builder | None) -> int:
    if builder is None:
        return 0
    approved = state.accounts[account.master or account.address].builders.get(builder.b)
    if approved is None or builder.f > min(approved, MAX_BUILDER_RATE):
        raise Refused("Builder fee has not been approved.")
    return builder.f


def _draft(state: State, spec: OrderSpec) -> Order:
    market, price, trigger = _traded_market(state, spec.a), Decimal(spec.p), spec.t.trigger
    reference = Decimal(trigger.trigger_px) if trigger else state.marks[market.name]
    if trigger and (not reference or reference % market.tick(reference)):
        raise Refused(f"Invalid TP/SL price. asset={spec.a}")
    if trigger and (price < reference if spec.b else price > reference):
        raise Refused(f"Invalid TP/SL price. asset={spec.a}")
    mark, farthest_bps = state.marks[market.name], state.stop_facts.farthest_bps
    if farthest_bps is not None and abs(reference - mark) * 10_000 > mark * farthest_bps:
        raise Refused(f"Invalid TP/SL price. asset={spec.a}")
    if price % market.tick(price):
        raise Refused(f"Price must be divisible by tick size. asset={spec.a}")
    if abs(price - reference) > reference * PRICE_BAND:
        raise Refused("Order price cannot be more than 80% away from the reference price")
    size = Decimal(spec.s)
    order = Order(
        state.next_id(), market, spec, price, size, state.now_ms(), size, signer=state.signer
    )
    if trigger:
        order.awaits_trigger, order.trigger_price = True, reference
    if order.size % market.lot:
        raise Refused(f"Order has invalid size. asset={spec.a}")
    return order


def _group(orders: list[Order], action: Place) -> None:
    if isinstance(action.grouping, Priority):
        raise Refused("Insufficient delegatable balance for priority order")
    if action.grouping == "na":
        return
    first, has_parent = orders[0], action.grouping == "normalTpsl"
    exits = orders[1:] if has_parent else orders
    for order in exits:
        if not (order.awaits_trigger and order.spec.r and order.market is first.market):
            raise Refused("TP/SL orders must be reduce-only triggers on one asset.")
        if has_parent and order.spec.b == first.spec.b:
            raise Refused("TP/SL orders must be on the other side of their parent.")
        if not has_parent and order.spec.b != first.spec.b:
            raise Refused("Trigger order has unexpected side.")
        if has_parent and not order.size:
            raise Refused("Order has zero size.")
        order.follows_position, order.awaits_parent = not has_parent, has_parent
        order.parent = first if has_parent else None
    first.children = tuple(exits) if has_parent else ()


def _submit(state: State, account: Account, order: Order, *, post_only: bool = False) -> Json:
    if order.spec.r and not order.awaits_trigger:
        order.size = min(order.size, book.closable(account, order) or order.size)
    others = len(account.open) + len(order.children)
    rejection = _rejection(state, account, order, others=others, post_only=post_only)
    family = (order,) if rejection else (order, *order.children)
    for member in family:
        if cloid := member.spec.c:
            member.same_cloid_before, account.orders[cloid] = account.orders.get(cloid), member
    if rejection:
        book.report(state, account, order, rejection[0])
        return _error(order, rejection[1])
    for member in family:
        book.admit(state, account, member)
    book.activate(state, account, order)
    ids = {"oid": order.oid, **({"cloid": order.spec.c} if order.spec.c else {})}
    if order.oid in account.open:
        return {"resting": ids}
    mark = state.marks[order.market.name]
    return {"filled": {"totalSz": show(order.filled), "avgPx": show(mark), **ids}}


def _error(order: Order, text: str) -> Json:
    return {"error": text if text == POST_ONLY else f"{text} asset={order.spec.a}"}


def _is_past_oracle_band(state: State, order: Order) -> bool:
    """The band applies to the price at which an order would trade, and not to its limit."""
    mark, oracle = state.marks[order.market.name], state.oracles.get(order.market.name)
    if oracle is None or order.awaits_trigger or not book.crosses(order, mark):
        return False
    worse_by = mark - oracle if order.spec.b else oracle - mark
    return worse_by * 10_000 > oracle * state.oracle_band_bps


def _rejection(
    state: State, account: Account, order: Order, *, others: int, post_only: bool = False
) -> tuple[str, str] | None:
    """The order's status in the history, and the error text. `others` are the open orders."""
    mark, closable = state.marks[order.market.name], book.closable(account, order)
    tif = order.spec.t.limit and order.spec.t.limit.tif
    if state.now_ms() < state.post_only_until_ms and not (post_only or tif == "Alo"):
        return "rejected", POST_ONLY
    if not order.size and not order.follows_position:
        return "rejected", "Order has zero size."
    if order.spec.r and not closable and not order.awaits_trigger:
        return "reduceOnlyRejected", "Reduce only order would increase position."
    is_full = state.open_order_limit is not None and others >= state.open_order_limit
    if is_full and (order.spec.r or tif not in ("Ioc", "FrontendMarket")):
        return "tooManyOpenOrdersRejected", "Too many open orders."
    closes_in_full = order.size in (0, closable) or (order.spec.r and 0 < closable < order.size)
    if order.price * order.size < MIN_VALUE_USD and not closes_in_full:
        return "minTradeNtlRejected", "Order must have minimum value of $10."
    if not book.has_margin(state, account, order):
        return "perpMarginRejected", "Insufficient margin to place order."
    if (post_only or tif == "Alo") and book.crosses(order, mark):
        touch = f"{show(mark)}@{show(mark)}"
        return (
            "badAloPxRejected",
            f"Post only order would have immediately matched, bbo was {touch}.",
        )
    if _is_past_oracle_band(state, order):
        return "oracleRejected", "Order price too far from oracle"
    can_match = book.crosses(order, mark) and book.within_depth(state, order)
    if tif in ("Ioc", "FrontendMarket") and not can_match:
        return "iocCancelRejected", "Order could not immediately match against any resting orders."
    return None
