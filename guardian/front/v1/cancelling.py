"""The routes that cancel."""

from collections.abc import Callable, Iterable

from msgspec import UNSET
from msgspec.structs import replace

from account.standing import OpenOrder
from guardian.front.v1.answers import CancelledOne, CancelResult
from guardian.front.v1.call import Call
from guardian.front.v1.resting import look_up, order_name
from guardian.front.v1.results import accepted, each_status, error_text
from mandate.actions import MAX_BATCH, Action, ByCloid, ByOid, Cancel, CancelByCloid, targets_of
from mandate.errors import MandateError
from mandate.terms import plain


async def cancel(call: Call) -> CancelledOne:
    """Cancels an order."""
    # The venue is asked last: a flood of queries may have spent the share that pays for that.
    orders, name = call.view.orders(), order_name(call)
    known = [order for order in orders if name in (order.oid, order.cloid)]
    if len(known) != 1:
        known = [*call.view.as_listed([(await look_up(call)).order])]
    accepted(await call.submit(lambda: _cancel_of(call, known)))
    return CancelledOne(warnings=left_uncovered(orders, [known[0].oid or name]))


async def cancel_openings(call: Call) -> CancelResult:
    """Cancels the caller's resting openings."""
    market = None if call.body.market is UNSET else call.perp(call.body.market).name
    before = call.view.orders()
    result = await cancel_each(call, lambda: own_openings(call, market))
    result.warnings += left_uncovered(before, result.cancelled)
    return result


def own_openings(call: Call, market: str | None = None) -> list[OpenOrder]:
    own = (order for order in call.view.orders() if order.client == call.client)
    return [order for order in own if not order.reduce_only and market in (None, order.market)]


def left_uncovered(orders: tuple[OpenOrder, ...], cancelled: Iterable[object]) -> list[str]:
    """The venue cancels an opening's stops with it, even if a part of it has filled."""
    with_stops = {(order.place[0], 0) for order in orders if order.awaits_fill and order.place}
    names = set(cancelled) - {None}
    return sorted(
        f"{plain(order.filled)} of order {order.oid} had filled, and its stops are cancelled with"
        f" it; see that a stop covers the position in {order.market}"
        for order in orders
        if order.place in with_stops and order.filled and names & {order.oid, order.cloid}
    )


async def cancel_each(call: Call, choose: Callable[[], list[OpenOrder]]) -> CancelResult:
    """Cancels in batches. `choose` is asked again in the same step as each batch's verdict."""
    result = CancelResult(status="done", sent=False, cancelled=[], warnings=[])
    untried = set(map(_identity, choose()))  # Orders placed meanwhile must not keep this going.
    batch: list[OpenOrder] = []

    def build() -> Action:
        orders = [order for order in choose() if _identity(order) in untried]
        batch[:] = ([order for order in orders if order.oid is not None] or orders)[:MAX_BATCH]
        if not batch:
            raise MandateError("nothing-to-cancel", "the orders ended meanwhile")
        return _cancel_of(call, batch)

    while untried.intersection(map(_identity, choose())) or call.record_of(call.key):
        try:
            record = await call.submit(build)
            statuses = each_status(record)
        except MandateError as error:
            if error.code == "nothing-to-cancel":
                break
            if not result.sent:
                raise
            result.warnings.append(f"the other orders may still rest: {error}")
            break
        result.sent = True
        for name, status in zip(targets_of(record.request.action), statuses, strict=True):
            if status.text == "success":
                result.cancelled.append(name)
            else:
                said = error_text(status) or "nothing of it"
                result.warnings.append(f"order {name} was not cancelled; the venue says: {said}")
        if call.is_replay:
            break
        untried.difference_update(map(_identity, batch))
        call = replace(call, key=None)  # A key names one action.
    result.status = "partial" if result.warnings else "done"
    return result


def _cancel_of(call: Call, orders: list[OpenOrder]) -> Action:
    if orders[0].oid is None:  # The venue's answer gives an attached exit no oid.
        return CancelByCloid(
            tuple(ByCloid(call.perp(o.market).asset, o.cloid or "") for o in orders)
        )
    return Cancel(tuple(ByOid(call.perp(o.market).asset, o.oid or 0) for o in orders))


def _identity(order: OpenOrder) -> object:
    """It stays the same when the venue names the order."""
    return order.place or order.oid
