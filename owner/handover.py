"""Mandate files: verifying one, and moving a mandate and its sealed key between homes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from agentkey.folder import read_capped, write_atomically
from agentkey.home import CURRENT, IDENTITY, Grant, Home, new_identity, read_grant
from guardian.control import sole_guardian
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import Terms
from mandate.verification import MAX_FILE_BYTES, load_document, verify_document
from owner import handover_count
from owner.ceremony import state
from owner.ceremony.checks import local_ms
from owner.ceremony.loss import recover_lost_count
from owner.ceremony.pairing import PAIRING, Pairing, load_pairing, require_owner, settled_identity
from owner.context import Context
from venue.choice import url_to_act_on


def read_document(file: Path) -> dict[str, Any]:
    if str(file) == "-":
        return load_document(sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
    return load_document(read_capped(file, MAX_FILE_BYTES))


def trusted_owner(context: Context, named: str | None) -> Address:
    """Never taken from the file being checked, since anyone can sign a mandate of their own."""
    if named:
        return parse_address(named.strip())
    if identity := context.home.find_identity():
        return identity.owner
    if pairing := load_pairing(context.home):
        return pairing.address
    raise MandateError("usage", "give --owner, the address as your wallet shows it")


def verify_file(context: Context, file: Path, owner: str | None, at_ms: int | None) -> Terms:
    mandate = verify_document(read_document(file), trusted_owner(context, owner))
    mandate.require_in_force(local_ms() if at_ms is None else at_ms)
    if owner is None and context.home.has(IDENTITY):
        context.home.require_newest(mandate)
    return mandate.terms


@contextmanager
def exporting(home: Home, *, with_key: bool) -> Iterator[tuple[Terms, bytes]]:
    """Yields the file to write. The key counts as handed over once the block has succeeded."""
    # Another guardian needs the newest mandate, and any other reader the one in force.
    wants_newest = with_key or home.identity().handed_over or not home.has(CURRENT)
    grant = (home.pending() if wants_newest else None) or home.require_current()
    document = grant.to_json(with_key=with_key)
    if with_key and grant.key is None:
        raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
    if with_key and (pairing := load_pairing(home)):
        document["pairing"] = pairing
    with sole_guardian(home) if with_key else nullcontext():
        if with_key:  # Otherwise a hand-over would give the loss back.
            document |= handover_count.pack(home, grant.mandate.terms)
        data = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
        if len(data) > MAX_FILE_BYTES:
            message = "the account has too many open orders and recent fills to hand over"
            raise MandateError("too-large", message, "let the guardian run idle for 20 minutes")
        yield grant.mandate.terms, data
        if with_key:
            home.update_identity(handed_over=True)


def write_export(home: Home, out: Path, data: bytes) -> None:
    if (out.exists() and not out.is_file()) or not out.parent.is_dir():
        raise MandateError("usage", "--out must name a file, in a folder that exists")
    if out.resolve().is_relative_to(home.path.resolve()):
        raise MandateError("usage", "--out is inside the home, whose own files it could replace")
    write_atomically(out, data)


def import_file(context: Context, file: Path, owner: str | None) -> Grant:
    document = read_document(file)
    if owner is None and settled_identity(context.home) is None:
        raise MandateError("usage", "a first import needs --owner, as your wallet shows it")
    trusted = trusted_owner(context, owner)
    with state.exclusive(context.home, state.CEREMONY):
        return _import(context, document, trusted)


def _import(context: Context, document: dict[str, Any], owner: Address) -> Grant:
    """Nothing is written until the file has passed every check."""
    home, offered = context.home, read_grant(document, owner)
    _require_fit(context, offered)
    grant = offered if offered.key else _with_own_key(home, offered)
    if not home.newest_nonce() or context.password.file:
        grant.check_password(context.password.existing("The key's password"))
    terms = grant.mandate.terms
    carried, earlier = handover_count.unpack(document, terms)

    needs_venue = _needs_venue(home, grant)
    _adopt(context, grant)
    handover_count.keep(home, carried)
    if offered.key and (home.identity().handed_over or not home.newest_nonce()):
        handover_count.keep_local_limits(home, carried)
    if offered.key and not home.identity().imported_since_ms:
        home.update_identity(imported_since_ms=carried.since_ms or terms.nonce)
    if offered.key or not home.identity().handed_over:
        # This may refuse the file, so the home takes no mandate and no key before it.
        recover_lost_count(context, terms, [*earlier, grant.mandate], offline=False)
        home.update_identity(handed_over=False)
    handover_count.keep_mandates(home, earlier)
    if not home.is_current(grant):
        home.stage(grant)
    if not needs_venue:
        home.promote(grant)
    _keep_pairing(home, document.get("pairing"), owner)
    return grant


def _require_fit(context: Context, grant: Grant) -> None:
    home, mandate = context.home, grant.mandate
    if identity := settled_identity(home):
        require_owner(identity, mandate.terms.owner)
        home.require_successor(mandate)
        url_to_act_on(context.named_url, identity, identity.network)
        current = home.readable_current()
        # The venue replaces a key only by one of the same name, so the old key would stay valid.
        if mandate.agent_name != identity.agent_name and current and current.key:
            theirs, ours = printable(mandate.agent_name), printable(identity.agent_name)
            message = f"its agent is named '{theirs}', and this home's '{ours}'"
            raise MandateError("other-agent", message, "run `mandate revoke` here first")
    mandate.require_in_force(local_ms())


def _with_own_key(home: Home, grant: Grant) -> Grant:
    """An amendment comes without the key, which this home has already."""
    for held in (home.readable_current(), home.pending()):
        if held and held.key and held.key.agent == grant.mandate.terms.agent:
            return replace(grant, key=held.key)
    message = "the file has no key, and this home does not hold its agent's"
    raise MandateError("no-key", message, "make the file with `mandate export --with-key`")


def _needs_venue(home: Home, grant: Grant) -> bool:
    """A key that replaces another, or a fee approved anew, waits for `submit`."""
    if home.newest_nonce() in (0, grant.mandate.terms.nonce):  # A first key, or a file restored.
        return False
    current = home.readable_current()
    if current is None or current.mandate.terms.agent != grant.mandate.terms.agent:
        return True
    return grant.fee_approval not in (None, current.fee_approval)


def _adopt(context: Context, grant: Grant) -> None:
    home, terms = context.home, grant.mandate.terms
    if (identity := settled_identity(home)) is None:
        home.save(IDENTITY, identity := new_identity(terms.owner, terms.network))
    home.update_identity(
        agent_name=grant.mandate.agent_name,
        venue_url=identity.venue_url or context.named_url,
    )


def _keep_pairing(home: Home, found: object, owner: Address) -> None:
    """The pairing is unsigned. A wrong one does no harm, since every signature is checked."""
    with suppress(msgspec.ValidationError):
        if (pairing := msgspec.convert(found, Pairing)).address == owner:
            home.save(PAIRING, pairing)
