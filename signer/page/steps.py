"""What the page asks at each step, and which answers end it. The browser decides nothing."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from mandate import card
from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address
from mandate.terms import MANDATE_SCHEMAS, Terms
from signer import qr
from signer.kinds import Item
from signer.pairing import (
    LISTED_PER_KEY,
    SEARCHED_PER_KEY,
    Account,
    Choice,
    accounts_in,
    address_of,
)
from signer.question import Question
from signer.request import Ask, match_answer, request_ur, require_owner, take_wallet_signature
from signer.sources import Scanner
from signer.ur import ur_part

View = dict[str, Any]
_LONGEST_POLL_S = 20


class Offered:
    """The accounts that wallets have offered. They stay, so that another is one click away."""

    def __init__(self) -> None:
        self.accounts: list[Account | Address] = []
        self.sync_codes: Sequence[Item] = ()
        self.per_key = LISTED_PER_KEY

    def keep(self, account: Account | Address) -> None:
        if address_of(account) not in map(address_of, self.accounts):
            self.accounts = [account, *self.accounts]


class Pairing:
    """With no `owner`, a wallet's accounts are listed and the person picks one."""

    def __init__(self, owner: Address | None, choice: Choice, offered: Offered) -> None:
        self.result: Future[Account | Address] = Future()
        self.scanner = Scanner()
        self._owner, self._choice, self._offered = owner, choice, offered
        if choice.known:
            offered.keep(choice.known)

    def view(self) -> View:
        offered = self._offered
        accounts = [
            {"address": address_of(each), "path": each.path if isinstance(each, Account) else ""}
            for each in offered.accounts
        ]
        is_full = len(accounts) >= offered.per_key < SEARCHED_PER_KEY
        return {
            "kind": "pair",
            "title": "Confirm your account" if accounts else "Connect your wallet",
            "owner": self._owner,
            "accounts": accounts,
            "hasMore": is_full and bool(offered.sync_codes),
            "problem": as_problem(self._choice.problem) if self._choice.problem else None,
        }

    def take(self, items: Sequence[Item]) -> None:
        if self._owner:
            found = {each.address: each for each in accounts_in(items, SEARCHED_PER_KEY)}
            require_owner(list(found), self._owner)
            self.result.set_result(found[self._owner])
        elif items != self._offered.sync_codes:  # The camera reports the same code many times.
            self._list(items)

    def list_more(self) -> None:
        self._offered.per_key = min(self._offered.per_key + LISTED_PER_KEY, SEARCHED_PER_KEY)
        self._list(self._offered.sync_codes)

    def _list(self, sync_codes: Sequence[Item]) -> None:
        self._offered.accounts = [*accounts_in(sync_codes, self._offered.per_key)]
        self._offered.sync_codes = sync_codes

    def pick(self, address: Address) -> None:
        for account in self._offered.accounts:
            if address_of(account) == address:
                return self.result.set_result(account)
        raise MandateError("no-account", "the wallet offers no such account", "connect it again")

    def offer(self, addresses: Sequence[Address]) -> None:
        """A browser wallet's list replaces its last one. A QR wallet's accounts stay below it."""
        if self._owner is None:
            by_code = (each for each in self._offered.accounts if isinstance(each, Account))
            kept = [each for each in by_code if each.address not in addresses]
            self._offered.accounts = [*addresses, *kept]

    def connect(self, addresses: Sequence[Address]) -> None:
        self.offer(addresses)
        if self._owner or not self._choice.confirms:
            owner = self._owner or addresses[0]
            require_owner(addresses, owner)
            self.result.set_result(owner)


class Signing:
    def __init__(self, ask: Ask, step: int, total: int, earlier: Sequence[Ask]) -> None:
        self.result: Future[Signed] = Future()
        self.scanner = Scanner()
        self.ask = ask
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
            "changes": sorted(ask.changes, key=lambda change: not change[3]),  # Wider ones first.
            "warnings": ask.warnings,
            "ifUnsigned": ask.if_unsigned,
            "canChangeAccount": ask.can_change_account,
        }

    def view(self) -> View:
        return self._view

    def frame(self, max_fragment: int, sequence: int) -> list[str]:
        """One frame of the request, as rows of 0 and 1."""
        ur = request_ur(self.ask)
        text, version = ur_part(ur, max_fragment, sequence), qr.version_for(ur, max_fragment)
        return as_rows(qr.modules_of(text, version))

    def take(self, items: Sequence[Item]) -> None:
        errors = []
        for item in items:
            try:
                return self.result.set_result(match_answer(item, [self.ask])[1])
            except MandateError as error:
                errors.append(self._as_old_answer(item) or error)
        raise errors[0]

    def typed_data(self, addresses: Sequence[Address], chain_id: int) -> str:
        require_owner(addresses, self.ask.owner)
        return self.ask.on_chain(chain_id).data.to_bytes().decode()

    def take_from_wallet(self, text: str, chain_id: int) -> None:
        self.result.set_result(take_wallet_signature(text, self.ask.on_chain(chain_id)))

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


class Deciding:
    def __init__(self, question: Question) -> None:
        self.result: Future[str] = Future()
        self.question = question

    def view(self) -> View:
        title, lines, choices = self.question
        return {
            "kind": "question",
            "title": title,
            "text": "",
            "details": lines,
            "choices": choices,
        }


WalletStep = Pairing | Signing
Step = WalletStep | Deciding


def waiting(title: str) -> View:
    return {"kind": "wait", "title": title}


class Stage:
    """What the page shows now. Only the server's thread may call this."""

    def __init__(self) -> None:
        self.end_seen = threading.Event()
        self.step: Step | None = None
        self.turn = 0  # Each request names its turn, so a late one cannot answer the next step.
        self.work: asyncio.Task[None] | None = None  # A phone's part in the current step.
        self.always: View = {}  # Goes with every view. The command's thread may set it.
        self._phone: View = {"connected": False}
        self._revision = 0
        self._view = waiting("Getting ready")
        self._changed = asyncio.Event()

    def show(self, scene: Step | View) -> None:
        self.turn += 1
        if self.work:
            self.work.cancel()
        self._phone = {"connected": self._phone["connected"]}
        self.step = None if isinstance(scene, dict) else scene
        self._publish(scene if isinstance(scene, dict) else scene.view())

    def show_phone(self, **phone: Any) -> None:
        self._phone = phone
        self._publish(self._view)

    def refresh(self, step: Step) -> None:
        if step.result.done():
            self.show(waiting("Received. One moment"))
        elif step.view() != self._view:
            self._publish(step.view())

    async def view_after(self, revision: int) -> View:
        # A long poll, because a browser may delay a background tab's timers by a minute.
        if revision == self._revision:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_POLL_S):
                    await self._changed.wait()
        if self._view["kind"] == "end":
            self.end_seen.set()
        now = {"phone": self._phone, "turn": self.turn, "revision": self._revision}
        return self.always | self._view | now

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


def as_rows(modules: qr.Modules) -> list[str]:
    return ["".join("01"[dark] for dark in row) for row in modules]


def as_problem(error: MandateError) -> View:
    return {"code": error.code, "message": error.message, "hint": error.hint}
