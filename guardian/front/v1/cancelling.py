"""The routes that cancel."""

from collections.abc import Callable

from msgspec import UNSET
from msgspec.structs import replace

from account.counted_order import CountedOrder
from guardian.front.v1.answers import CancelledOne, CancelResult
from guardian.front.v1.call import Call
from guardian.front.v1.results import ApiError, each_status, error_text, statuses_of
from guardian.front.v1.submitting import submit, was_judged
from guardian.front.v1.views import order_name, venue_order
from mandate.actions import MAX_BATCH, Action, ByCloid, ByOid, Cancel, CancelByCloid, targets_of
from mandate.errors import MandateError
from mandate.terms import plain


async def cancel(call: Call) -> CancelledOne:
    # The venue is asked last: a flood of queries may have spent the share that pays for that.
    orders, name = call.access.account.orders, order_name(call)
    known = orders.find(name) or next((o for o in orders.doubted if o.cloid == name), None)
    order = known or (await venue_order(call)).order

    def build() -> Action:
        asset = call.perp(order.coin).asset
        if order.oid is None:  # The venue's answer gives an attached exit no oid.
            return CancelByCloid((ByCloid(asset, str(name)),))
        return Cancel((ByOid(asset, order.oid),))

    with_stops = set(orders.waiting_stops().values())
    statuses_of(await submit(call, build))
    return CancelledOne(warnings=_left_uncovered(with_stops, [order.oid or name]))


async def cancel_openings(call: Call) -> CancelResult:
    market = None if call.body.market is UNSET else call.perp(call.body.market).name

    def own_openings() -> list[CountedOrder]:
        own = (o for o in call.access.account.orders.unended() if o.client == call.client)
        return [order for order in own if not order.reduce_only and market in (None, order.coin)]

    with_stops = set(call.access.account.orders.waiting_stops().values())
    result = await cancel_each(call, own_openings)
    result.warnings += _left_uncovered(with_stops, result.cancelled)
    return result


def _left_uncovered(with_stops: set[CountedOrder], cancelled: list[int | str]) -> list[str]:
    """The venue cancels an opening's stops with it, even if a part of it has filled."""
    return sorted(
        f"{plain(order.filled)} of order {order.oid} had filled, and its stops are cancelled with"
        f" it; set new stops on the position in {order.coin}"
        for order in with_stops
        if order.filled and (order.oid in cancelled or order.cloid in cancelled)
    )


async def cancel_each(call: Call, choose: Callable[[], list[CountedOrder]]) -> CancelResult:
    """Cancels in batches. `choose` is asked again in the same step as each batch's verdict."""
    result = CancelResult(status="done", sent=False, cancelled=[], warnings=[])
    untried = set(choose())  # Orders that are placed meanwhile must not keep this going.
    batch: list[CountedOrder] = []

    def build() -> Action:
        orders = [order for order in choose() if order in untried]
        named = [order for order in orders if order.oid is not None]
        batch[:] = (named or orders)[:MAX_BATCH]
        if not batch:
            raise MandateError("nothing-to-cancel", "the orders ended meanwhile")
        if named:
            return Cancel(tuple(ByOid(call.perp(o.coin).asset, o.oid or 0) for o in batch))
        return CancelByCloid(tuple(ByCloid(call.perp(o.coin).asset, o.cloid or "") for o in batch))

    while untried.intersection(choose()) or was_judged(call):
        try:
            record = await submit(call, build)
            statuses = each_status(record)
        except (MandateError, ApiError) as error:
            if isinstance(error, MandateError) and error.code == "nothing-to-cancel":
                break
            if not result.sent:
                raise
            result.warnings.append(f"the other orders may still rest: {error}")
            break
        result.sent = True
        for name, status in zip(targets_of(record.request.action), statuses, strict=True):
            if status == "success":
                result.cancelled.append(name)
            else:
                said = error_text(status) or "nothing of it"
                result.warnings.append(f"order {name} was not cancelled; the venue says: {said}")
        if call.is_replay:
            break
        untried.difference_update(batch)
        call = replace(call, key=None)  # A key names one action.
    result.status = "partial" if result.warnings else "done"
    return result
