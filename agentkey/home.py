"""The home: one owner, network and venue, and a `current` and a `pending` key with their mandates.

A key and its mandate share one file, so one rename promotes both and deletes the old key.
"""

import os
import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import msgspec

from agentkey.folder import Folder, sync_folder
from agentkey.key import AgentKey
from agentkey.seal import SealedKey, unseal
from mandate.approvals import FEE_SCHEMA, Signed
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from mandate.terms import Network
from mandate.verification import Mandate, load_document, verify_document

IDENTITY, CURRENT, PENDING, FROZEN = "home.json", "current.json", "pending.json", "frozen"
ARCHIVE = "mandates"
DESTINATIONS = "alerts.json"
_DISCARDED = "discarded-{}.json"


class Identity(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    format: Literal["agent-mandate-home/1"]
    owner: Address
    network: Network
    agent_name: str
    venue_url: str | None  # None until a command first names or reaches a venue.
    handed_over: bool = False
    last_listed: Address | None = None  # The newest key that was read back from the venue.
    revoked: tuple[Address, ...] = ()
    ledger_id: str | None = None  # Kept here so that a lost ledger is not taken for a first start.
    # The mandate that `new` made after a revocation. Only there does the loss begin afresh.
    fresh_nonce: int = 0
    # Set by `import`. From this time on, another home's guardian may have traded the account.
    imported_since_ms: int = 0
    # When a ledger was last lost, and the loss that it held according to the venue's history.
    lost_count: tuple[int, Decimal] = (0, Decimal(0))
    lost_worst_usd: Decimal = Decimal(0)  # The worst loss in that history.


def new_identity(owner: Address, network: Network) -> Identity:
    # Each home has its own name, because approving a name in use replaces the agent that has it.
    name = f"mandate-{secrets.token_hex(4)}"
    return Identity(
        format="agent-mandate-home/1", owner=owner, network=network, agent_name=name, venue_url=None
    )


@dataclass(frozen=True, slots=True)
class Grant:
    """A verified mandate, with its sealed key if this home has the key."""

    mandate: Mandate
    key: SealedKey | None
    fee_approval: Signed | None

    def check_password(self, password: str) -> None:
        """Raises unless `password` opens the key. The owner's tools never get the key itself."""
        self.unseal(password)

    def require_key(self) -> SealedKey:
        """Only a revocation leaves a home with a mandate and no key."""
        if self.key is None:
            hint = "close what is still open in Hyperliquid's app; `mandate rotate` makes a new key"
            raise MandateError(
                "no-key", "this home's key was revoked, so it can sign nothing", hint
            )
        return self.key

    def unseal(self, password: str) -> AgentKey:
        terms = self.mandate.terms
        return unseal(self.require_key(), password, terms.owner, terms.network)

    def to_json(self, *, with_key: bool) -> dict[str, Any]:
        document = self.mandate.to_json()
        if self.fee_approval:
            document["feeApproval"] = self.fee_approval.to_json()
        if with_key and self.key:
            document["key"] = msgspec.to_builtins(self.key)
        return document


def read_grant(document: dict[str, Any], owner: Address) -> Grant:
    mandate = verify_document(document, owner)
    try:
        key: SealedKey | None = msgspec.convert(document.get("key"), SealedKey | None)
    except msgspec.ValidationError as error:
        message = f"the sealed key is damaged: {printable(str(error), 160)}"
        raise MandateError("damaged-key", message, "export it again") from None
    if key and key.agent != mandate.terms.agent:
        message = "the sealed key is not the mandate's agent"
        raise MandateError("damaged-key", message, "export it again")
    return Grant(mandate, key, _read_fee_approval(document.get("feeApproval"), mandate))


def _read_fee_approval(document: object, mandate: Mandate) -> Signed | None:
    if document is None:
        return None
    signed, terms = Signed.parse(FEE_SCHEMA, document), mandate.terms
    approved = signed.data.message
    named = (approved["hyperliquidChain"], approved["builder"], signed.signer())
    if named != (terms.network.chain, terms.fee and terms.fee.builder, terms.owner):
        message = "the fee's approval is not the owner's approval of the mandate's builder"
        raise MandateError("approval-mismatch", message, "export it again")
    return signed


class Home(Folder):
    def editing(self) -> AbstractContextManager[None]:
        """Held for a moment around reading a file and writing it back."""
        busy = MandateError("home-busy", "another command is writing to this home", "try again")
        return self.lock("edit", busy, 10)

    def find_identity(self) -> Identity | None:
        identity = self.load(IDENTITY, Identity)
        if identity is None and (self.has(CURRENT) or self.has(PENDING)):
            raise self.damaged(IDENTITY, "it is missing")
        return identity

    def identity(self) -> Identity:
        if identity := self.find_identity():
            return identity
        raise self._empty()

    def update_identity(self, **changes: Any) -> None:
        with self.editing():
            self.save(IDENTITY, msgspec.structs.replace(self.identity(), **changes))

    def current(self) -> Grant | None:
        """As stored. It may be out of force, or an older one that was put back."""
        return self._grant(CURRENT)

    def pending(self) -> Grant | None:
        return self._grant(PENDING)

    def require_current(self) -> Grant:
        if grant := self.current():
            return grant
        if self.has(PENDING):
            message = "the key is signed for, but the venue has not listed it yet"
            raise MandateError("no-mandate", message, "run `mandate submit`")
        raise self._empty()

    def newest_grant(self) -> Grant:
        """A home that handed its key over never sees a rotation end, so its pending key wins."""
        pending = self.pending() if self.identity().handed_over else None
        return pending or self.require_current()

    def archive(self) -> list[Mandate]:
        """Every mandate that has been current here, oldest first."""
        grants = (self._grant(f"{ARCHIVE}/{nonce}.json") for nonce in self._archived_nonces())
        return [grant.mandate for grant in grants if grant]

    def newest_nonce(self) -> int:
        return max(self._archived_nonces(), default=0)

    def require_newest(self, mandate: Mandate) -> None:
        """A photo or a backup of last month's mandate must not bring back looser limits."""
        nonce, newest = mandate.terms.nonce, self.newest_nonce()
        twin = self._grant(f"{ARCHIVE}/{nonce}.json") if nonce == newest else None
        if nonce < newest or (twin and twin.mandate.terms != mandate.terms):
            message = f"mandate {nonce} is superseded by mandate {newest}"
            hint = "import the newest export, or sign again with `mandate rotate`"
            raise MandateError("superseded", message, hint)

    def stage(self, grant: Grant) -> None:
        """Makes `grant` the pending one."""
        with self.editing():
            self.require_successor(grant.mandate)
            self._keep_pending_key(unless_of=grant.mandate.terms.agent)
            self.save(PENDING, grant.to_json(with_key=True))

    def discard_pending(self) -> None:
        with self.editing():
            self._keep_pending_key()
            self.remove(PENDING)

    def discarded(self) -> dict[str, Grant]:
        """By file name: signed keys that were given up, which the venue may yet list."""
        names = (path.name for path in sorted(self.path.glob(_DISCARDED.format("*"))))
        return {name: grant for name in names if (grant := self._if_readable(name))}

    def delete_discarded(self) -> None:
        """Call this once the venue has shown that another key, or none, has the agent name."""
        for path in self.path.glob(_DISCARDED.format("*")):
            self.remove(path.name)

    def promote(self, grant: Grant) -> None:
        """Makes the pending `grant` current. Doing so twice is harmless."""
        with self.editing():
            pending = self.pending()
            if pending is None or pending.mandate.terms != grant.mandate.terms:
                return
            self.require_successor(grant.mandate)
            self.save(f"{ARCHIVE}/{grant.mandate.terms.nonce}.json", grant.to_json(with_key=False))
            os.replace(self.path / PENDING, self.path / CURRENT)
            sync_folder(self.path)

    def retire(self) -> None:
        """After a revocation: deletes the keys, and keeps the mandate to rotate from."""
        with self.editing():
            identity, current = self.identity(), self._if_readable(CURRENT)
            held = self.readable_grants()
            revoked = {*identity.revoked, *(grant.mandate.terms.agent for grant in held)}
            self.save(IDENTITY, msgspec.structs.replace(identity, revoked=tuple(sorted(revoked))))
            self.remove(PENDING)
            self.delete_discarded()
            if current:
                self.save(CURRENT, current.to_json(with_key=False))

    def readable_grants(self) -> list[Grant]:
        held = (self._if_readable(CURRENT), self._if_readable(PENDING))
        return [*filter(None, held), *self.discarded().values()]

    def readable_current(self) -> Grant | None:
        """For the commands that mend a damaged file by replacing it."""
        return self._if_readable(CURRENT)

    def readable_archive(self) -> list[Mandate]:
        """Skips damaged files, because they must not block a revocation."""
        grants = (self._if_readable(f"{ARCHIVE}/{nonce}.json") for nonce in self._archived_nonces())
        return [grant.mandate for grant in grants if grant]

    def is_current(self, grant: Grant) -> bool:
        current = self.readable_current()
        return current is not None and current.mandate.terms == grant.mandate.terms

    def is_current_agent(self, agent: str) -> bool:
        current = self.readable_current()
        return current is not None and current.mandate.terms.agent.lower() == agent.lower()

    def is_frozen(self) -> bool:
        return self.has(FROZEN)

    def freeze(self) -> None:
        self.mark(FROZEN)
        self.sync_mark(FROZEN)

    def require_successor(self, mandate: Mandate) -> None:
        identity, terms = self.identity(), mandate.terms
        if terms.network != identity.network:
            message = f"this home is for {identity.network}, and the mandate for {terms.network}"
            raise MandateError("wrong-network", message, "use another folder with --home")
        self.require_newest(mandate)
        # Once the venue has dropped an address, approving it again revives its old signatures.
        agents = [old.terms.agent for old in self.archive()]
        if terms.agent in identity.revoked or (terms.agent in agents and terms.agent != agents[-1]):
            message = f"agent {terms.agent} has been retired, and is never approved twice"
            raise MandateError("retired-key", message, "run `mandate rotate` for a new key")

    def _keep_pending_key(self, unless_of: Address | None = None) -> None:
        if (pending := self._if_readable(PENDING)) and pending.key:
            terms = pending.mandate.terms
            if terms.agent != unless_of and not self.is_current_agent(terms.agent):
                self.save(_DISCARDED.format(terms.nonce), pending.to_json(with_key=True))

    def _archived_nonces(self) -> list[int]:
        names = (path.stem for path in (self.path / ARCHIVE).glob("*.json"))
        return sorted(int(name) for name in names if name.isascii() and name.isdigit())

    def _if_readable(self, name: str) -> Grant | None:
        try:
            return self._grant(name)
        except MandateError:
            return None

    def _grant(self, name: str) -> Grant | None:
        if (data := self.read(name)) is None:
            return None
        owner = self.identity().owner
        try:
            return read_grant(load_document(data), owner)
        except MandateError as error:
            hint = "restore it from a backup, or move it aside and run `mandate rotate`"
            raise MandateError(error.code, f"{self.path / name}: {error}", hint) from None

    def _empty(self) -> MandateError:
        message = f"there is no mandate in {self.path}"
        return MandateError("no-mandate", message, "run `mandate new`, or `mandate import FILE`")
