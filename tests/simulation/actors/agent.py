"""A well-behaved client of the plain JSON API."""

import asyncio
from decimal import Decimal

from tests.simulation.actors.client import Client
from tests.simulation.oracle import asks as names
from tests.simulation.oracle import exits
from venue.practice.markets import ASSET_IDS, BY_NAME


class Agent(Client):
    seconds_between_steps = 6

    def __init__(self, world, name):
        super().__init__(world, name)
        self._resting = []

    async def step(self):
        coin, roll = self.coin(), self.random.random()
        is_held = bool(self.record.size_held(coin))
        if roll < 0.1:
            paths = ("/v1/state", "/v1/state", f"/v1/markets/{coin}?candles=3", "/v1/fills")
            await self.call("GET", self.random.choice(paths), headers=self._headers())
        elif roll < 0.22 and is_held:
            has_a_half = abs(self.record.agents_part(coin)) >= 2 * BY_NAME[coin].lot
            await self.exit(coin, **{"percent": "50"} if self.chance(0.4) and has_a_half else {})
        elif roll < 0.45 and is_held:
            await asyncio.gather(*(self.move_stops(coin) for _ in range(1 + self.chance(0.2))))
        elif roll < 0.55 and self._resting:
            await self._cancel(self._resting.pop(0))
        else:
            await self._open(coin, self.chance(0.5))

    async def exit(self, coin, **more):
        asked, body = [names.close_name(ASSET_IDS[coin])], {"market": coin, **more}
        asked_at = self.record.now()
        answer = await self._ask(asked, "POST", "/v1/close", body, coin=coin)
        if answer and answer.get("cloid"):
            lot, share = BY_NAME[coin].lot, Decimal(body.get("percent", 100)) / 100
            exits.judge_close_size(self.record, coin, asked_at, answer, share, lot)

    async def move_stops(self, coin):
        asset, is_long = ASSET_IDS[coin], self.record.size_held(coin) > 0
        body, asked = {"market": coin}, []
        for field, kind, side in (("stop_loss", "sl", -1), ("take_profit", "tp", 1)):
            if kind == "sl" or self.chance(0.3):
                body[field] = self.price(coin, is_long, side * self.random.uniform(1, 5))
                asked.append(names.stop_name(asset, kind, body[field]))
        if not any(map(self.world.asks.recent, asked)):
            asked.append(names.own_stops_name(self.name, asset))
            await self._ask(asked, "POST", "/v1/stops", body, coin=coin)

    async def freeze_itself(self):
        status, _ = await self.call("POST", "/v1/freeze", {}, self._headers())
        return status == 200

    async def _cancel(self, oid):
        asked, more = [names.cancel_name(oid)], {"cancels": oid}
        if self.chance(0.6) or self.record.most("ledger-lost", 0, self.record.now()):
            await self._ask(asked, "DELETE", f"/v1/orders/{oid}", None, **more)
        else:
            asked.append(names.own_openings_name(self.name))
            await self._ask(asked, "POST", "/v1/cancel", {}, **more)

    async def _open(self, coin, is_buy):
        price = self.price(coin, is_buy, -0.3)
        wire = self.order(coin, is_buy, price, self.size(coin))
        body = {"market": coin, "side": "buy" if is_buy else "sell", "size": wire["s"]}
        if self.chance(0.4):
            body |= {"price": price, "post_only": self.chance(0.5), "reason": "It looks cheap."}
        if self.chance(0.5):
            body["stop_loss"] = self.price(coin, is_buy, self.random.choice((-1, -2.5, -4)))
        answer = await self._ask([names.order_name(wire)], "POST", "/v1/orders", body)
        if answer and answer.get("status") == "resting":
            self._resting.append(answer["oid"])
        await self.lower_leverage_if_told(coin, answer)

    def _headers(self):
        return {"Authorization": f"Bearer {self.secret}"}

    async def _ask(self, asked, method, path, body, **more):
        headers = self._headers() | {"Idempotency-Key": f"{self.random.getrandbits(64):x}"}
        return await self.ask(asked, method, path, body, headers, **more)
