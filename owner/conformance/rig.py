"""A real guardian for the throwaway account, in a home that is then deleted."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import aiohttp

from agentkey.clients import add_client
from agentkey.home import Home
from guardian.service import Options, run_guardian
from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.terms import Network
from owner.ceremony.draft import CeremonyOptions
from owner.ceremony.flow import run_ceremony
from owner.ceremony.wallets import Wallet
from owner.conformance.clean_up import revoke
from owner.conformance.outcome import NotChecked, require
from owner.conformance.probe import Probe, Wire, shown
from owner.conformance.transcript import to_the_end
from signer.request import Ask
from venue.weights import NO_LIMIT

T = TypeVar("T")
_LIMITS = {
    "max_loss_usd": "20",
    "max_order_usd": "100",
    "max_position_usd": "200",
    "max_position_total_usd": "200",
    "max_daily_loss_usd": "none",
    "max_leverage": "3",
    "max_daily_orders": "100",
    "max_daily_notional_usd": "1000",
}


class _Password:
    file: Path | None = None

    def __init__(self) -> None:
        self._text = secrets.token_hex(16)

    def is_at_hand(self) -> bool:
        return True

    def existing(self, prompt: str = "") -> str:
        return self._text

    def new(self) -> str:
        return self._text


class _Unattended:
    """The `Context` of owner's tools that nobody watches. It keeps the last result."""

    interactive = False

    def __init__(self, home: Home, url: str) -> None:
        self.home, self.password, self.result = home, _Password(), ""
        self.named_url: str | None = url

    def say(self, text: str) -> None:
        pass

    warn = say

    def done(self, result: dict[str, Any], text: str) -> None:
        self.result = text

    def ask(self, *question: Any, **details: Any) -> Any:
        raise MandateError("unexpected-question", "a tool asked a question", "please report this")

    ask_network = confirm = read_line = ask


class _OwnerWallet(Wallet):
    def __init__(self, context: _Unattended, probe: Probe) -> None:
        super().__init__(context)
        self._probe = probe

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed:
        self._probe.agent_names.add(self.context.home.identity().agent_name)
        return self._probe.owner.sign_typed(ask.data)


class Rig:
    def __init__(self, probe: Probe, folder: Path) -> None:
        self._probe = probe
        self.context = _Unattended(Home(folder / "home"), probe.venue.url)

    async def run(self, tool: Callable[..., T], *arguments: Any) -> T:
        """Runs one of the owner's tools, which each start an event loop of their own."""
        return await to_the_end(asyncio.to_thread(tool, self.context, *arguments))

    async def ceremony(self, kind: Literal["new", "rotate"], **limits: str) -> None:
        owner = self._probe.owner.address
        chosen = CeremonyOptions(
            limits=limits, owner=owner, network=Network.TESTNET, days=1, yes=True
        )
        await self.run(run_ceremony, kind, chosen, _OwnerWallet(self.context, self._probe))

    @asynccontextmanager
    async def guarding(self) -> AsyncIterator[None]:
        home, venue = self.context.home, self._probe.venue
        options = Options(
            venue_url=venue.url,
            port=0,
            weight_per_minute=venue.weight_per_minute or NO_LIMIT,
            requests_per_minute=None,
        )
        async with run_guardian(home, self.context.password.existing(), options) as guardian:
            headers = {"Authorization": f"Bearer {add_client(home, secrets.token_hex(4))}"}
            async with aiohttp.ClientSession(guardian.url, headers=headers) as self._bot:
                await self._probe.until(self._can_open, "the guardian still refuses to open")
                yield

    async def _can_open(self) -> bool:
        return "error" not in await self.call("POST", "/v1/orders?preview=true", self.buy())

    def buy(self, **fields: str) -> Wire:
        return {"market": self._probe.perp.name, "side": "buy", "usd": "30", **fields}

    async def call(self, method: str, path: str, body: Wire | None = None) -> Wire:
        async def request() -> Wire:
            headers = {"Idempotency-Key": secrets.token_hex(16)}
            async with self._bot.request(method, path, json=body, headers=headers) as response:
                return dict(await response.json())

        self._probe.venue.record(f"guardian {path}", shown(answer := await to_the_end(request())))
        return answer

    async def must(self, method: str, path: str, body: Wire | None = None) -> Wire:
        error = (answer := await self.call(method, path, body)).get("error")
        if "could not immediately match" in shown(error):
            raise NotChecked(f"nobody trades {self._probe.perp.name} near its mark; try --market")
        require(not error, f"{method} {path} got {shown(error)}")
        return answer


@asynccontextmanager
async def mandated(probe: Probe) -> AsyncIterator[Rig]:
    """The guardian and the owner's tools have their own clients, so they get most of a minute."""
    venue, names = probe.venue, set(probe.agent_names)
    await venue.make_room(most := (venue.weight_per_minute or 0) * 6 // 10)
    probe.has_traded = True
    with tempfile.TemporaryDirectory() as folder:
        try:
            rig = Rig(probe, Path(folder))
            await rig.ceremony("new", **_LIMITS, markets=probe.perp.name)
            yield rig
        finally:
            venue.book(most)
            for name in probe.agent_names - names:  # An account has room for three agents.
                if (await revoke(probe, name)).status == "ok":
                    probe.agent_names.remove(name)
