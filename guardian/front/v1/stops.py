"""Sets or moves the caller's stops on an open position.

A stop is cancelled only when a newer one of the same client and kind is known to rest and to cover
the whole position. The newest is therefore never cancelled, however calls overlap or are repeated,
and no lock keeps an exit waiting.
"""

from collections.abc import Callable
from decimal import Decimal

from msgspec.structs import replace

from account.counted_order import CountedOrder
from guardian.front.v1.answers import OpenOrder, StopsResult
from guardian.front.v1.call import Call
from guardian.front.v1.cancelling import cancel_each
from guardian.front.v1.position import read_position
from guardian.front.v1.resting import read_resting
from guardian.front.v1.results import ApiError, each_status, rejection, stop_view
from guardian.front.v1.schemas import StopsRequest
from guardian.front.v1.sizing import build_stops
from guardian.front.v1.submitting import mark_for_sizing, submit
from mandate.actions import Action, orders_of
from mandate.errors import MandateError

_OLD_STOPS_STAY = "your earlier stops stay"


async def set_stops(call: Call) -> StopsResult:
    asked: StopsRequest = call.body
    position = await read_position(call, asked.market)

    def build() -> Action:
        sizes, mark = position.largest_sizes(), mark_for_sizing(call, asked.market)
        # If it can be on either side, the prices decide. A stop on the wrong one closes nothing.
        is_long = sizes[0] > 0 if len(sizes) == 1 else _suits_a_long(asked, mark)
        return build_stops(asked, call.perp(asked.market), mark, is_long)

    record = await submit(call, build)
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
    placed = {s.cloid for s, status in zip(stops, statuses, strict=True) if status and not s.error}
    rests = await _confirmation(call, placed)
    cancelled: list[int | str] = []
    try:
        done = await cancel_each(
            replace(call, key=None, reply_headers={}), lambda: _superseded(call, rests)
        )
        cancelled, doubts = done.cancelled, done.warnings
    except (MandateError, ApiError) as error:
        doubts = [f"the new stops were placed, but the earlier ones may still rest: {error}"]
    resting, unread = await read_resting(call, asked.market)
    if unread:
        warnings += doubts
    else:  # The venue's list settles what a failed cancel left in doubt.
        listed = {order.cloid for order in resting}
        stale = [o.cloid for o in _superseded(call, rests) if o.cloid in listed]
        warnings += [f"your earlier stop {cloid} still rests; send this again" for cloid in stale]
        missing = (stop for stop in stops if not stop.error and stop.cloid not in listed)
        warnings += [_not_listed(stop.kind, resting) for stop in missing]
    return StopsResult(
        status="partial" if warnings else "done",
        market=asked.market,
        stops=stops,
        cancelled=cancelled,
        resting=resting,
        warnings=warnings + unread,
    )


def _suits_a_long(asked: StopsRequest, mark: Decimal) -> bool:
    if asked.stop_loss:
        return Decimal(asked.stop_loss) < mark
    return Decimal(asked.take_profit or 0) > mark


async def _confirmation(call: Call, placed: set[str | None]) -> Callable[[CountedOrder], bool]:
    """A test of whether the venue has taken a stop."""
    if not call.is_replay:
        return lambda stop: stop.cloid in placed or stop.oid is not None
    # The first answer may be old, and the stop gone since.
    resting, unread = await read_resting(call, call.body.market)
    return lambda stop: not unread and any(order.cloid == stop.cloid for order in resting)


def _superseded(call: Call, rests: Callable[[CountedOrder], bool]) -> list[CountedOrder]:
    orders = call.access.account.orders.unended()
    own = [o for o in orders if (o.client, o.coin) == (call.client, call.body.market)]
    # The stops of an opening that still rests are for its fill, and not for this position.
    unfilled = {order.place[0] for order in own if order.place and not order.reduce_only}
    stops = [o for o in own if o.reduce_only and o.tpsl and (o.place or (0, 0))[0] not in unfilled]
    # An order that the feed told of first has no place in the journal, but its twin has.
    places = {stop.cloid: stop.place for stop in stops if stop.place}
    asked = {"sl": call.body.stop_loss, "tp": call.body.take_profit}
    covers = [
        (stop.place, stop)
        for stop in stops
        if stop.place and not stop.size and stop.status != "triggered" and rests(stop)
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
        if any(o.kind == kind for o in resting)
        else "it may have fired, or the list may be old"
    )
    return f"the venue does not list the new {kind}: {why}; read the state"
