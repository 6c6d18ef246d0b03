"""The routes that place orders, set leverage and freeze the caller."""

from decimal import ROUND_FLOOR, Decimal, localcontext
from functools import partial
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict, replace

from account.events import Kind
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1.answers import CloseResult, Done, Frozen, OrderResult
from guardian.front.v1.call import Call
from guardian.front.v1.cautions import cautions
from guardian.front.v1.position import read_position
from guardian.front.v1.resting import read_resting
from guardian.front.v1.results import (
    ApiError,
    each_status,
    error_text,
    from_error,
    from_refusal,
    order_result,
    rejection,
    statuses_of,
    with_way_out,
)
from guardian.front.v1.schemas import CloseRequest, LeverageRequest, OrderRequest, Side
from guardian.front.v1.sizing import TooSmall, build_order, least_order, under_minimum
from guardian.front.v1.submitting import (
    EXIT_FETCH_SECONDS,
    mark_for_sizing,
    request_of,
    submit,
)
from guardian.front.v1.ways_out import checked, in_api_terms, larger
from guardian.request import Record
from journal.entries import RequestEntry
from mandate.actions import Action, Place, UpdateLeverage, orders_of, with_orders
from mandate.errors import MandateError
from mandate.refusal import LEAST_ORDER_USD, Remedy, Rule, cents
from mandate.terms import plain

_NOT_HELD = "Reduce only order would increase position"


async def place(call: Call) -> OrderResult:
    asked: OrderRequest = call.body
    await call.fetch_mark(asked.market, EXIT_FETCH_SECONDS if asked.reduce_only else FETCH_SECONDS)
    try:
        if call.query.preview == "true":
            entry, record = await _preview(call, asked), None
        else:
            record = await submit(call, lambda: _build(call, asked))
            entry = record.request
    except TooSmall as small:
        raise await _too_small(call, asked, small) from None
    if refused := entry.refused:
        way = in_api_terms(refused.would_pass, asked)
        if not call.is_replay:  # A repeat's answer must not depend on what has happened since.
            way = await checked(refused.would_pass, asked, partial(_preview, call))
        raise from_refusal(replace(refused, would_pass=way))
    if record:
        return _result(entry, each_status(record))
    return replace(order_result(entry, None), warnings=list(cautions(call, entry)))


async def close(call: Call) -> CloseResult:
    asked: CloseRequest = call.body
    position = await read_position(call, asked.market)

    def build() -> Action:
        if part := position.agents_part():
            return _build_close(call, part > 0, abs(part) * asked.share)
        if asked.share == 1 or not call.access.account.likely_size(asked.market):
            # The venue cuts a close to the true position, and rejects one on the wrong side.
            sizes = position.largest_sizes()
            closes = (_build_close(call, size > 0, abs(size) * asked.share) for size in sizes)
            return Place(tuple(orders_of(each)[0] for each in closes), "na")
        held = position.size()
        gone = call.access.account.unshown_exits(asked.market, held < 0)
        with localcontext(rounding=ROUND_FLOOR):
            size = (abs(held) - gone if gone < abs(held) else abs(held)) * asked.share
        return _build_close(call, held > 0, size)

    result = _result(*_on_the_true_side(await submit(call, build)))
    resting, unread = await read_resting(call, asked.market)
    result.warnings += position.warnings + unread
    if owners := call.access.owners_size(asked.market):
        result.warnings.append(f"{plain(abs(owners))} {asked.market} is the owner's, and stays")
    if own := [str(o.oid) for o in resting if o.client == call.client and not o.reduce_only]:
        result.warnings.append(
            "your openings still rest, and could open a position again;"
            f" cancel them if they are unwanted: {', '.join(own)}"
        )
    return CloseResult(**asdict(result), resting=resting)


async def set_leverage(call: Call) -> Done:
    asked: LeverageRequest = call.body
    leverages, perp = call.access.account.leverages, call.find_perp(asked.market)
    if perp and asked.mode is UNSET and perp.name not in leverages:
        await call.access.fetch([(Kind.LEVERAGE, perp.name)], FETCH_SECONDS)

    def build() -> Action:
        perp = call.perp(asked.market)
        if asked.mode is not UNSET:
            return UpdateLeverage(perp.asset, asked.mode == "cross", asked.leverage)
        if perp.name not in leverages:
            raise MandateError(Rule.STALE_DATA, "the margin mode is unknown", "give `mode`")
        return UpdateLeverage(perp.asset, leverages[perp.name].is_cross, asked.leverage)

    statuses_of(record := await submit(call, build))
    return Done(sent=record.answer is None or record.answer.outcome != "not-sent")


async def freeze(call: Call) -> Frozen:
    call.access.freeze_self(call.client, call.body.reason or "")
    return Frozen(status="frozen", client=call.client)


def _build(call: Call, asked: OrderRequest) -> Action:
    perp = call.perp(asked.market)
    mark = mark_for_sizing(call, perp.name, Decimal(asked.price or 0), closes=asked.reduce_only)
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


def _on_the_true_side(record: Record) -> tuple[RequestEntry, list[Any]]:
    """Of a close that was sent for both sides, only the order that met the position is reported."""
    entry, statuses = record.request, each_status(record)
    errors = [error_text(status) or "" for status in statuses]
    index = errors.index(min(errors, key=lambda said: (bool(said), _NOT_HELD in said)))
    action = with_orders(entry.action, (orders_of(entry.action)[index],))
    return replace(entry, action=action), [statuses[index]]


def _slippage(call: Call) -> Decimal:
    return Decimal(call.access.limits(call.client).narrowest["max_slippage_percent"][0])


async def _preview(call: Call, asked: OrderRequest) -> RequestEntry:
    entry = await call.access.preview(request_of(call, lambda: _build(call, asked)))
    order, held = orders_of(entry.action)[0], call.access.account.likely_size(asked.market)
    # The venue closes a whole position however small. It alone judges a real exit's size, since our
    # reading of the position could be wrong.
    if entry.approved and order.price * order.size < LEAST_ORDER_USD and order.size < abs(held):
        mark = mark_for_sizing(call, asked.market, order.price)
        least = least_order(asked, call.perp(asked.market), mark, _slippage(call))
        raise under_minimum(order.price * order.size, least)
    return entry


async def _too_small(call: Call, asked: OrderRequest, small: TooSmall) -> ApiError:
    way = await checked(larger(small), asked, partial(_preview, call))
    error = with_way_out(from_error(small), way)
    if way.remedy is Remedy.NOTHING:  # The caller needs to know what else is wrong.
        enough = replace(asked, size=UNSET, usd=plain(small.least.usd))
        if refused := (await _preview(call, enough)).refused:
            why = f"{small.message}; at {cents(small.least.usd)} USD, {refused.message}"
            error = from_refusal(replace(refused, message=why, would_pass=way))
    if (held := call.access.account.likely_size(asked.market)) and (held < 0) == (
        asked.side == "buy"
    ):
        error.problem.hint += "; a whole position can be closed however small it is"
    return error


def _result(entry: RequestEntry, statuses: list[Any]) -> OrderResult:
    if (said := error_text(statuses[0])) is None:
        return order_result(entry, statuses)
    if "minimum value" in said and orders_of(entry.action)[0].reduce_only:
        raise rejection(statuses[0], "nothing changed; close a larger part, or all of it")
    if _NOT_HELD in said:
        raise rejection(statuses[0], "there is no position on that side; read the state")
    raise rejection(statuses[0])
