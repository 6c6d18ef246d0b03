"""What the counts of positions and losses rely on."""

from decimal import Decimal

import msgspec

from account.shapes import Fill
from account.statuses import Status
from owner.conformance.check import Check
from owner.conformance.outcome import NotChecked, require
from owner.conformance.probe import ORDER_USD, Probe, Wire, cannot_set_up, placing, status_of
from venue.account import look_up_order, read_equity

_LARGEST_ORDER_USD = 150


class _Level(msgspec.Struct):
    px: Decimal
    sz: Decimal


class _Book(msgspec.Struct):
    levels: tuple[list[_Level], list[_Level]]


async def _state_includes_fills(probe: Probe) -> str:
    sizes, readings = {}, []
    for _ in range(3):
        oid, sizes[oid] = await probe.trade(True)
        readings += [await probe.position(), await probe.position()]
    fills = await probe.fills_of(sizes)
    last_ms = max(fill.time for fill in fills)
    readings.append((await probe.position_after(last_ms), last_ms + 1))
    for size, at_ms in readings:
        filled = sum(fill.sz for fill in fills if fill.time < at_ms)
        require(size >= filled, f"a reading dated {at_ms} shows {size}, after fills of {filled}")
    return f"{len(readings)} readings agree with {len(fills)} fills"


async def _round_trip(probe: Probe) -> list[Fill]:
    first, bought = await probe.trade(True)
    second, more = await probe.trade(True)
    third, sold = await probe.trade(False, bought + more)
    return await probe.fills_of({first: bought, second: more, third: sold})


async def _fills_chain(probe: Probe) -> str:
    fills, position = await _round_trip(probe), Decimal(0)
    # One order's fills share a time, and are not always listed in the order of their making.
    for fill in sorted(fills, key=lambda f: (f.oid, (f.start_position or 0) * f.change / f.sz)):
        said = f"a fill starts from {fill.start_position}, where the one before left {position}"
        require(fill.start_position == position, said)
        position += fill.change
    return f"{len(fills)} fills lead from 0 to {position}"


async def _loss(probe: Probe) -> str:
    before = await read_equity(probe.venue, probe.user)
    fills = await _round_trip(probe)
    if await probe.position_after(max(fill.time for fill in fills)):
        raise NotChecked("the book was too thin to close the position; try --market")
    loss, equity = sum(fill.loss_usd for fill in fills), [before]

    async def agrees() -> bool:
        equity.append(await read_equity(probe.venue, probe.user))
        return abs(before - equity[-1] - loss) <= Decimal("0.002")

    await probe.until(agrees, f"fills that lost {loss} USDC do not explain the equity of {before}")
    return f"fills lost {loss} USDC, and the equity went from {before} to {equity[-1]}"


async def _beyond_the_best_offer(probe: Probe, tif: str) -> Wire:
    offers = (await probe.venue.info("l2Book", _Book, coin=probe.perp.name)).levels[1]
    if not offers:
        raise NotChecked(f"nobody sells {probe.perp.name}; try --market")
    size = min(offers[0].sz + probe.size_worth(ORDER_USD), probe.size_worth(_LARGEST_ORDER_USD))
    return probe.order(True, offers[0].px, size, tif=tif)


def _no_partial_fill() -> NotChecked:
    return NotChecked("the order did not fill in part; try a --market with a thinner book")


async def _cancelled_in_part(probe: Probe, entry: Wire) -> tuple[Decimal, Decimal]:
    """What the position shows as filled, and what `orderStatus` shows as left."""
    found = await probe.until(
        lambda: look_up_order(probe.venue, probe.user, entry["c"]), "orderStatus lacks the order"
    )
    if (await probe.cancel(found.order.oid)).error:
        raise _no_partial_fill()
    update = await probe.ended(found.order.oid)
    if not (filled := await probe.position_after(update.status_timestamp)):
        raise _no_partial_fill()
    return filled, update.order.sz


async def _partial_cancel(probe: Probe) -> str:
    if (status := await probe.place(entry := await _beyond_the_best_offer(probe, "Gtc"))).error:
        raise cannot_set_up("place an order", status)
    filled, left = await _cancelled_in_part(probe, entry)
    said = f"{filled} of {entry['s']} filled, and sz is {left}"
    require(filled + left == Decimal(entry["s"]), said)
    return said


async def _partial_ioc(probe: Probe) -> str:
    match await probe.place(order := await _beyond_the_best_offer(probe, "Ioc")):
        case Status(kind="filled", oid=int(oid), size=filled) if filled < Decimal(order["s"]):
            update = await probe.ended(oid)
        case _:
            raise _no_partial_fill()
    held = await probe.position_after(update.status_timestamp)
    said = (
        f"totalSz is {filled} of {order['s']}, the position {held}, and the order {update.status}"
    )
    said += f" with sz {update.order.sz}"
    counted = Decimal(order["s"]) - (0 if update.status == "filled" else update.order.sz)
    require(held == filled <= counted, said)
    return said


async def _partial_stop(probe: Probe) -> str:
    entry = await _beyond_the_best_offer(probe, "Gtc")
    level, size = probe.price(-10), Decimal(entry["s"])
    stop = probe.order(False, probe.price(-15), size, stop_at=level, reduce_only=True)
    if (status := status_of(await probe.send(placing(entry, stop, grouping="normalTpsl")))).error:
        raise cannot_set_up("place an entry with a stop", status)
    filled, _ = await _cancelled_in_part(probe, entry)
    later, _ = await probe.rest()
    has_stop = any(order.is_trigger for order in await probe.listed_with(later))
    return f"a position of {filled} {'keeps its stop' if has_stop else 'is left without a stop'}"


CHECKS = (
    Check(
        "state-includes-fills",
        "A position reading includes every fill before the time on it.",
        _state_includes_fills,
    ),
    Check("fills-chain", "Each fill starts from the position that the last left.", _fills_chain),
    Check("loss", "The fills' fees and PnL add up to the change in equity.", _loss),
    Check("partial-cancel", "A cancelled order's sz is what did not fill.", _partial_cancel),
    Check("partial-ioc", "An IOC order that fills in part ends, and says how much.", _partial_ioc),
    Check("partial-stop", "Does a stop outlive its partly filled entry?", _partial_stop),
)
