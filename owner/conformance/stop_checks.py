"""What the venue does with a stop on an open position."""

from decimal import Decimal

from account.statuses import Status
from owner.conformance.check import Check
from owner.conformance.outcome import NotChecked, require
from owner.conformance.probe import Probe, Wire, placing, shown, status_of


async def _stop_moves(probe: Probe) -> str:
    """Does what `/v1/stops` does: places the new stop, and only then cancels the old one."""
    await probe.trade(True)
    cloids = []
    for percent in (-10, -8):
        level = probe.price(percent)
        stop = probe.order(False, probe.price(-15), stop_at=level, reduce_only=True) | {"s": "0"}
        status = status_of(await probe.send(placing(stop, grouping="positionTpsl")))
        require(not status.error, f"a stop at {level} got {shown(status)}")
        cloids.append(stop["c"])
    old, new = cloids
    cancel = {"type": "cancelByCloid", "cancels": [{"asset": probe.perp.asset, "cloid": old}]}
    status = status_of(await probe.send(cancel))
    later, _ = await probe.rest()
    left = [order.cloid for order in await probe.listed_with(later) if order.is_trigger]
    said = f"the cancel of the first stop got {shown(status)}"
    require(left == [new], f"{said}, and the stops that rest are {shown(left)}")
    return f"{said}, and the second stop rests"


async def _fired_stop(probe: Probe, price: Decimal) -> tuple[Wire, Decimal, int]:
    """A sell stop above the mark fires at the next mark. Gives it, the long and the stop's oid."""
    _, held = await probe.trade(True)
    stop = probe.order(False, price, held, stop_at=probe.price(3), reduce_only=True)
    match await probe.place(stop):
        case Status(oid=int(oid)):
            return stop, held, oid
        case status:
            raise NotChecked(f"a stop that would fire at once got {shown(status)}")


async def _stop_cloid(probe: Probe) -> str:
    stop, held, oid = await _fired_stop(probe, probe.price(-5))
    cloids = {fill.cloid for fill in await probe.fills_of({oid: held})}
    require(cloids == {stop["c"]}, f"the stop's fills have the cloids {shown(list(cloids))}")
    return f"order {oid} filled with the cloid {stop['c']}"


async def _whole_stop_cloid(probe: Probe) -> str:
    """Its answer has no oid, so only the cloid tells its fill from a trade of the owner's."""
    _, held = await probe.trade(True)
    stop = probe.order(False, probe.price(-5), stop_at=probe.price(3), reduce_only=True)
    status = status_of(await probe.send(placing(stop | {"s": "0"}, grouping="positionTpsl")))
    if status.error:
        raise NotChecked(f"a stop that would fire at once got {shown(status)}")
    oid = (await probe.ended(stop["c"])).order.oid
    cloids = {fill.cloid for fill in await probe.fills_of({oid: held})}
    require(cloids == {stop["c"]}, f"the stop's fills have the cloids {shown(list(cloids))}")
    return f"it was answered with {shown(status)}, and order {oid} filled with its cloid"


async def _stop_price(probe: Probe) -> str:
    stop, held, oid = await _fired_stop(probe, probe.price(2))
    update = await probe.ended(oid)
    if update.status != "filled":
        return f"a stop to sell at {stop['p']} or more ended as {update.status}"
    price = min(fill.px for fill in await probe.fills_of({oid: held}))
    return f"a stop to sell at {stop['p']} or more filled at {price}"


CHECKS = (
    Check("stop-moves", "A second stop for a whole position outlives the first.", _stop_moves),
    Check("stop-cloid", "A stop keeps its oid and its cloid when it fires.", _stop_cloid),
    Check("whole-stop", "A stop for a whole position fills under its cloid.", _whole_stop_cloid),
    Check("stop-price", "Does its limit price bound a market stop?", _stop_price),
)
