"""The routes that place orders, set leverage and freeze the caller."""

from decimal import ROUND_FLOOR, Decimal, localcontext
from functools import partial

from msgspec import UNSET
from msgspec.structs import asdict, replace

from account.events import Kind
from account.protection import loss_usd
from account.statuses import Status
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1 import ways_out
from guardian.front.v1.answers import CloseResult, Done, Frozen, OrderResult
from guardian.front.v1.call import EXIT_FETCH_SECONDS, Call
from guardian.front.v1.cancelling import left_uncovered, own_openings
from guardian.front.v1.cautions import cautions
from guardian.front.v1.partial_fills import protect_what_filled
from guardian.front.v1.position import read_position
from guardian.front.v1.resting import order_view, read_resting
from guardian.front.v1.results import (
    accepted,
    each_status,
    in_cents,
    loss_at_stop,
    order_result,
)
from guardian.front.v1.risks import about_order, fetch_balance
from guardian.front.v1.schemas import CloseRequest, LeverageRequest, OrderRequest, Side
from guardian.front.v1.sizing import TooSmall, build_order, least_order, under_minimum
from journal.entries import RequestEntry
from journal.records import Record
from mandate.actions import Action, Place, UpdateLeverage, orders_of, with_orders
from mandate.errors import MandateError
from mandate.refusal import LEAST_ORDER_USD, NOT_HELD, Rule
from mandate.terms import plain


async def place(call: Call) -> OrderResult:
    """Places an order, or with preview=true only judges it."""
    asked: OrderRequest = call.body
    await call.fetch_mark(asked.market, EXIT_FETCH_SECONDS if asked.reduce_only else FETCH_SECONDS)
    preview, record = partial(_preview, call), None
    try:
        if call.query.preview == "false":
            record = await call.submit(lambda: _build(call, asked))
        entry = record.request if record else await preview(asked)
    except TooSmall as small:
        error = await ways_out.too_small(small, asked, preview)
        if call.view.holding(asked.market).size * (1 if asked.side == "buy" else -1) < 0:
            error.problem.hint += "; a whole position can be closed however small it is"
        raise error from None
    if refused := entry.refused:
        raise await ways_out.refusal(refused, entry, asked, None if call.is_replay else preview)
    result = order_result(entry, each_status(record) if record else None)
    if record:
        await protect_what_filled(call, record, result)
    else:
        await fetch_balance(call)
        result.warnings += cautions(call, entry)
    result.loss_at_stop_usd = loss_at_stop(entry, result)
    result.warnings += about_order(call, entry, result)
    return result


async def close(call: Call) -> CloseResult:
    """Closes a position, or a part of it, at the market."""
    asked: CloseRequest = call.body
    position = await read_position(call, asked.market)
    before = call.view.holding(asked.market)

    def build() -> Action:
        if part := position.agents_part():
            return _build_close(call, part > 0, abs(part) * asked.share)
        held = call.view.holding(asked.market)
        if asked.share == 1 or not held.size:
            # The venue cuts a close to the true position, and rejects one on the wrong side.
            sizes = position.largest_sizes()
            closes = (_build_close(call, size > 0, abs(size) * asked.share) for size in sizes)
            return Place(tuple(orders_of(each)[0] for each in closes), "na")
        size, gone = abs(held.size), held.closed_unshown
        with localcontext(rounding=ROUND_FLOOR):
            size = (size - gone if gone < size else size) * asked.share
        return _build_close(call, held.size > 0, size)

    result, made_usd = order_result(*_on_the_true_side(await call.submit(build))), None
    is_sure = not (call.is_replay or position.is_old)
    if is_sure and before.entry_price and result.filled_size and result.average_price:
        size = Decimal(result.filled_size).copy_sign(before.size)
        made_usd = -loss_usd(size, before.entry_price, Decimal(result.average_price))
    resting, unread = await read_resting(call, asked.market)
    result.warnings += position.warnings + unread
    if owners := call.view.holding(asked.market).owners_size:
        result.warnings.append(f"{plain(abs(owners))} {asked.market} is the owner's, and stays")
    if own := [str(o.oid) for o in resting if o.client == call.client and not o.reduce_only]:
        result.warnings.append(
            "your openings still rest, and could open a position again;"
            f" cancel them if they are unwanted: {', '.join(own)}"
        )
    views = [order_view(call, order) for order in resting]
    return CloseResult(**asdict(result), closed_pnl_usd=in_cents(made_usd), resting=views)


async def set_leverage(call: Call) -> Done:
    """Sets a market's leverage and margin mode."""
    asked: LeverageRequest = call.body
    is_unread = asked.market in call.view.perps() and not call.view.quote(asked.market).leverage
    if is_unread and asked.mode is UNSET:
        await call.access.fetch([(Kind.LEVERAGE, asked.market)], FETCH_SECONDS)

    def build() -> Action:
        asset = call.perp(asked.market).asset
        if asked.mode is not UNSET:
            return UpdateLeverage(asset, asked.mode == "cross", asked.leverage)
        if (setting := call.view.quote(asked.market).leverage) is None:
            raise MandateError(Rule.STALE_DATA, "the margin mode is unknown", "give `mode`")
        return UpdateLeverage(asset, setting.is_cross, asked.leverage)

    accepted(record := await call.submit(build))
    return Done(sent=record.answer is None or record.answer.outcome != "not-sent")


async def freeze(call: Call) -> Frozen:
    """Stops the caller's own openings until the owner lifts that."""
    warnings = left_uncovered(call.view.orders(), (order.oid for order in own_openings(call)))
    call.access.freeze_self(call.client, call.body.reason or "")
    return Frozen("frozen", call.client, warnings)


def _build(call: Call, asked: OrderRequest) -> Action:
    perp = call.perp(asked.market)
    mark = call.mark(perp.name, Decimal(asked.price or 0), closes=asked.reduce_only)
    return build_order(asked, perp, mark, _slippage(call))


def _build_close(call: Call, is_long: bool, size: Decimal) -> Action:
    side: Side = "sell" if is_long else "buy"
    try:
        return _build(
            call, OrderRequest(call.body.market, side, size=plain(size), reduce_only=True)
        )
    except TooSmall as small:
        small.hint = "close a larger part, or all of it"
        raise


def _on_the_true_side(record: Record) -> tuple[RequestEntry, list[Status]]:
    """Of a close that was sent for both sides, only the order that met the position is reported."""
    entry, statuses = record.request, each_status(record)
    errors = [status.error or "" for status in statuses]
    index = errors.index(min(errors, key=lambda said: (bool(said), NOT_HELD in said)))
    action = with_orders(entry.action, (orders_of(entry.action)[index],))
    return replace(entry, action=action), [statuses[index]]


def _slippage(call: Call) -> Decimal:
    return Decimal(call.view.limits(call.client).narrowest["max_slippage_percent"][0])


async def _preview(call: Call, asked: OrderRequest) -> RequestEntry:
    entry = await call.access.preview(call.request(lambda: _build(call, asked)))
    order, held = orders_of(entry.action)[0], call.view.holding(asked.market).size
    # The venue closes a whole position however small. It alone judges a real exit's size, since our
    # reading of the position could be wrong.
    if entry.approved and order.price * order.size < LEAST_ORDER_USD and order.size < abs(held):
        mark = call.mark(asked.market, order.price)
        least = least_order(asked, call.perp(asked.market), mark, _slippage(call))
        raise under_minimum(order.price * order.size, least)
    return entry
