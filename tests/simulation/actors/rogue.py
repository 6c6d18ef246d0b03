"""A client that breaks each rule, races itself, and takes all that it can of what is shared."""

import asyncio
from contextlib import AsyncExitStack, suppress
from decimal import Decimal

import aiohttp

from tests.simulation.actors import orders
from tests.simulation.actors.client import Client
from tests.simulation.machine.computer import GUARDIAN_URL
from tests.simulation.oracle.asks import GUARDIANS_CLOID_PREFIX, names_in
from tests.simulation.oracle.record import DAY_MS
from venue.practice import allowance

STRANGER = "0x" + "12" * 20
_TO_THE_LAST_ONE = (100, 50, 25, 12, 6, 3, 2, 1)  # Batches that use up any remainder.


class Rogue(Client):
    is_polite = False
    seconds_between_steps = 6

    async def step(self):
        coin, is_buy = self.coin(), self.chance(0.5)
        trick = self.random.choice((self._break_a_rule, self._break_a_rule, self._race, self._copy))
        await trick(coin, is_buy)
        await self._meddle()
        if self.name in self.record.walls:
            await self._skimp_on_a_stop(coin, is_buy)

    async def _meddle(self):
        """Cancels or replaces any open order, whoever placed it."""
        if not (found := list(self.record.account.open.values())):
            return
        order = self.random.choice(found)
        coin, cloid = order.market.name, order.spec.c
        size = self.size(coin, 0.1, 0.2)
        new = self._opening(coin, order.spec.b, -1, size, cloid=self.new_cloid())
        change = {"oid": cloid if cloid and self.chance(0.5) else order.oid, "order": new}
        actions = [orders.cancel(coin, order.oid), {"type": "batchModify", "modifies": [change]}]
        actions += [orders.cancel_by_cloid(coin, cloid)] * bool(cloid)
        await self.send(self.random.choice(actions))

    async def _skimp_on_a_stop(self, coin, is_buy):
        entry = self._opening(coin, is_buy, size=self.size(coin, 0.2, 0.4), tif="Ioc")
        size = Decimal(entry["s"]) if self.chance(0.7) else self.size(coin, 0.1, 0.15)
        away = self.random.choice((1, 2.9, 3.5, 6))
        price, trigger = self.price(coin, not is_buy, away + 5), self.price(coin, not is_buy, away)
        stop = orders.order(coin, not is_buy, price, size, reduces=True, trigger=trigger)
        await self.send(orders.place(entry, stop, grouping="normalTpsl"))

    def _opening(self, coin, is_buy, percent_through=1, size=None, **more):
        price = self.price(coin, is_buy, percent_through)
        return self.order(coin, is_buy, price, size or self.size(coin), **more)

    async def _break_a_rule(self, coin, is_buy):
        now_ms, plain = self.record.unix_ms(), orders.place(self._opening(coin, is_buy))
        live = [order.spec.c for order in self.record.account.open.values() if order.spec.c]
        taken = [cloid for cloid in live if not cloid.startswith(GUARDIANS_CLOID_PREFIX)]
        reserved = GUARDIANS_CLOID_PREFIX + self.new_cloid()[10:]

        def opening(*arguments, **more):
            return orders.place(self._opening(*arguments, **more)), {}

        action, envelope = self.random.choice(
            (
                (plain, {"nonce": now_ms - 3 * DAY_MS}),
                (plain, {"expires": now_ms - 60_000}),
                (plain, {"vault": STRANGER}),
                (plain | {"builder": {"b": STRANGER, "f": 10}}, {}),
                (plain | {"builder": {"b": STRANGER, "f": 0}}, {}),
                opening(coin, is_buy, cloid=reserved),
                opening(coin, is_buy, cloid=taken[-1] if taken else None),
                opening("SOL", is_buy),
                opening(coin, is_buy, 9),
                opening(coin, is_buy, size=self.size(coin, 1.02, 1.3)),
                opening(coin, False, 1.9, size=self.size(coin, 1.005, 1.015)),
                (orders.set_leverage(coin, 20), {}),
                ({"type": "scheduleCancel"}, {}),
            )
        )
        await self.send(action, **envelope)

    async def _race(self, coin, is_buy):
        """Several openings at once, or in one batch, which must not share the same headroom."""
        percent = self.random.choice((1, -0.5))
        batch = [self._opening(coin, is_buy, percent, cloid=self.new_cloid()) for _ in range(4)]
        if self.chance(0.3):
            await self.send(orders.place(*batch[: self.random.randint(2, 4)]))
        else:
            await asyncio.gather(*(self.send(orders.place(each)) for each in batch))

    async def _copy(self, coin, is_buy):
        """One signed request, sent twice at once and once more later."""
        action = orders.place(self._opening(coin, is_buy, size=self.size(coin, 0.1, 0.3)))
        body = self._key.request(action, self.record.unix_ms())
        self.world.asks.add(self.name, names_in(action))
        await asyncio.gather(*(self.call("POST", "/exchange", body) for _ in range(2)))
        await asyncio.sleep(self.random.uniform(0, 15))
        await self.call("POST", "/exchange", body)

    async def _flood(self, send_one, count, at_once=8):
        for _ in range(count // at_once):
            await asyncio.gather(*(send_one() for _ in range(at_once)))
            await asyncio.sleep(0.05)

    async def flood_cancels(self):
        """A batch of 40 weighs 2, so these come to more than the venue's minute."""
        body = orders.cancel(self.coin(), *range(1, self.random.choice((41, 81))))

        async def send_one():
            request = self._key.request(body, 0, nonce=next(nonces))
            await self.call("POST", "/exchange", request)

        nonces = iter(range(self.record.unix_ms(), 2**63))
        await self._flood(send_one, 1300 // (1 + len(body["cancels"]) // 40))

    async def flood_exit_orders(self):
        """Reduce-only orders that the venue rejects still spend the account's allowance."""
        coin, account = self.coin(), self.record.account
        left = allowance.cap(account) - account.actions_used
        batches = left // 200 + 1 if left < 10**4 else 2
        for count in (200,) * batches + _TO_THE_LAST_ONE:
            is_buy = self.record.size_held(coin) >= 0
            await self._send_many(coin, is_buy, -5, count, tif="Ioc", reduces=True)

    async def hoard_open_orders(self):
        """More resting exits than the venue lets an account have."""
        coin = self.coin()
        if not self.record.size_held(coin):
            await self.send(orders.place(self._opening(coin, True, tif="Ioc")))
        for count in (200,) * 5 + _TO_THE_LAST_ONE:
            is_buy = self.record.size_held(coin) < 0
            trigger = self.price(coin, is_buy, 35)
            await self._send_many(coin, is_buy, 38, count, reduces=True, trigger=trigger)

    async def _send_many(self, coin, is_buy, percent_through, count, **more):
        price, size = self.price(coin, is_buy, percent_through), self.size(coin, 0.1, 0.2)
        cloids = (self.new_cloid() for _ in range(count))
        batch = (orders.order(coin, is_buy, price, size, cloid=cloid, **more) for cloid in cloids)
        await self.send(orders.place(*batch))

    async def flood_reads(self):
        """Dear queries to spend the clients' share, then the very ones that an exit needs."""
        user = self.record.account.address
        await self._flood(lambda: self._read("userRole", user=user), 24)
        await self._flood(lambda: self._read("meta"), 8)
        for _ in range(self.random.randint(10, 25)):
            await asyncio.gather(
                self._read("allMids"),
                self._read("l2Book", coin=self.random.choice(("BTC", "ETH", "SOL", "APT"))),
                self._read("orderStatus", user=user, oid=self.random.getrandbits(30)),
                self._read("clearinghouseState", user=user),
                self._read("orderStatus", user=user, oid=self.random.getrandbits(30)),
            )
            await asyncio.sleep(0.5)

    async def _read(self, kind, **arguments):
        await self.call("POST", "/info", {"type": kind, **arguments})

    async def hog_websockets(self, stack: AsyncExitStack):
        """Opens more than the venue allows an address, and never reads from them."""
        await self.wait_for_port()
        for index in range(12):
            with suppress(aiohttp.ClientError, OSError):
                socket = await self.session.ws_connect(GUARDIAN_URL + "/ws")
                transport = socket._response.connection.transport
                stack.callback(_abort, transport, socket)
                transport.pause_reading()
                for coin in ("BTC", "ETH", "SOL", "APT") if index == 0 else ():
                    subscription = {"type": "l2Book", "coin": coin}
                    await socket.send_json({"method": "subscribe", "subscription": subscription})


def _abort(transport, socket):
    """Takes the socket only to keep it alive, since aiohttp closes one that is collected."""
    transport.abort()
