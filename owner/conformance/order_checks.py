"""What the venue does with an action."""

from account.shapes import Allowance
from account.statuses import Status, statuses_of
from owner.conformance.check import Check
from owner.conformance.outcome import NotChecked, require
from owner.conformance.probe import HOUR_MS, Probe, Wire, cannot_set_up, placing, shown, status_of
from venue.account import look_up_order, read_time


async def _clock(probe: Probe) -> str:
    ahead_ms = await probe.set_clock()
    said = f"the venue's clock is {ahead_ms / 1000:+.1f} s from this computer's"
    require(abs(ahead_ms) < 12 * HOUR_MS, said)
    await probe.position_after(probe.now_ms())
    return said


async def _status_time(probe: Probe) -> str:
    await probe.set_clock()
    apart_ms = abs(await read_time(probe.venue) - probe.now_ms())
    said = f"its time is {apart_ms / 1000:.1f} s from that of a position reading"
    require(apart_ms < 60_000, said)
    return said


async def _nonce_once(probe: Probe) -> str:
    body = probe.agent.sign_action(placing(order := probe.far_bid()), probe.nonce(), None)
    if (first := status_of(await probe.venue.exchange(body))).error:
        raise cannot_set_up("place a resting order", first)
    again = await probe.venue.exchange(body)
    copies = await probe.copies_of(order)
    require(copies == 1, f"an order that was sent twice rests {copies} times")
    require(again.says("duplicate nonce"), f"the second copy got {shown(again)}")
    return f"the second copy got {shown(again.response)}"


async def _expiry(probe: Probe) -> str:
    late = await probe.send(placing(order := probe.far_bid()), expires_ms=probe.now_ms() - 5000)
    require(late.status == "err", f"an action that expired 5 s ago got {shown(late)}")
    require(not await probe.copies_of(order), "the expired order rests")
    for life_ms in (10_000, HOUR_MS + 70_000):  # An opening's life, and an exit's longest.
        answer = await probe.send(placing(probe.far_bid()), expires_ms=probe.now_ms() + life_ms)
        said = f"an action with {life_ms // 1000} s to live got {shown(answer)}"
        require(not status_of(answer).error, said)
    return f"the expired action got {shown(late.response)}"


async def _rejection(probe: Probe) -> str:
    good, bad = probe.far_bid(), probe.far_bid()
    bad["p"] += "0000001" if "." in bad["p"] else ".0000001"
    statuses = (answer := await probe.send(placing(good, bad))).statuses()
    require(statuses_of(answer)[-1].error, "a bad price passed")
    said = f"a batch with one bad price got {shown(statuses or answer.response)}"
    expected = 0 if status_of(answer).error else 1
    require(await probe.copies_of(good) == expected, f"{said}, but the open orders differ")
    return said


async def _cloid(probe: Probe) -> str:
    oid, order = await probe.rest()
    found = await probe.until(
        lambda: look_up_order(probe.venue, probe.user, order["c"]),
        "orderStatus does not know the order by its cloid",
    )
    require(found.order.oid == oid, f"the cloid names order {found.order.oid}, not {oid}")
    listed = {o.oid: o.cloid for o in await probe.listed_with(oid)}
    require(listed[oid] == order["c"], f"the open order has the cloid {listed[oid]}")
    return f"order {oid} has the cloid {order['c']}"


async def _cancel(probe: Probe) -> str:
    oid, order = await probe.rest()
    require(
        (status := await probe.cancel(oid)).text == "success", f"the cancel got {shown(status)}"
    )
    update = await probe.ended(oid)
    said = f"orderStatus says {update.status}, with {update.order.sz} of {order['s']} left"
    require(update.status == "canceled" and update.order.sz == update.order.orig_sz, said)
    require(not await probe.copies_of(order), "the cancelled order still rests")
    return said


async def _modified(probe: Probe, oid: int, order: Wire) -> Status:
    action = {"type": "batchModify", "modifies": [{"oid": oid, "order": order}]}
    return status_of(await probe.send(action))


async def _modify(probe: Probe) -> str:
    oid, old = await probe.rest()
    status = await _modified(probe, oid, new := probe.order(True, probe.price(-21)))
    require(not status.error, f"the modify got {shown(status)}")
    later, _ = await probe.rest()
    oids = {order.cloid: order.oid for order in await probe.listed_with(later)}
    require(old["c"] not in oids, "the old order still rests")
    require(oids.get(new["c"], oid) != oid, "no order rests with the new cloid and a new oid")
    again = await _modified(probe, oid, third := probe.far_bid())
    said = f"modifying the ended order got {shown(again)}"
    require(again.error and not await probe.copies_of(third), said)
    return f"order {oid} became {oids[new['c']]}, and {said}"


async def _modify_asset(probe: Probe) -> str:
    others = (p for p in probe.catalog.perps.values() if not p.delisted and p != probe.perp)
    if (perp := next(others, None)) is None:
        raise NotChecked("the venue has only one market")
    other = Probe(probe.venue, probe.owner, probe.catalog, perp, probe.patience_seconds)
    await other.look_at_market()
    oid, _ = await probe.rest()
    status = await _modified(probe, oid, other.far_bid())
    require(status.error, said := f"moving an order to {perp.name} got {shown(status)}")
    return said


async def _reduce_only(probe: Probe) -> str:
    _, held = await probe.trade(True)
    exit_ = probe.order(False, probe.price(-5), held * 3, tif="Ioc", reduce_only=True)
    if (status := await probe.place(exit_)).error:
        require("could not immediately match" in shown(status), f"the exit got {shown(status)}")
        raise NotChecked(f"nobody buys {probe.perp.name} near its mark; try --market")
    left = await probe.position_after((await probe.ended(exit_["c"])).status_timestamp)
    require(0 <= left < held, said := f"selling {exit_['s']} of a long of {held} left {left}")
    return said


async def _allowance(probe: Probe) -> str:
    before = await probe.ask("userRateLimit", Allowance)
    await probe.rest()

    async def risen() -> Allowance | None:
        now = await probe.ask("userRateLimit", Allowance)
        return now if now.n_requests_used > before.n_requests_used else None

    after = await probe.until(risen, "nRequestsUsed has not risen")
    return f"{before.n_requests_used} used, then {after.n_requests_used} of {after.n_requests_cap}"


async def _price_band(probe: Probe) -> str:
    await probe.trade(True)
    order = probe.order(False, probe.price(-90), probe.size_worth(150), tif="Ioc", reduce_only=True)
    return shown(await probe.place(order))


CHECKS = (
    Check("clock", "Position readings carry a time that moves on, within 12 h of ours.", _clock),
    Check("status-time", "The time in exchangeStatus is right to within 60 s.", _status_time),
    Check("nonce-once", "The venue takes a nonce once.", _nonce_once),
    Check("expiry", "The venue acts before an action's expiry, and never after it.", _expiry),
    Check("rejection", "A rejection means that nothing was placed.", _rejection),
    Check("cloid", "The venue keeps an order's cloid, and finds the order by it.", _cloid),
    Check("cancel", "A cancel that succeeds has ended the order.", _cancel),
    Check("modify", "A modify replaces a live order under a new oid, or places nothing.", _modify),
    Check("modify-asset", "A modify cannot move an order to another market.", _modify_asset),
    Check("reduce-only", "An exit larger than the position is cut to fit.", _reduce_only),
    Check("allowance", "The account's use of its request allowance can be read.", _allowance),
    Check("price-band", "Does the venue take an exit at a tenth of the mark?", _price_band),
)
