"""What the page asks at each step, and which answers end it. The browser decides nothing."""

import asyncio
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mandate import card
from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address, Signature
from mandate.terms import MANDATE_SCHEMAS, Terms
from signer import qr
from signer.kinds import Item
from signer.pairing import Account, accounts_in
from signer.request import Ask, match_answer, request_ur
from signer.sources import Scanner
from signer.ur import ur_part

View = dict[str, Any]
_SEARCHED_PER_KEY = 20
_LONGEST_POLL_S = 20


class Pairing:
    def __init__(self, owner: Address | None) -> None:
        self.result: Future[Account | Address] = Future()
        self.scanner = Scanner()
        self._owner = owner
        self._accounts: list[Account] = []

    def view(self) -> View:
        accounts = [{"address": each.address, "path": each.path} for each in self._accounts]
        title = "Connect your wallet"
        return {"kind": "pair", "title": title, "owner": self._owner, "accounts": accounts}

    def take(self, items: Sequence[Item]) -> None:
        if self._owner is None:
            self._accounts = accounts_in(items)
            return
        offered = {each.address: each for each in accounts_in(items, _SEARCHED_PER_KEY)}
        _require_owner(list(offered), self._owner)
        self.result.set_result(offered[self._owner])

    def pick(self, address: Address) -> None:
        for account in self._accounts:
            if account.address == address:
                return self.result.set_result(account)
        raise MandateError("no-account", "the sync code has no such account", "scan it again")

    def connect(self, addresses: Sequence[Address]) -> None:
        owner = self._owner or addresses[0]
        _require_owner(addresses, owner)
        self.result.set_result(owner)


class Signing:
    def __init__(self, ask: Ask, step: int, total: int, earlier: Sequence[Ask]) -> None:
        self.result: Future[Signed] = Future()
        self.scanner = Scanner()
        self._ask = ask
        self._earlier = earlier
        self._view = {
            "kind": "sign",
            "title": ask.title,
            "step": step,
            "total": total,
            "owner": ask.owner,
            "paired": ask.account is not None,
            "rows": _rows(ask),
            "notes": ask.notes,
        }

    def view(self) -> View:
        return self._view

    def frame(self, max_fragment: int, sequence: int) -> list[str]:
        """One frame of the request, as rows of 0 and 1."""
        ur = request_ur(self._ask)
        text, version = ur_part(ur, max_fragment, sequence), qr.version_for(ur, max_fragment)
        return ["".join("01"[dark] for dark in row) for row in qr.modules_of(text, version)]

    def take(self, items: Sequence[Item]) -> None:
        errors = []
        for item in items:
            try:
                return self.result.set_result(match_answer(item, [self._ask])[1])
            except MandateError as error:
                errors.append(self._as_old_answer(item) or error)
        raise errors[0]

    def typed_data(self, addresses: Sequence[Address], chain_id: int) -> str:
        _require_owner(addresses, self._ask.owner)
        return self._on_chain(chain_id).data.to_bytes().decode()

    def take_from_wallet(self, text: str, chain_id: int) -> None:
        if not re.fullmatch(r"0x[0-9a-fA-F]{130}", text):
            raise MandateError(
                "bad-signature",
                "the wallet's answer is not a plain 65-byte signature",
                "use an ordinary account; a smart-contract wallet cannot own a mandate",
            )
        signature = Signature.from_bytes(bytes.fromhex(text[2:]))
        self.result.set_result(match_answer(signature, [self._on_chain(chain_id)])[1])

    def _on_chain(self, chain_id: int) -> Ask:
        # Browser wallets refuse typed data for any chain but their active one.
        return replace(self._ask, data=replace(self._ask.data, chain_id=chain_id))

    def _as_old_answer(self, item: Item) -> MandateError | None:
        try:
            old, _ = match_answer(item, self._earlier)
        except MandateError:
            return None
        return MandateError(
            "wrong-request",
            f'that is still the answer to "{old.title}", which is already in',
            "it is ignored; scan the new code with the wallet",
        )


Step = Pairing | Signing


def waiting(title: str) -> View:
    return {"kind": "wait", "title": title}


class Stage:
    """What the page shows now. Only the server's thread may call this."""

    def __init__(self) -> None:
        self.end_seen = threading.Event()
        self.step: Step | None = None
        self.turn = 0  # Each request names its turn, so a late one cannot answer the next step.
        self._revision = 0
        self._view = waiting("Getting ready")
        self._changed = asyncio.Event()

    def show(self, scene: Step | View) -> None:
        self.turn += 1
        self.step = None if isinstance(scene, dict) else scene
        self._publish(scene if isinstance(scene, dict) else scene.view())

    def refresh(self, step: Step) -> None:
        if step.result.done():
            self.show(waiting("Received. One moment"))
        elif step.view() != self._view:
            self._publish(step.view())

    async def view_after(self, revision: int) -> View:
        # A long poll, because a browser may delay a background tab's timers by a minute.
        if revision == self._revision:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _LONGEST_POLL_S)
        if self._view["kind"] == "end":
            self.end_seen.set()
        return {**self._view, "turn": self.turn, "revision": self._revision}

    def _publish(self, view: View) -> None:
        self._view = view
        self._revision += 1
        self._changed.set()
        self._changed = asyncio.Event()


def _rows(ask: Ask) -> list[tuple[str, str, str]]:
    message, meanings = ask.data.message, {}
    if ask.data.schema in MANDATE_SCHEMAS.values():
        meanings = {name: meaning for name, _, meaning in card.rows(Terms.from_message(message))}
    return [(name, str(message[name]), meanings.get(name, "")) for name in ask.data.schema.fields]


def _require_owner(addresses: Sequence[Address], owner: Address) -> None:
    if owner not in addresses:
        raise MandateError(
            "wrong-account",
            f"the wallet offers {addresses[0]}, but the owner is {owner}",
            "switch to the owner's account in the wallet, then try again",
        )
