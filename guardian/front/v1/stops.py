"""Sets or moves the caller's stops on an open position.

A stop is cancelled only when a newer one of the same client and kind is known to rest and to cover
the whole position. The newest is therefore never cancelled, however calls overlap or are repeated,
and no lock keeps an exit waiting.
"""

from collections.abc import Callable, Iterable
from decimal import Decimal

from msgspec.structs import replace

from account.protection import protection
from account.standing import OpenOrder, stop_losses
from guardian.front.v1.answers import Attached, StopsResult
from guardian.front.v1.call import Call
from guardian.front.v1.cancelling import cancel_each
from guardian.front.v1.position import read_position
from guardian.front.v1.resting import order_view, read_resting
from guardian.front.v1.results import ApiError, as_loss, each_status, rejection, stop_view
from guardian.front.v1.risks import Risk, about_stop, about_uncovered
from guardian.front.v1.schemas import StopsRequest
from guardian.front.v1.sizing import build_stops
from mandate.actions import Action, orders_of
from mandate.errors import MandateError

_OLD_STOPS_STAY = "your earlier stops stay"


async def set_stops(call: Call) -> StopsResult:
    """Sets or moves the caller's stops on an open position."""
    asked: StopsRequest = call.body
    position = await read_position(call, asked.market)

    def build() -> Action:
        sizes, mark = position.largest_sizes(), call.mark(asked.market)
        # If it can be on either side, the prices decide. A stop on the wrong one closes nothing.
        is_long = sizes[0] > 0 if len(sizes) == 1 else _suits_a_long(asked, mark)
        return build_stops(asked, call.perp(asked.market), mark, is_long)

    before, _ = _assess(call, call.view.orders())
    record = await call.submit(build)
    try:
        statuses = each_status(record)
    except ApiError as error:
        error.problem.hint += f"; {_OLD_STOPS_STAY}"
        raise
    stops = list(map(stop_view, orders_of(record.request.action), statuses))
    if all(stop.error for stop in stops):
        raise rejection(statuses[0], f"{_OLD_STOPS_STAY}; read the state again")
    warnings = [f"the {s.kind} was rejected, so your earlier one stays" for s in stops if s.error]
    warnings += position.warnings
    placed = {s.cloid for s, said in zip(stops, statuses, strict=True) if said.raw and not s.error}
    rests = await _confirmation(call, placed)
    cancelled: list[int | str] = []
    try:
        done = await cancel_each(
            replace(call, key=None, reply_headers={}), lambda: _superseded(call, rests)
        )
        cancelled, doubts = done.cancelled, done.warnings
    except MandateError as error:
        doubts = [f"the new stops were placed, but the earlier ones may still rest: {error}"]
    resting, unread = await read_resting(call, asked.market)
    if unread:
        warnings += doubts
    else:  # The venue's list settles what a failed cancel left in doubt.
        stale = [old.cloid for old in _superseded(call, rests) if _is_among(old, resting)]
        warnings += [f"your earlier stop {cloid} still rests; send this again" for cloid in stale]
        missing = (stop for stop in stops if not stop.error and not _is_among(stop, resting))
        warnings += [_not_listed(stop.kind, resting) for stop in missing]
    loss_usd, risks = _assess(call, resting)
    if before is not None and loss_usd is not None and loss_usd > max(before, Decimal(0)):
        risks.append(f"the stop-loss is wider now: it would lose {loss_usd} USD, and not {before}")
    return StopsResult(
        status="partial" if warnings else "done",
        market=asked.market,
        stops=stops,
        loss_at_stop_usd=loss_usd,
        cancelled=cancelled,
        resting=[order_view(call, order) for order in resting],
        warnings=warnings + unread + risks,
    )


def _assess(call: Call, orders: Iterable[OpenOrder]) -> tuple[Decimal | None, list[str]]:
    """What the position loses at the stop-losses among these orders, and what is amiss in that."""
    market = call.body.market
    held, mark = call.view.holding(market), call.view.quote(market).last_mark
    if not (held.size and mark):
        return None, []
    stops = protection(held.size, held.entry_price, stop_losses(orders, market, held.size > 0))
    found = [about_uncovered(market, held.size, stops.uncovered, mark)] if stops.uncovered else []
    if stops.stop_price and held.entry_price:
        risk = Risk(market, held.size, held.entry_price, mark, held.liquidation_price)
        found += about_stop(call, risk, stops.stop_price)
    return as_loss(stops.loss_usd), found


def _is_among(stop: OpenOrder | Attached, resting: list[OpenOrder]) -> bool:
    """The venue may drop the cloid of a stop for a whole position."""
    unnamed = (order for order in resting if order.whole_position and order.cloid is None)
    by_price = stop.trigger_price in (order.trigger_price for order in unnamed)
    return by_price or stop.cloid in (order.cloid for order in resting)


def _suits_a_long(asked: StopsRequest, mark: Decimal) -> bool:
    if asked.stop_loss:
        return Decimal(asked.stop_loss) < mark
    return Decimal(asked.take_profit or 0) > mark


async def _confirmation(call: Call, placed: set[str | None]) -> Callable[[OpenOrder], bool]:
    """A test of whether the venue has taken a stop."""
    if not call.is_replay:
        return lambda stop: stop.cloid in placed or stop.oid is not None
    # The first answer may be old, and the stop gone since.
    resting, unread = await read_resting(call, call.body.market)
    return lambda stop: not unread and _is_among(stop, resting)


def _superseded(call: Call, rests: Callable[[OpenOrder], bool]) -> list[OpenOrder]:
    own = [o for o in call.view.orders() if (o.client, o.market) == (call.client, call.body.market)]
    # The stops of an opening that still rests are for its fill, and not for this position.
    unfilled = {order.place[0] for order in own if order.place and not order.reduce_only}
    stops = [o for o in own if o.reduce_only and o.tpsl and (o.place or (0, 0))[0] not in unfilled]
    # An order that the feed told of first has no place in the journal, but its twin has.
    places = {stop.cloid: stop.place for stop in stops if stop.place}
    asked = {"sl": call.body.stop_loss, "tp": call.body.take_profit}
    covers = [
        (stop.place, stop)
        for stop in stops
        if stop.place and stop.whole_position and stop.status != "triggered" and rests(stop)
    ]
    return [
        old
        for old in stops
        if old.status != "triggered"
        and asked[old.tpsl or ""]
        and any(
            (new.tpsl, new.is_buy) == (old.tpsl, old.is_buy)
            and place > (old.place or places.get(old.cloid, (0, 0)))
            for place, new in covers
        )
    ]


def _not_listed(kind: str, resting: list[OpenOrder]) -> str:
    why = (
        "a later call may have replaced it"
        if any(order.tpsl == ("sl" if kind == "stop_loss" else "tp") for order in resting)
        else "it may have fired, or the list may be old"
    )
    return f"the venue does not list the new {kind}: {why}; read the state"
