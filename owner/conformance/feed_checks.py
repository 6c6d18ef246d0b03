"""What the venue's websocket pushes, and what it says of leverage."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from account.shapes import AccountState, AssetContext, AssetData, Fill, OrderUpdate
from owner.conformance.check import Check
from owner.conformance.outcome import NotHeld, require
from owner.conformance.probe import Probe, cannot_set_up
from venue.feed import Feed

T = TypeVar("T")


class _Fills(msgspec.Struct):
    fills: list[Fill]


class _Mark(msgspec.Struct):
    ctx: AssetContext


class _States(msgspec.Struct, rename="camel"):
    clearinghouse_states: list[tuple[str, AccountState]]


class _Mids(msgspec.Struct):
    mids: dict[str, Decimal]


class _State(msgspec.Struct, rename="camel"):
    clearinghouse_state: dict[str, Any]


class _Pushes:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._heard: defaultdict[str, list[bytes]] = defaultdict(list)

    def take(self, channel: str, data: msgspec.Raw) -> None:
        self._heard[channel].append(bytes(data))
        self._probe.venue.record(channel, bytes(data)[:1000].decode(errors="replace"))

    async def expect(
        self, channel: str, shape: type[T], what: str, fits: Callable[[T], Any]
    ) -> None:
        async def has_come() -> bool:
            pushes = self._heard.pop(channel, [])
            return any(fits(msgspec.json.decode(data, type=shape)) for data in pushes)

        try:
            await self._probe.until(has_come, f"{channel} has not pushed {what}")
        except msgspec.DecodeError as error:
            raise NotHeld(f"{channel} has another shape: {error}") from None


@asynccontextmanager
async def _listening(probe: Probe, *kinds: str, **arguments: str) -> AsyncIterator[_Pushes]:
    pushes = _Pushes(probe)
    feed = Feed(probe.venue, pushes.take, lambda: None)
    for kind in kinds:
        feed.subscribe(kind, **arguments)
    task = asyncio.create_task(feed.run())
    try:
        await pushes.expect("subscriptionResponse", object, "anything", lambda _: True)
        yield pushes
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _marks(probe: Probe) -> str:
    async with _listening(probe, "activeAssetCtx", coin=probe.perp.name) as pushes:
        for what in ("a mark", "a second mark"):
            await pushes.expect("activeAssetCtx", _Mark, what, lambda push: push.ctx.mark_px)
    return f"the mark of {probe.perp.name} was pushed twice"


async def _events(probe: Probe) -> str:
    async with _listening(probe, "orderUpdates", "userFills", user=probe.user) as pushes:
        await pushes.expect("userFills", _Fills, "its snapshot", lambda _: True)
        resting, order = await probe.rest()
        await probe.cancel(resting)
        filled, _ = await probe.trade(True)
        await pushes.expect(
            "orderUpdates",
            list[OrderUpdate],
            "the cancel with its cloid",
            lambda push: any(u.order.cloid == order["c"] and not u.is_live for u in push),
        )
        await pushes.expect(
            "userFills", _Fills, "the fill", lambda push: any(f.oid == filled for f in push.fills)
        )
    return f"the cancel of order {resting} and the fill of order {filled} were pushed"


async def _positions(probe: Probe) -> str:
    def shows_it(push: _States) -> bool:
        states = [state for _, state in push.clearinghouse_states]
        require(all(state.time for state in states), "a pushed state carries no time")
        return any(probe.perp.name in state.positions for state in states)

    _, size = await probe.trade(True)
    async with _listening(probe, kind := "allDexsClearinghouseState", user=probe.user) as pushes:
        await pushes.expect(kind, _States, "the position", shows_it)
    return f"the long of {size} was pushed, with a time"


async def _local_mids(probe: Probe) -> str:
    asked = await probe.venue.info("allMids", dict[str, Decimal])
    async with _listening(probe, "allMids") as pushes:
        await pushes.expect("allMids", _Mids, "the same markets", lambda p: set(p.mids) >= {*asked})
        started = time.monotonic()
        await pushes.expect("allMids", _Mids, "a second time", lambda _: True)
    return f"{len(asked)} mids were pushed, and again within {time.monotonic() - started:.1f} s"


async def _local_positions(probe: Probe) -> str:
    asked = await probe.ask(kind := "clearinghouseState", dict[str, Any])
    async with _listening(probe, kind, user=probe.user) as pushes:
        await pushes.expect(
            kind, _State, "the same fields", lambda p: set(p.clearinghouse_state) == {*asked}
        )
    return f"the push and the answer both have {', '.join(asked)}"


async def _leverage(probe: Probe) -> str:
    value = 2 if (await probe.look_at_market()).leverage.value == 3 else 3
    action = {"type": "updateLeverage", "asset": probe.perp.asset, "isCross": False}

    def is_set(data: AssetData) -> bool:
        return (data.leverage.value, data.leverage.type) == (value, "isolated")

    async def reads_back() -> bool:
        return is_set(await probe.look_at_market())

    kind = "activeAssetData"
    async with _listening(probe, kind, user=probe.user, coin=probe.perp.name) as pushes:
        if (answer := await probe.send(action | {"leverage": value})).status != "ok":
            raise cannot_set_up("set the leverage", answer.response)
        await probe.until(reads_back, "the old leverage is still read")
        await pushes.expect(kind, AssetData, "the new leverage", is_set)
    return f"isolated {value}x was read and pushed"


async def _first_leverage(probe: Probe) -> str:
    first = (probe.first_asset_data or await probe.look_at_market()).leverage
    return f"{probe.perp.name} was at {first.type} {first.value}x, of {probe.perp.max_leverage}x"


CHECKS = (
    Check("first-leverage", "What leverage does an untouched market have?", _first_leverage),
    Check("feed-marks", "The websocket keeps pushing marks.", _marks),
    Check("feed-events", "The websocket pushes order updates and fills.", _events),
    Check("feed-positions", "The websocket pushes positions with their time.", _positions),
    Check("local-mids", "Pushed mids can stand in for the answer to allMids.", _local_mids),
    Check("local-positions", "Pushed positions have the answer's fields.", _local_positions),
    Check("feed-leverage", "A change of leverage is read and pushed.", _leverage),
)
