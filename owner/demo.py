"""The demo: the real code, on the practice venue, with a throwaway wallet."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import uuid4

import aiohttp
import msgspec

from account.shapes import Fill
from agentkey.clients import add_client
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
# The guardian looks for modules where we do, so our own packages come first for it too.
_START = """import os, sys; sys.path[:0] = sys.argv.pop(1).split(os.pathsep)
from cli.main import main; main()"""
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
        secret = add_client(home, "demo-bot")
        async with _guardian(context) as url:
            context.say("4. The guardian unseals the key. It lowers BTC to 3x before any opening.")
            context.say("5. A bot asks it to:")
            answers = await _trade(context, url, secret, _STORY)
        context.say("6. The guardian is killed, and BTC slides by 0.1% at a time.")
        lost_usd = await _slide(venue, terms)
        context.say(
            f"   The stop that it left at the venue closes the position. The account has lost"
            f" {lost_usd:.2f} USD, and the limit is {_LIMITS['max_loss_usd']} USD."
        )
        async with _guardian(context) as url:
            context.say("7. The guardian starts again. The bot asks it to:")
            answers += await _trade(context, url, secret, _AFTER_THE_LOSS)
    entries, _ = verify_chain(stored_rows(ledger_path(home)))
    context.say(f"8. The journal holds all of it: {entries} entries, and its chain verifies.")
    result = {"owner": terms.owner, "agent": terms.agent, "orders": answers, "entries": entries}
    return result | {"lostUsd": lost_usd}


@asynccontextmanager
async def _guardian(context: Context) -> AsyncIterator[str]:
    """Runs `mandate guard` and yields its URL. It gets no chance to tidy up at the end."""
    flags = ("--home", context.home.path, "--password-file", context.password.file)
    practice = f"--venue-url={context.named_url}"  # It overrides the user's MANDATE_VENUE_URL.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-c", _START, os.pathsep.join(sys.path)),
        *("guard", "--json", "--port", "0", practice, *map(str, flags)),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        assert process.stdout is not None
        if "url" not in (started := json.loads(await process.stdout.readline() or "{}")):
            raise MandateError("demo-failed", "the guardian did not start", "please report this")
        yield started["url"]
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _slide(practice: PracticeVenue, terms: Terms) -> Decimal:
    """Lowers the price until the venue shows no position, and returns the loss."""
    async with Venue(practice.url) as venue:
        for mark in range(99_900, 70_000, -100):
            practice.control({"marks": {"BTC": str(mark)}})
            if not (await read_state(venue, terms.account))[0].positions:
                fills = await venue.info("userFills", list[Fill], user=terms.account)
                return sum((fill.loss_usd for fill in fills), Decimal(0))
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
