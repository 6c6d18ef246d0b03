"""The owner: amends mandates, rotates keys, edits the home, and trades past the guardian."""

import asyncio
import secrets
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from unittest import mock

from agentkey.clients import add_client
from agentkey.frozen_clients import unfreeze_client
from agentkey.home import IDENTITY, new_identity, read_grant
from agentkey.policy import POLICY
from agentkey.seal import UNSAFE_COST_FOR_TESTS, seal_new_key
from agentkey.sharing import share_markets
from mandate import Markets, Network
from mandate.approvals import Signed
from mandate.terms import MINUTE_MS
from mandate.verification import export_document
from owner.outside_trades import lift_freeze
from tests.simulation.actors import orders
from tests.simulation.actors.client import fetch, open_session
from tests.simulation.machine.computer import VENUE_URL
from tests.simulation.oracle.timeline import Timeline
from tests.simulation.plan import MARKET_LISTS
from tests.support import owner as wallet

AGENT_NAME = "simulated"


class Wallet(wallet.Owner):
    """Signs the digest itself, which is a hundred times as fast as a wallet library."""

    def __init__(self, secret):
        self.key = orders.Key(secret)
        self.address = self.key.address

    def sign(self, data):
        return Signed(data, self.key.sign(data.digest()))


class Owner:
    def __init__(self, world, home, route):
        self._world, self._record, self.home = world, world.record, home
        self.random = world.random_for("owner")
        self.wallet = Wallet(self.random.randbytes(32))
        self.limits = world.plan.limits
        self.policy = {}
        self._session, self._last_nonce = open_session(route), 0
        self._grant = self._pending = None
        self._freezes = 0  # How many reasons the owner has to leave the home frozen.

    async def begin(self, term_seconds):
        self.home.save(IDENTITY, new_identity(self.wallet.address, Network.TESTNET))
        self.home.update_identity(agent_name=AGENT_NAME)
        self._stage_key(term_seconds)
        grant, self._pending = self._pending, None
        answer = await self._post(grant.mandate.approval.exchange_body())
        assert answer["status"] == "ok", answer
        self.home.promote(grant)
        self.home.update_identity(venue_url=VENUE_URL, last_listed=grant.mandate.terms.agent)
        self._grant = grant
        self._note_in_force()

    def share_markets(self):
        self._record.outside.shared = coins = {coin for each in MARKET_LISTS for coin in each}
        share_markets(self.home, Markets.of(sorted(coins)))

    @property
    def expires_at(self):
        return self._expiry(self._grant.mandate.terms)

    @property
    def is_rotating(self):
        return self._pending is not None

    def add_client(self, name):
        with self._seeded_secrets():
            return add_client(self.home, name)

    def amend(self, **changes):
        self.limits = self.limits | changes
        old = self._grant.mandate.terms
        new = self._terms(old.agent)
        terms = replace(old, nonce=self._next_nonce(), limits=new.limits, format=new.format)
        signed = export_document(self.wallet.sign(terms.typed_data()), self._grant.mandate.approval)
        document = self._grant.to_json(with_key=True) | signed
        self._grant = read_grant(document, self.wallet.address)
        self.home.stage(self._grant)
        self.home.promote(self._grant)
        self._record.tell("the owner amends", changes)
        self._note_mandate(terms)
        self._note_in_force()

    def amend_if_free(self, **changes):
        """Also lifts the day's totals, unless `changes` sets them. Not during a rotation."""
        roomy = {"max_daily_orders": 10**5, "max_daily_notional_usd": Decimal(10**8)}
        if not self.is_rotating:
            self.amend(**roomy | changes)

    async def rotate(self, **changes):
        """Stages a new key, and has the guardian swap to it, as often as that takes."""
        if self._pending is None:
            self.limits = self.limits | changes
            self._stage_key(30 * 86_400)
            self._record.tell("the owner rotates the key", changes)
            self._record.loss.begin_rotation()
            self._note_in_force()
        agent = self._pending.mandate.terms.agent
        while True:
            reply = await self._world.computer.command(command="swap", password=wallet.PASSWORD)
            self._record.tell("the swap gets", reply and reply.get("error", "done"))
            if reply and reply.get("agent") == agent and not self.home.has("pending.json"):
                break
            await asyncio.sleep(self.random.uniform(10, 40))
        self._grant, self._pending = self._pending, None
        self._record.loss.end_rotation()
        self._note_in_force()

    def set_policy(self, policy):
        """`policy` holds limits by client, and the account's under None."""
        lines = ["version = 1"]
        walls = self._record.walls
        for client in dict.fromkeys((None, *policy, *walls)):
            lines += [f"[clients.{client}]"] * (client is not None)
            for name, value in (policy.get(client, {}) | walls.get(client, {})).items():
                key = name.removesuffix("_usd").replace("_", "-")
                lines.append(f'{key} = "{value}"')
        self.home.write(POLICY, "\n".join(lines).encode())
        self.policy = policy
        self._record.policy.set(self._record.now(), policy)
        self._record.tell("the owner sets the policy", policy)

    @contextmanager
    def freeze(self):
        self.home.freeze()
        with self.expects_freeze(), self._record.condition("frozen"):
            yield

    @contextmanager
    def expects_freeze(self):
        """The owner runs `unfreeze` once the last of these blocks has ended."""
        self._freezes += 1
        yield
        self._freezes -= 1
        if self.home.is_frozen():
            self._record.outside.see_frozen()
        if not self._freezes:
            self._record.tell("the owner unfreezes, and is shown", shown := lift_freeze(self.home))
            self._record.outside.judge_shown(shown)

    async def watch_for_freezes(self):
        random = self._world.random_for("unfreeze")
        while True:
            await asyncio.sleep(2)
            if not self._freezes and self.home.is_frozen():
                self._record.outside.judge_freeze()
                with self.freeze():
                    await asyncio.sleep(random.choice((1, 1, 5, 20)))

    @contextmanager
    def lifts_freeze_of(self, client):
        """For a block during which the client is frozen."""
        try:
            with self._record.condition(f"{client} frozen"):
                yield
        finally:
            unfreeze_client(self.home, client)

    async def act(self, action):
        """Straight at the venue, signed by the wallet."""
        return await self._post(self.wallet.key.request(action, self._record.unix_ms()))

    async def trade(self, coin, is_buy, usd, percent_through, **more):
        mark = self._world.mark(coin)
        price = orders.price_near(coin, mark, percent_through if is_buy else -percent_through)
        size = orders.size_worth(coin, mark, round(usd))
        self._record.set("owner-has-traded", 1)
        return await self.act(orders.place(orders.order(coin, is_buy, price, size, **more)))

    async def cancel(self, open_orders):
        cancels = [{"a": order.spec.a, "o": order.oid} for order in open_orders]
        if cancels:
            await self.act({"type": "cancel", "cancels": cancels})

    async def close(self, coin):
        if held := self._record.size_held(coin):
            usd = abs(held) * self._world.mark(coin) * Decimal("1.1") + 20
            await self.trade(coin, held < 0, usd, 5, tif="Ioc", reduces=True)

    async def _post(self, body):
        return (await fetch(self._session, "POST", VENUE_URL + "/exchange", body))[1]

    def _stage_key(self, term_seconds):
        with self._seeded_secrets():
            owner, cost = self.wallet.address, UNSAFE_COST_FOR_TESTS
            key = seal_new_key(wallet.PASSWORD, owner, Network.TESTNET, cost)
        ends_ms = self._record.unix_ms() + int(term_seconds * 1000) + MINUTE_MS
        terms = replace(self._terms(key.agent), expires_ms=ends_ms - ends_ms % MINUTE_MS)
        self._pending = read_grant(self.wallet.document(terms, AGENT_NAME) | {"key": key}, owner)
        self.home.stage(self._pending)
        self._note_mandate(terms)

    def _terms(self, agent):
        limits = self.limits | {"markets": ", ".join(self.limits["markets"])}
        return self.wallet.terms(agent, nonce=self._next_nonce(), **limits)

    def _next_nonce(self):
        self._last_nonce = max(self._record.unix_ms(), self._last_nonce + 2)
        return self._last_nonce

    def _note_mandate(self, terms):
        limits = self.limits | {"expires_at": self._expiry(terms), "signed_at": self._record.now()}
        timeline = self._record.mandates.setdefault(terms.agent.lower(), Timeline(limits))
        timeline.set(self._record.now(), limits)

    def _note_in_force(self):
        grants = filter(None, (self._grant, self._pending))
        agents = (grant.mandate.terms.agent.lower() for grant in grants)
        both = tuple(self._record.mandates[agent].latest for agent in agents)
        self._record.in_force.set(self._record.now(), both)
        self._record.loss.take_mandates()

    def _expiry(self, terms):
        return (terms.expires_ms - self._record.epoch_ms) / 1000

    def _seeded_secrets(self):
        random = self.random
        return mock.patch.multiple(
            secrets, randbelow=random.randrange, token_bytes=random.randbytes
        )
