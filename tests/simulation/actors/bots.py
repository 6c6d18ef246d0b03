"""Two well-behaved bots. Neither minds the limits, so each keeps pressing against them."""

import asyncio
from contextlib import suppress

import aiohttp

from tests.simulation.actors import orders
from tests.simulation.actors.client import Client
from tests.simulation.machine.computer import GUARDIAN_URL
from tests.simulation.oracle import assumptions, exits
from tests.simulation.oracle.records import may_be_unrecorded


class MarketMaker(Client):
    """Keeps a quote on each side, and modifies it back to full size without watching for fills."""

    seconds_between_steps = 3

    def __init__(self, world, name):
        super().__init__(world, name)
        self._quotes = {}  # By coin and side, the oid if it is known, and the cloid.

    async def step(self):
        coin, is_buy = self.coin(), self.chance(0.5)
        if self.chance(0.08):
            await self.exit(coin)
        elif (coin, is_buy) not in self._quotes:
            await self._quote(coin)
        elif self.chance(0.15) and self.may_exit():
            oid, cloid = self._quotes.pop((coin, is_buy))
            by_oid = oid and self.chance(0.5)
            action = orders.cancel(coin, oid) if by_oid else orders.cancel_by_cloid(coin, cloid)
            await self.send(action, cancels=oid if by_oid else cloid)
        elif self.chance(0.04) and self.may_exit():
            await self._cancel_all(coin)
        else:
            await self._modify(coin, is_buy)

    async def _cancel_all(self, coin):
        """As real bots do, it names every order in the market, whoever placed it."""
        record = self.record
        oids = [oid for oid, order in record.account.open.items() if order.market.name == coin]
        quotes = [self._quotes.pop((coin, side), [None])[0] for side in (True, False)]
        if (own := [oid for oid in quotes if oid in oids]) and len(oids) < 40:
            await self.send(orders.cancel(coin, own[0], *set(oids) - {own[0]}), cancels=own[0])

    def _new_quote(self, coin, is_buy, cloid):
        price = self.price(coin, is_buy, -self.random.choice((0.05, 0.2, 1)))
        tif = self.random.choice(("Gtc", "Alo"))
        return self.order(coin, is_buy, price, self.size(coin, 0.5), tif=tif, cloid=cloid)

    async def _quote(self, coin):
        sides = [is_buy for is_buy in (True, False) if (coin, is_buy) not in self._quotes]
        sides = self.random.sample(sides, self.random.randint(1, len(sides)))
        quotes = [self._new_quote(coin, is_buy, self.new_cloid()) for is_buy in sides]
        answer = await self.send(orders.place(*quotes))
        for quote, oid in zip(quotes, orders.resting_oids(answer), strict=False):
            if oid:
                self._quotes[coin, quote["b"]] = oid, quote["c"]
        await self.lower_leverage_if_told(coin, answer)

    async def _modify(self, coin, is_buy):
        oid, cloid = self._quotes[coin, is_buy]
        new = self._new_quote(coin, is_buy, cloid if self.chance(0.4) else self.new_cloid())
        change = {"oid": oid if oid and self.chance(0.7) else cloid, "order": new}
        action = {"type": "batchModify", "modifies": [change]}
        if self.chance(0.25):
            action = {"type": "modify", **change}
        answer = await self.send(action | {"a": True} if self.chance(0.1) else action)
        new_oid = next(iter(orders.resting_oids(answer)), None)
        if new_oid or answer == {"status": "ok", "response": {"type": "default"}}:
            self._quotes[coin, is_buy] = new_oid, new["c"]
        elif oid not in self.record.account.open:
            del self._quotes[coin, is_buy]


class Guest(Client):
    """Leaves a bid far under the market, and may lose its place in the home."""

    is_polite = False

    async def step(self):
        if self.chance(0.2):
            await self.rest_a_bid(self.coin())


class TrendBot(Client):
    """Adds to one side at the market, with stops, and reads before an exit as Freqtrade does."""

    seconds_between_steps = 5

    def __init__(self, world, name):
        super().__init__(world, name)
        self._is_long = self.chance(0.5)
        self._last_oid, self._last_oid_at = None, 0

    async def step(self):
        coin, roll = self.coin(), self.random.random()
        held = self.record.size_held(coin)
        if roll < 0.22 and self.may_exit():
            await self.exit(coin)
            self._is_long ^= self.chance(0.3)
        elif roll < 0.3 and held:
            stop = orders.place(self._stop(coin, held > 0, abs(held)))
            self._note_order(await self.send(stop, coin=coin))
        else:
            await self._enter(coin, self._is_long)
            if self.chance(0.4):
                await self.look(coin)

    async def _enter(self, coin, is_buy):
        size, price = self.size(coin, 0.5), self.price(coin, is_buy, 1)
        if self.chance(0.1):  # A breakout entry, which waits for its trigger.
            trigger = self.price(coin, is_buy, 0.3)
            action = orders.place(self.order(coin, is_buy, price, size, trigger=trigger))
        else:
            entry = self.order(coin, is_buy, price, size, tif=self.random.choice(("Ioc", "Gtc")))
            action = orders.place(entry)
            if self.chance(0.5):
                action = orders.place(entry, self._stop(coin, is_buy, size), grouping="normalTpsl")
        self._note_order(answer := await self.send(action))
        await self.lower_leverage_if_told(coin, answer)

    def _note_order(self, answer):
        match answer:
            case {"response": {"data": {"statuses": [{"resting": order} | {"filled": order}, *_]}}}:
                self._last_oid, self._last_oid_at = order["oid"], self.record.now()

    def _was_last_order_unrecorded(self):
        order = self.record.account.orders[self._last_oid]
        is_forgotten = self.record.most("ledger-lost", self._last_oid_at, self.record.now())
        return is_forgotten or may_be_unrecorded(self.record, self.record.placed_at(order))

    def _stop(self, coin, is_long, size):
        away = self.random.choice((0.5, 2))
        price, trigger = (
            self.price(coin, not is_long, away + 8),
            self.price(coin, not is_long, away),
        )
        more = {"reduces": True, "trigger": trigger, "cloid": self.new_cloid()}
        return self.order(coin, not is_long, price, size, **more)

    async def listen_to_prices(self):
        asked_at, has_heard = self.record.now(), False
        await self.wait_for_port()
        with suppress(aiohttp.ClientError, OSError):
            async with (
                asyncio.timeout(assumptions.READ_WITHIN),
                self.session.ws_connect(GUARDIAN_URL + "/ws") as socket,
            ):
                await socket.send_json({"method": "subscribe", "subscription": {"type": "allMids"}})
                async for frame in socket:
                    if has_heard := '"mids"' in str(frame.data):
                        break
        exits.judge_feed(self.record, self.name, asked_at, has_heard)

    async def exit(self, coin):
        user, dex = self.record.account.address, coin.rpartition(":")[0]
        reads = [("allMids", {"dex": dex}), ("clearinghouseState", {"user": user, "dex": dex})]
        if self.record.fills[coin] and self.record.fills[coin][-1].at < self.record.now() - 30:
            reads += [("l2Book", {"coin": coin})] * bool(self.record.size_held(coin))
        if self._last_oid:
            reads.append(("orderStatus", {"user": user, "oid": self._last_oid}))
        is_unknown = self._last_oid and self._was_last_order_unrecorded()
        for kind, arguments in self.random.sample(reads, self.random.randint(0, 2)):
            await self.read_before_exit(
                kind, is_unknown=is_unknown and "oid" in arguments, **arguments
            )
        await super().exit(coin)
