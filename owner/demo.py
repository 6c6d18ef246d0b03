"""The demo: the real code, on the practice venue, with a throwaway wallet."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import aiohttp
import msgspec

from agentkey.clients import add_client
from guardian.service import Options, run_guardian
from journal.reading import ledger_path, stored_rows, verify_chain
from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import Network, Terms
from mandate.verification import verify
from owner.ceremony.draft import CeremonyOptions
from owner.ceremony.flow import run_ceremony
from owner.ceremony.wallets import Wallet
from owner.context import Context
from signer.kinds import Item
from signer.offline import SoftwareWallet, read_request
from signer.pairing import Account, accounts_in
from signer.qr import write_gif
from signer.request import Ask, match_answer, request_ur
from signer.sources import read_sources
from signer.ur import UR
from venue.account import read_state
from venue.client import Venue
from venue.practice.server import PracticeVenue

_LIMITS = {
    "markets": "btc eth",
    "max_order_usd": "$100",
    "max_position_usd": "500",
    "max_position_total_usd": "500",
    "max_loss_usd": "10",
}
_STORY = (
    ("buy 50 USD of BTC", "/v1/orders", {"market": "BTC", "side": "buy", "usd": "50"}, 200),
    ("buy 5,000 USD of BTC", "/v1/orders", {"market": "BTC", "side": "buy", "usd": "5000"}, 403),
    ("close the position", "/v1/close", {"market": "BTC"}, 200),
    ("buy 100 USD of BTC", "/v1/orders", {"market": "BTC", "side": "buy", "usd": "100"}, 200),
)
_AFTER_THE_LOSS = (("buy 50 USD of BTC", "/v1/orders", _STORY[0][2], 403),)
_Step = tuple[str, str, dict[str, str], int]  # The wish, the route, the body, the status expected.


class _ThrowawayWallet(Wallet):
    """All that passes between it and the ceremony passes as pictures of QR codes."""

    def __init__(self, context: Context, folder: Path) -> None:
        super().__init__(context)
        self._key, self._picture = SoftwareWallet.random(), folder / "code.gif"

    def pair(self, owner: Address | None) -> Account:
        account = accounts_in([self._shown(self._key.sync_ur())])[0]
        self.context.say(f"1. A throwaway wallet, {account.address}, pairs by QR code.")
        self.context.say("2. A new key is sealed under a password, and these terms are drafted:")
        return account

    def sign(self, ask: Ask, name: str, step: int, total: int) -> Signed:
        answer = self._key.answer(read_request(self._shown(request_ur(ask))))
        self.context.say(
            f"   The wallet scans request {step} of {total}, signs, and answers by QR."
        )
        return match_answer(self._shown(answer), [ask])[1]

    def _shown(self, ur: UR) -> Item:
        write_gif(self._picture, ur)
        return read_sources([str(self._picture)])[0]


async def run_demo(context: Context, folder: Path) -> dict[str, Any]:
    """`context` has an empty home. Its venue becomes a practice venue that runs in this call."""
    home = context.home
    async with PracticeVenue(port=0) as venue:
        context.named_url = venue.url
        chosen = CeremonyOptions(limits=_LIMITS, network=Network.TESTNET, yes=True)
        wallet = _ThrowawayWallet(context, folder)
        await asyncio.to_thread(run_ceremony, context, "new", chosen, wallet)
        exported = msgspec.json.encode(home.require_current().to_json(with_key=False))
        terms = verify(exported, home.identity().owner).terms
        context.say("\n3. The exported mandate verifies against the wallet's address.")
        options = Options(
            venue_url=venue.url,
            port=0,
            requests_per_minute=None,
        )
        async with run_guardian(home, context.password.existing(), options) as guardian:
            context.say("4. The guardian unseals the key. It lowers BTC to 3x before any opening.")
            secret = add_client(home, "demo-bot")
            context.say("5. A bot asks it to:")
            answers = await _trade(context, guardian.url, secret, _STORY)
            await _lose(context, venue, terms)
            answers += await _trade(context, guardian.url, secret, _AFTER_THE_LOSS)
    entries, _ = verify_chain(stored_rows(ledger_path(home)))
    context.say(f"7. The journal holds all of it: {entries} entries, and its chain verifies.")
    return {"owner": terms.owner, "agent": terms.agent, "orders": answers, "entries": entries}


async def _lose(context: Context, practice: PracticeVenue, terms: Terms) -> None:
    context.say("6. BTC falls by 15%, which takes the loss past the limit of 10 USD.")
    practice.control({"marks": {"BTC": "85000"}})
    async with Venue(practice.url) as venue:
        for _ in range(300):
            if not (await read_state(venue, terms.account))[0].positions:
                context.say("   The guardian closes the position by itself. The bot then asks to:")
                return
            await asyncio.sleep(0.1)
    raise MandateError("demo-failed", "the position was not closed", "please report this")


async def _trade(context: Context, url: str, secret: str, story: Sequence[_Step]) -> list[Any]:
    answers = []
    async with aiohttp.ClientSession(url) as bot:
        for wish, path, body, expected in story:
            headers = {"Authorization": f"Bearer {secret}", "Idempotency-Key": uuid4().hex}
            async with bot.post(path, json=body, headers=headers) as response:
                answers.append(answer := await response.json())
            if error := answer.get("error"):
                said = f"refused, {error['code']}: {error['message']}"
            else:
                kind = "exit" if path == "/v1/close" else "order"
                said = f"{kind} accepted, {answer['filled_size']} BTC at {answer['average_price']}"
            if response.status != expected:
                raise MandateError("demo-failed", f"{wish}: {said}", "please report this")
            context.say(f"   {wish:<22} {said}")
    return answers
