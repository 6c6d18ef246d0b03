"""The owner's account as the wallet described it."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from agentkey.home import ARCHIVE, CURRENT, PENDING, Home, Identity
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from owner.ceremony.state import CEREMONY, load
from owner.context import Context
from signer.kinds import Item
from signer.pairing import LISTED_PER_KEY, SEARCHED_PER_KEY, Account, accounts_in

PAIRING = "pairing.json"
_Path = Annotated[str, msgspec.Meta(pattern=r"^m(/[0-9]{1,10}'?){1,16}\Z")]


class Pairing(msgspec.Struct, frozen=True):
    format: Literal["agent-mandate-pairing/1"]
    address: Annotated[Address, msgspec.Meta(pattern=r"^0x[0-9a-fA-F]{40}\Z")]
    path: _Path | None = None  # None for a browser wallet.
    fingerprint: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0

    def account(self) -> Account | Address:
        return Account(self.address, self.path, self.fingerprint) if self.path else self.address


def load_pairing(home: Home) -> Pairing | None:
    return home.load(PAIRING, Pairing)


def paired_account(home: Home, owner: Address) -> Account | None:
    pairing = load_pairing(home)
    if pairing and pairing.address == owner and pairing.path:
        return Account(owner, pairing.path, pairing.fingerprint)
    return None


def settled_identity(home: Home) -> Identity | None:
    """None while nothing ties the home to an owner, as after a first ceremony was discarded."""
    return home.identity() if any(map(home.has, (CURRENT, PENDING, ARCHIVE, CEREMONY))) else None


def can_change_owner(home: Home) -> bool:
    """True until the wallet has approved a first key, which the venue may then come to list."""
    if any(map(home.has, (CURRENT, PENDING, ARCHIVE))):
        return False
    ceremony = load(home, CEREMONY)
    return ceremony is None or ceremony.signed("approval") is None


def save_pairing(home: Home, found: Account | Address) -> Pairing:
    if isinstance(found, Account):
        pairing = Pairing("agent-mandate-pairing/1", found.address, found.path, found.fingerprint)
    else:
        pairing = Pairing("agent-mandate-pairing/1", found)
    identity = settled_identity(home)
    if identity and identity.owner != pairing.address and can_change_owner(home):
        home.remove(CEREMONY)  # Its key was made for the other account, and never approved.
    require_owner(settled_identity(home), pairing.address)
    home.save(PAIRING, pairing)
    return pairing


def require_owner(identity: Identity | None, address: Address) -> None:
    if identity and identity.owner != address:
        message = f"this home belongs to {identity.owner}, not to {address}"
        raise MandateError("wrong-owner", message, "pick that account, or use another --home")


def fixed_owner(home: Home) -> Address | None:
    return None if can_change_owner(home) else home.identity().owner


def choose_account(context: Context, items: Sequence[Item], wanted: str | None) -> Account:
    """`wanted` is a number from the list or an address."""
    accounts = accounts_in(items, LISTED_PER_KEY)

    def find(text: str) -> Account:
        text = text.strip()
        if text.isascii() and text.isdigit() and len(text) < 10:
            number = int(text)
            wide = accounts if number < len(accounts) else accounts_in(items, SEARCHED_PER_KEY)
            found = wide[number : number + 1]
        else:
            address = parse_address(text)
            found = [a for a in accounts_in(items, SEARCHED_PER_KEY) if a.address == address]
        if not found:
            message = f"the sync code has no account {text}"
            raise MandateError("no-such-account", message, "`mandate pair --list` shows them")
        return found[0]

    wanted = wanted or fixed_owner(context.home)
    if wanted is None and context.interactive and len(accounts) > 1:
        context.say(account_list(accounts))
        return context.ask(
            "Which account (a number, also past this list, or an address)", find, "0"
        )
    return find(wanted or "0")


def account_list(accounts: Sequence[Account]) -> str:
    return "\n".join(f"  {n:>2}  {a.address}  {a.path}" for n, a in enumerate(accounts))
