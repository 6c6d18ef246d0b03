"""What the backstop rests on: how the venue treats a stop of size 0, for a whole position."""

from decimal import Decimal

from account.shapes import Fill, VenueOrder
from account.statuses import Status
from owner.ceremony.books import read_pushed_book
from owner.conformance.check import Check
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import NotChecked, NotHeld, require
from owner.conformance.probe import AGENT_NAME, HOUR_MS, Probe, Wire, placing, shown, status_of
from venue.account import read_fills

_CROSSED = 3  # A stop to sell this many percent above the mark fires at the next mark.


def _stop(probe: Probe, percent: int, *, is_buy: bool = False) -> Wire:
    level = probe.price(percent)
    worst = max(level, probe.mark) if is_buy else min(level, probe.mark)
    price = probe.perp.through(worst, Decimal(5), is_buy)
    return probe.order(is_buy, price, stop_at=level, reduce_only=True) | {"s": "0"}


async def _send(probe: Probe, stop: Wire) -> Status:
    return status_of(await probe.send(placing(stop, grouping="positionTpsl")))


async def _protect(probe: Probe, percent: int, *, is_buy: bool = False) -> Status:
    status = await _send(probe, _stop(probe, percent, is_buy=is_buy))
    require(not status.error, f"a stop at {percent:+}% got {shown(status)}")
    return status


async def _stops(probe: Probe) -> list[VenueOrder]:
    later, _ = await probe.rest()
    return [order for order in await probe.listed_with(later) if order.is_trigger]


async def _sides(probe: Probe) -> str:
    sides = sorted("buy" if stop.side == "B" else "sell" for stop in await _stops(probe))
    return f"the stops that rest are: {', '.join(sides) or 'none'}"


async def _sales_since(probe: Probe, since_ms: int) -> list[Fill]:
    async def read() -> list[Fill]:
        return [f for f in await read_fills(probe.venue, probe.user, since_ms) if f.side == "A"]

    return await probe.until(read, "the stop has not filled")


async def _open(probe: Probe) -> tuple[Decimal, int]:
    """A long's size, and the venue's time of its fill."""
    oid, size = await probe.trade(True)
    return size, max(fill.time for fill in await probe.fills_of({oid: size}))


async def _while_flat(probe: Probe) -> str:
    await _protect(probe, -10)
    await _protect(probe, 10, is_buy=True)
    await probe.trade(True)
    said = f"after an opening, {await _sides(probe)}"
    require("sell" in said, said)
    return said


async def _follows(probe: Probe) -> str:
    first, opened_ms = await _open(probe)
    await _protect(probe, _CROSSED)
    await probe.trade(True)
    sales = await _sales_since(probe, opened_ms)
    if (held := max(fill.start_position or 0 for fill in sales)) <= first:
        raise NotChecked("the stop fired before the position had grown; run it again")
    left = await probe.position_after(max(fill.time for fill in sales))
    require(not left, said := f"a stop placed on {first} fired on {held}, and left {left}")
    return said


async def _side_by_side(probe: Probe) -> str:
    await probe.trade(True)
    await _protect(probe, -10)
    await _protect(probe, -8)
    require((said := await _sides(probe)).endswith("sell, sell"), said)
    return said


async def _answer(probe: Probe) -> str:
    await probe.trade(True)
    return f"it got {shown(await _protect(probe, -10))}"


async def _cloid(probe: Probe) -> str:
    await probe.trade(True)
    await _protect(probe, -10)
    sent = probe.cloids[-1]
    is_kept = any(stop.cloid == sent for stop in await _stops(probe))
    return f"it is listed {'with' if is_kept else 'without'} its cloid"


async def _modify(probe: Probe) -> str:
    await probe.trade(True)
    await _protect(probe, -10)
    said = []
    for percent, flag in ((-9, {}), (-8, {"a": True})):
        require(stops := await _stops(probe), "no stop rests")
        modifies = [{"oid": stops[0].oid, "order": _stop(probe, percent)}]
        status = status_of(await probe.send({"type": "batchModify", "modifies": modifies, **flag}))
        said.append(f"a modify {'with' if flag else 'without'} `a` got {shown(status)}")
    left = [(stop.trigger_px, stop.sz) for stop in await _stops(probe)]
    require(
        left == [(probe.price(-8), Decimal(0))], f"{said[-1]}, and left the stops {shown(left)}"
    )
    return ", and ".join(said)


async def _after_selling(probe: Probe, times: int) -> str:
    _, held = await probe.trade(True)
    await _protect(probe, -10)
    await _protect(probe, 10, is_buy=True)
    if (await probe.trade(False, held * times))[1] < held * times:
        raise NotChecked("the book was too thin to sell it all; try --market")
    return await _sides(probe)


async def _flip(probe: Probe) -> str:
    said = f"after a long became a short, {await _after_selling(probe, 2)}"
    require("buy" in said, said)
    return said


async def _close(probe: Probe) -> str:
    return await _after_selling(probe, 1)


async def _farthest(probe: Probe) -> str:
    await _protect(probe, -50)
    await _protect(probe, 50, is_buy=True)
    said = []
    for percent in (-75, -95, 100, 900):
        status = await _send(probe, _stop(probe, percent, is_buy=percent > 0))
        said.append(f"{percent:+}% is {'refused' if status.error else 'taken'}")
    return ", ".join(said)


async def _crossed_while_flat(probe: Probe) -> str:
    async def is_gone() -> bool:
        return not await _stops(probe)

    await _protect(probe, _CROSSED)
    await probe.until(is_gone, "it still rests")
    return "it is used up"


async def _outlives_key(probe: Probe) -> str:
    _, opened_ms = await _open(probe)
    await _protect(probe, _CROSSED)
    # The next mark is at most 3 s away, so no read comes between the stop and the new key's order.
    key = ThrowawayKey.random()
    await probe.approve(key.address, AGENT_NAME, probe.now_ms() + HOUR_MS, waits=False)
    probe.agent = key
    oid, _ = await probe.rest()
    replaced_ms = next(o.timestamp for o in await probe.listed_with(oid) if o.oid == oid)
    if min(fill.time for fill in await _sales_since(probe, opened_ms)) < replaced_ms:
        raise NotChecked("the stop fired before its key was replaced; run it again")
    return "it filled after its key was replaced"


async def _pushed(probe: Probe) -> str:
    await probe.trade(True)
    await _protect(probe, -10)
    stops = await _stops(probe)
    if (book := await read_pushed_book(probe.venue, probe.owner.address, [""])) is None:
        raise NotHeld("the open orders and the positions were not both pushed")
    require(all(stop in book.orders for stop in stops), "the pushed stop is not the listed one")
    return f"{len(book.orders)} orders and {len(book.positions)} position were pushed"


CHECKS = (
    Check(
        "backstop-flat", "A stop is taken with no position, and stays when one opens.", _while_flat
    ),
    Check("backstop-size", "A stop of size 0 closes a position that has grown.", _follows),
    Check("backstop-pair", "Two such stops rest side by side.", _side_by_side),
    Check("backstop-answer", "Does its answer give an order id?", _answer),
    Check("backstop-cloid", "Is it listed with its cloid?", _cloid),
    Check("backstop-modify", "A modify moves it in one step, and keeps its size of 0.", _modify),
    Check("backstop-flip", "The new side's stop stays when a position flips.", _flip),
    Check("backstop-close", "Which stops stay when a position closes?", _close),
    Check("backstop-far", "A stop is taken 50% from the mark.", _farthest),
    Check(
        "backstop-crossed", "Is a stop used up if it fires with no position?", _crossed_while_flat
    ),
    Check("backstop-key", "Does a stop fire after its key has ended?", _outlives_key),
    Check("backstop-pushed", "The websocket pushes the open orders, with their stops.", _pushed),
)
