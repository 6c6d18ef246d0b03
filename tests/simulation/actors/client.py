"""What every client can do: call the guardian over HTTP, and tell the oracle what it asked for."""

import asyncio
from collections import deque
from contextlib import suppress

import aiohttp
import msgspec

from mandate.refusal import Rule
from tests.simulation.actors import orders
from tests.simulation.actors.websocket import Socket
from tests.simulation.machine.computer import GUARDIAN_URL
from tests.simulation.machine.network import Connector
from tests.simulation.oracle import assumptions, exits, readings, walls
from tests.simulation.oracle.asks import names_in, order_name, take_refusal
from tests.simulation.plan import SELDOM
from venue.practice.markets import BY_NAME

PATIENCE_SECONDS = 10  # As in the usual client libraries.
_RECONNECT_SECONDS = 0.05
_MEAN_UNSENT = {*map(str, Rule), "rate-limited", "venue-unreachable", "no-position", "bad-trigger"}
_POSTS = {"/exchange": "action", "/info": "info"}


def open_session(route):
    return aiohttp.ClientSession(
        connector=Connector(route, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        headers={"Content-Type": "application/json"},
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
    )


async def fetch(session, method, url, body=None, headers=None):
    """The status and the parsed answer. The status is None if no answer came."""
    data = None if body is None else msgspec.json.encode(body)
    with suppress(aiohttp.ClientError, OSError, msgspec.DecodeError):
        async with (
            asyncio.timeout(PATIENCE_SECONDS),
            session.request(method, url, data=data, headers=headers) as response,
        ):
            return response.status, msgspec.json.decode(await response.read())
    return None, None


class Client:
    is_polite = True  # Only a polite client is promised its exits.
    seconds_between_steps = 4

    def __init__(self, world, name):
        self.world, self.name, self.record = world, name, world.record
        self.random = world.random_for(name)
        self.join()
        if name in SELDOM:
            self.seconds_between_steps = 60
        self.session = open_session(world.computer.to_guardian)
        self._socket = Socket(world, self.session) if name in world.plan.posters else None
        self._acted_at = 0  # When the venue acted on its last answered action.
        self._one_step = asyncio.Lock()
        self._exits_at = deque(maxlen=assumptions.POLITE_EXITS_PER_MINUTE)

    def join(self):
        self.secret = self.world.owner.add_client(self.name)
        self._key = orders.Key(bytes.fromhex(self.secret[2:]))

    async def run(self):
        if self.name in SELDOM:
            await self.world.rest(self.random, self.seconds_between_steps)
        while True:
            async with self._one_step:
                await self.step()
            await self.world.rest(self.random, self.seconds_between_steps)

    async def hurry(self, steps):
        """Some steps in quick succession, for a fault whose danger soon passes."""
        for _ in range(steps):
            async with self._one_step:
                await self.step()
            await asyncio.sleep(self.random.uniform(0.2, 1.5))

    async def open_a_little(self):
        """So small an opening that only the loss or the day's totals can stop it."""
        coin, is_buy = self.coin(), self.chance(0.5)
        price, size = self.price(coin, is_buy, 1), self.size(coin, 0.06, 0.1)
        answer = await self.send(orders.place(self.order(coin, is_buy, price, size, tif="Ioc")))
        await self.lower_leverage_if_told(coin, answer)

    async def rest_a_bid(self, coin):
        """Returns whether it rests."""
        wire = self.order(coin, True, self.price(coin, True, -12), self.size(coin, 0.2, 0.9))
        return any(orders.resting_oids(await self.send(orders.place(wire))))

    def chance(self, probability):
        return self.random.random() < probability

    def coin(self):
        return self.random.choice(self.world.owner.limits["markets"])

    def price(self, coin, is_buy, percent_through):
        """A positive percentage crosses the mark, and a negative one rests."""
        percent = percent_through if is_buy else -percent_through
        return orders.price_near(coin, self.world.mark(coin), percent)

    def size(self, coin, least=0.3, most=1.0):
        """Between these shares of the largest order allowed."""
        usd = float(self.world.owner.limits["max_order_usd"]) * self.random.uniform(least, most)
        return orders.size_worth(coin, self.world.mark(coin), round(usd))

    def new_cloid(self):
        return f"0x{self.random.getrandbits(120):032x}"

    def order(self, coin, is_buy, price, size, **more):
        """An order that the oracle can tell from all recent ones, if need be by a few more lots."""
        while True:
            wire = orders.order(coin, is_buy, price, size, **more)
            if not self.world.asks.recent(order_name(wire)):
                return wire
            size += BY_NAME[coin].lot

    async def exit(self, coin):
        held = self.record.size_held(coin)
        through = self.random.choice((5, 5, 5, 30))
        size, price = abs(held) or self.size(coin), self.price(coin, held < 0, through)
        cloid = self.new_cloid() if self.chance(0.5) else None
        close = self.order(coin, held < 0, price, size, tif="Ioc", reduces=True, cloid=cloid)
        await self.send(orders.place(close), coin=coin)

    def may_exit(self):
        is_full = len(self._exits_at) == self._exits_at.maxlen
        return not is_full or self._exits_at[0] < self.record.now() - 60

    async def send(self, action, *, coin=None, cancels=None, **envelope):
        """Through `/exchange`. Returns the answer, or None."""
        body = self._key.request(action, self.world.computer.wall_ms(), **envelope)
        return await self.ask(
            names_in(action), "POST", "/exchange", body, coin=coin, cancels=cancels
        )

    async def ask(self, names, method, path, body, headers=None, *, coin=None, cancels=None):
        """Sends a request, and the very same again while its outcome is unknown.

        An exit names its `coin`, or the order that it `cancels`.
        """
        is_exit = bool(coin or cancels)
        if is_exit and self.is_polite and not self.may_exit():
            return None
        ask = self.world.asks.add(self.name, names)
        if is_exit and self.is_polite:
            self._exits_at.append(ask.at)
            exits.expect_exit(self.record, ask, coin=coin, cancels=cancels)
        runs_met = 0
        for copy in range(3):
            ask.sent_at, ask.is_void = self.record.now(), False
            _, answer = await self.call(method, path, body, headers)
            runs_met += self.record.most("process", ask.sent_at, self.record.now())
            ask.is_void = not runs_met
            shown = body.get("action", body) if body else ""
            self.record.tell(self.name, "asked", path, shown, "->", answer, is_detail=True)
            code = refusal_code(answer)
            ask.answered_at = min(ask.answered_at, self.record.now())
            walls.judge_answer(self.record, ask, answer)
            if code:
                self.record.count("refused", code)
            if answer is not None and code != "outcome-unknown":
                ask.was_turned_away = bool(code) and not ask.arrivals
                if copy == 0 and code in _MEAN_UNSENT:
                    take_refusal(self.record, ask)
                self._acted_at = max([self._acted_at, *ask.placed_at.values()])
                break
            await asyncio.sleep(self.random.uniform(0.5, 4))
            if is_exit and self.is_polite:  # A repeat counts towards its ten a minute.
                if not self.may_exit():
                    break
                self._exits_at.append(self.record.now())
        return answer

    async def call(self, method, path, body=None, headers=None):
        await self.wait_for_port()
        if self._socket and path in _POSTS and self.chance(0.8):
            answer = await self._socket.post(_POSTS[path], body, PATIENCE_SECONDS)
            if answer is None and path == "/info":  # The socket closes when the venue's feed drops.
                answer = await self._socket.post(_POSTS[path], body, PATIENCE_SECONDS)
            self.record.count("reached", "a post over a websocket")
            return answer and 200, answer
        return await fetch(self.session, method, GUARDIAN_URL + path, body, headers)

    async def wait_for_port(self):
        """As a client does that connects again and again while the guardian is starting."""
        computer = self.world.computer
        for _ in range(int(assumptions.READ_WITHIN / _RECONNECT_SECONDS)):
            if computer.to_guardian.is_listening or not computer.is_running:
                break
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def read(self, kind, **arguments):
        """Returns whether it was answered."""
        query, asked_at, acted_at = {"type": kind, **arguments}, self.record.now(), self._acted_at
        status, answer = await self.call("POST", "/info", query)
        self.record.tell(self.name, "read", kind, "->", status, is_detail=True)
        if status == 200:
            readings.judge_answer(self.record, self.name, query, answer, asked_at, acted_at)
        return status == 200

    async def look(self, coin):
        """Reads the mids and the positions, as the SDK does before it trades at the market."""
        user = self.random.choice((self.record.account.address, self._key.address))
        await self.read("clearinghouseState", user=user, dex=coin.rpartition(":")[0])
        await self.read("allMids", dex=coin.rpartition(":")[0])

    async def read_before_exit(self, kind, *, is_unknown=False, **arguments):
        asked_at = self.record.now()
        is_answered = await self.read(kind, **arguments)
        exits.judge_read(self.record, self.name, kind, asked_at, is_answered, is_unknown)

    async def lower_leverage_if_told(self, coin, answer):
        if refusal_code(answer) == "leverage-too-high":
            await self.send(orders.set_leverage(coin, self.world.owner.limits["max_leverage"]))


def refusal_code(answer):
    match answer:
        case {"error": {"code": code}}:
            return code
        case (
            {"status": "err", "response": text}
            | {"response": {"data": {"statuses": [{"error": text}, *_]}}}  # Over a websocket.
        ) if " " not in text.partition(":")[0]:
            return text.partition(":")[0]
    return None
