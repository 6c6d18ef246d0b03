"""What the checks act and read with: one account, one market and one agent."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from decimal import ROUND_CEILING, Decimal
from typing import Any, TypeVar

import msgspec

from account.catalog import Catalog, Perp
from account.shapes import Answer, AssetData, Fill, OrderUpdate, VenueOrder
from account.statuses import Status, statuses_of
from mandate.approvals import agent_approval
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import Network, plain
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import NotChecked, NotHeld
from owner.conformance.transcript import RecordingVenue
from venue.account import is_listed, look_up_order, read_fills, read_state
from venue.pauses import pauses

T = TypeVar("T")
Wire = dict[str, Any]
AGENT_NAME = "conformance"
COOLING_DOWN = "pending agent removal"
_COOL_DOWN_TRIES = 10
HOUR_MS = 3_600_000
ORDER_USD = 15  # The venue's minimum is 10.


def shown(value: object) -> str:
    return msgspec.json.encode(value.raw if isinstance(value, Status) else value).decode()


def placing(*orders: Wire, grouping: str = "na") -> Wire:
    return {"type": "order", "orders": list(orders), "grouping": grouping}


def status_of(answer: Answer) -> Status:
    return statuses_of(answer)[0]


def cannot_set_up(what: str, said: object) -> MandateError:
    return MandateError("venue-refused", f"could not {what}: {shown(said)}")


class Probe:
    def __init__(
        self,
        venue: RecordingVenue,
        owner: ThrowawayKey,
        catalog: Catalog,
        perp: Perp,
        patience_seconds: float,
    ) -> None:
        self.venue, self.owner, self.catalog, self.perp = venue, owner, catalog, perp
        self.patience_seconds = patience_seconds
        self.user = owner.address.lower()
        self.agent = ThrowawayKey.random()
        self.mark = Decimal(0)
        # What may be at the venue, noted before it is sent. The clean-up does not trust reads.
        self.agent_names: set[str] = set()
        self.cloids: list[str] = []
        self.has_traded = False
        self.first_asset_data: AssetData | None = None
        self._offset_ms = self._nonce = 0

    async def look_at_market(self) -> AssetData:
        data = await self.ask("activeAssetData", AssetData, coin=self.perp.name)
        if not data.mark_px:
            raise cannot_set_up(f"read the mark of {self.perp.name}", data)
        self.mark, self.first_asset_data = data.mark_px, self.first_asset_data or data
        return data

    async def set_clock(self) -> int:
        """Returns how far the venue's clock is ahead of ours, in milliseconds."""
        _, venue_ms = await read_state(self.venue, self.user)
        self._offset_ms = venue_ms - time.time_ns() // 1_000_000
        return self._offset_ms

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000 + self._offset_ms

    def nonce(self) -> int:
        self._nonce = max(self._nonce + 1, self.now_ms())
        return self._nonce

    async def ask(self, kind: str, shape: type[T], **arguments: Any) -> T:
        return await self.venue.info(kind, shape, user=self.user, **arguments)

    async def until(self, read: Callable[[], Awaitable[T | None]], otherwise: str) -> T:
        """Reads until the result is true, since the venue's reads may lag behind its answers."""
        async for _ in self.tries():
            if found := await read():
                return found
        raise NotHeld(f"{otherwise} after {self.patience_seconds:g} s")

    async def tries(self) -> AsyncIterator[None]:
        """Yields at once, and again after each pause until the patience is spent."""
        waited = 0.0
        for pause in pauses(0.05, 3):
            yield
            if waited >= self.patience_seconds:
                return
            await asyncio.sleep(pause)
            waited += pause

    def size_worth(self, usd: int | Decimal) -> Decimal:
        lot = Decimal(1).scaleb(-self.perp.size_decimals)
        return (usd / self.mark).quantize(lot, ROUND_CEILING)

    def price(self, percent: int) -> Decimal:
        """This far above the mark, or below it."""
        return self.perp.on_tick(self.mark * (100 + percent) / 100, True)

    def order(
        self,
        is_buy: bool,
        price: Decimal,
        size: Decimal | None = None,
        *,
        tif: str = "Gtc",
        stop_at: Decimal | None = None,
        reduce_only: bool = False,
    ) -> Wire:
        kind: Wire = {"limit": {"tif": tif}}
        if stop_at:
            kind = {"trigger": {"isMarket": True, "triggerPx": plain(stop_at), "tpsl": "sl"}}
        self.cloids.append(cloid := f"0x{secrets.token_hex(16)}")
        self.has_traded = True
        amounts = {"p": plain(price), "s": plain(size or self.size_worth(ORDER_USD))}
        return {"a": self.perp.asset, "b": is_buy, **amounts, "r": reduce_only, "t": kind} | {
            "c": cloid
        }

    def far_bid(self) -> Wire:
        return self.order(True, self.price(-20))

    async def send(
        self, action: Wire, key: ThrowawayKey | None = None, expires_ms: int | None = None
    ) -> Answer:
        body = (key or self.agent).sign_action(action, self.nonce(), expires_ms)
        return await self.venue.exchange(body)

    async def place(self, order: Wire) -> Status:
        return status_of(await self.send(placing(order)))

    async def rest(self) -> tuple[int, Wire]:
        match await self.place(order := self.far_bid()):
            case Status(kind="resting", oid=int(oid)):
                return oid, order
            case status:
                raise cannot_set_up("place a resting order", status)

    async def trade(self, is_buy: bool, size: Decimal | None = None) -> tuple[int, Decimal]:
        """The oid of a market order, and the size that it filled."""
        order = self.order(is_buy, self.price(5 if is_buy else -5), size, tif="Ioc")
        match await self.place(order):
            case Status(kind="filled", oid=int(oid), size=filled):
                return oid, filled
            case Status(kind="error", text=text) if "could not immediately match" in text:
                raise NotChecked(f"nobody trades {self.perp.name} near its mark; try --market")
            case status:
                raise cannot_set_up("trade", status)

    async def cancel(self, oid: int) -> Status:
        action = {"type": "cancel", "cancels": [{"a": self.perp.asset, "o": oid}]}
        return status_of(await self.send(action))

    async def open_orders(self) -> list[VenueOrder]:
        return await self.ask("frontendOpenOrders", list[VenueOrder])

    async def listed_with(self, oid: int) -> list[VenueOrder]:
        """A list of the open orders that is new enough to hold this one."""

        async def read() -> list[VenueOrder] | None:
            orders = await self.open_orders()
            return orders if any(order.oid == oid for order in orders) else None

        return await self.until(read, f"order {oid} is not among the open orders")

    async def copies_of(self, order: Wire) -> int:
        """How often an order rests, by a list that holds a later order and so cannot be too old."""
        later, _ = await self.rest()
        return sum(found.cloid == order["c"] for found in await self.listed_with(later))

    async def ended(self, name: int | str) -> OrderUpdate:
        async def read() -> OrderUpdate | None:
            update = await look_up_order(self.venue, self.user, name)
            return None if update is None or update.is_live else update

        return await self.until(read, f"orderStatus does not show order {name} as ended")

    async def fills_of(self, sizes: dict[int, Decimal]) -> list[Fill]:
        """The fills of these oids, once they add up to these sizes."""

        async def read() -> list[Fill] | None:
            fills = await read_fills(self.venue, self.user, self.now_ms() - HOUR_MS // 12)
            ours = [fill for fill in fills if fill.oid in sizes]
            found = {oid: sum(fill.sz for fill in ours if fill.oid == oid) for oid in sizes}
            return ours if found == sizes else None

        return await self.until(read, "the listed fills do not add up to what was filled")

    async def position(self) -> tuple[Decimal, int]:
        """Its size, and the time on the reading."""
        state, at_ms = await read_state(self.venue, self.user)
        held = state.positions.get(self.perp.name)
        return held.szi if held else Decimal(0), at_ms

    async def position_after(self, time_ms: int) -> Decimal:
        async def read() -> tuple[Decimal] | None:
            size, at_ms = await self.position()
            return (size,) if at_ms > time_ms else None

        return (await self.until(read, "no position reading is dated after the fill"))[0]

    def approval(self, agent: Address, name: str, until_ms: int | None) -> Wire:
        self.agent_names.add(name)
        data = agent_approval(Network.TESTNET, agent, name, until_ms, self.nonce())
        return self.owner.sign_typed(data).exchange_body()

    async def past_cool_down(self, body: Callable[[], Wire]) -> Answer:
        """The venue refuses approvals for some seconds after an agent was removed."""
        for _ in range(_COOL_DOWN_TRIES):
            if not (answer := await self.venue.exchange(body())).says(COOLING_DOWN):
                break
            await asyncio.sleep(1)
        return answer

    async def until_listed(self, agent: Address) -> None:
        await self.until(lambda: is_listed(self.venue, self.user, agent), "the key is not listed")

    async def approve(self, agent: Address, name: str, until_ms: int, waits: bool = True) -> None:
        """Each try is signed afresh, since a refusal may use up its nonce."""
        answer = await self.past_cool_down(lambda: self.approval(agent, name, until_ms))
        if answer.status != "ok":
            raise NotHeld(f"the approval got {shown(answer.response)}")
        if waits:
            await self.until_listed(agent)

    async def new_agent(self, term_ms: int = HOUR_MS) -> None:
        key = ThrowawayKey.random()
        await self.approve(key.address, AGENT_NAME, self.now_ms() + term_ms)
        self.agent = key
