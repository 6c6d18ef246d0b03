"""Takes a mandate, and its sealed key, from another home."""

from dataclasses import replace
from typing import Any

import msgspec

from agentkey.home import IDENTITY, Grant, Home, new_identity, read_grant
from cli.context import Context
from cli.passwords import Password
from mandate.errors import MandateError, printable
from mandate.ethereum import Address
from owner.ceremony.checks import local_ms
from owner.ceremony.pairing import PAIRING, Pairing, require_owner, settled_identity


def import_document(
    context: Context, document: dict[str, Any], owner: Address, password: Password
) -> Grant:
    """Nothing is written until every check has passed."""
    home, offered = context.home, read_grant(document, owner)
    _require_fit(context, offered)
    grant = offered if offered.key else _with_own_key(home, offered)
    if not home.newest_nonce() or password.file:
        grant.check_password(password.existing("The key's password"))

    needs_venue = _needs_venue(home, grant)
    _adopt(context, grant, takes_key=offered.key is not None)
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
        context.url_to_act_on(identity, identity.network)
        current = home.readable_current()
        # Under another name the new key would not replace the old one, which would live on.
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


def _adopt(context: Context, grant: Grant, *, takes_key: bool) -> None:
    home, terms = context.home, grant.mandate.terms
    if (identity := settled_identity(home)) is None:
        home.save(IDENTITY, identity := new_identity(terms.owner, terms.network))
    home.update_identity(
        agent_name=grant.mandate.agent_name,
        venue_url=identity.venue_url or context.named_url,
        handed_over=identity.handed_over and not takes_key,
    )


def _keep_pairing(home: Home, found: object, owner: Address) -> None:
    """It is not signed, and does no harm if wrong: every answer's signer is recovered."""
    try:
        pairing = msgspec.convert(found, Pairing)
    except msgspec.ValidationError:
        return
    if pairing.address == owner:
        home.save(PAIRING, pairing)
