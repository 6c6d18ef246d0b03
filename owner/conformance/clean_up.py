"""Takes away what the checks left at the venue.

The owner's key signs, so this works without an agent. It first undoes all that was sent, whatever
the reads show, because a lagging read shows an account that is still empty.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal

from account.catalog import Perp
from account.shapes import Answer
from mandate.errors import MandateError, printable
from mandate.ethereum import ZERO_ADDRESS
from owner.ceremony.books import describe_order, describe_position
from owner.conformance.probe import Probe, placing
from venue.account import read_agents, read_state

_MOST_HELD_USD = 500


async def revoke(probe: Probe, name: str) -> Answer:
    return await probe.past_cool_down(lambda: probe.approval(ZERO_ADDRESS, name, None))


async def what_is_there(probe: Probe) -> list[str]:
    agents = await read_agents(probe.venue, probe.user)
    return [
        *await _orders_and_positions(probe, undo=False),
        *(f"the agent '{printable(agent.name, 40)}'" for agent in agents),
    ]


async def flatten(probe: Probe) -> list[str]:
    """Returns the orders and positions that the venue still shows."""
    if probe.cloids:
        cancels = [{"asset": probe.perp.asset, "cloid": cloid} for cloid in probe.cloids]
        with suppress(MandateError):
            await probe.send({"type": "cancelByCloid", "cancels": cancels}, probe.owner)
            probe.cloids.clear()
    if probe.has_traded:
        await _close(probe, probe.perp, probe.size_worth(_MOST_HELD_USD), probe.mark)
    left = await _until_gone(probe, lambda: _orders_and_positions(probe, undo=True))
    probe.has_traded = bool(left)
    return left


async def clean_up(probe: Probe) -> list[str]:
    """Returns what remains. A step that fails does not keep the others from running."""
    probe.venue.weight_per_minute = None
    for name in sorted(probe.agent_names):
        with suppress(MandateError):
            await revoke(probe, name)
    left = await flatten(probe)
    left += await _until_gone(probe, lambda: _revoke_listed(probe))
    if probe.first_asset_data:
        left += await _until_gone(probe, lambda: _restore_leverage(probe))
    return left


async def _until_gone(probe: Probe, undo: Callable[[], Awaitable[list[str]]]) -> list[str]:
    async for _ in probe.tries():
        try:
            left = await undo()
        except MandateError as error:
            left = [f"unknown, because {error.message}"]
        if not left:
            break
    return left


async def _orders_and_positions(probe: Probe, *, undo: bool) -> list[str]:
    perps, orders = probe.catalog.by_name, await probe.open_orders()
    positions = (await read_state(probe.venue, probe.user))[0].positions.values()
    cancels = [{"a": perps[o.coin].asset, "o": o.oid} for o in orders if o.coin in perps]
    if undo and cancels:
        with suppress(MandateError):
            await probe.send({"type": "cancel", "cancels": cancels}, probe.owner)
    for held in positions:
        if undo and held.coin in perps:
            await _close(probe, perps[held.coin], held.szi, held.mark)
    lines = (*map(describe_order, orders), *map(describe_position, positions))
    return [line.strip() for line in lines]


async def _close(probe: Probe, perp: Perp, size: Decimal, mark: Decimal) -> None:
    price = perp.through(mark, Decimal(10), size < 0)
    order = probe.order(size < 0, price, abs(size), tif="Ioc", reduce_only=True)
    probe.cloids.pop()  # An IOC order cannot rest.
    with suppress(MandateError):
        await probe.send(placing(order | {"a": perp.asset}), probe.owner)


async def _revoke_listed(probe: Probe) -> list[str]:
    agents = await read_agents(probe.venue, probe.user)
    for agent in agents:
        await revoke(probe, agent.name)
    return [f"the agent '{printable(agent.name, 40)}'" for agent in agents]


async def _restore_leverage(probe: Probe) -> list[str]:
    assert probe.first_asset_data
    first = probe.first_asset_data.leverage
    action = {"type": "updateLeverage", "asset": probe.perp.asset, "isCross": first.type == "cross"}
    with suppress(MandateError):
        await probe.send(action | {"leverage": first.value}, probe.owner)
    found = (await probe.look_at_market()).leverage
    return [] if found == first else [f"{probe.perp.name} at {found.value}x, not {first.value}x"]
