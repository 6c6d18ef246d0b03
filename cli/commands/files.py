"""verify, export and import."""

import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from agentkey.folder import read_capped, write_atomically
from agentkey.home import IDENTITY, Grant, Identity, new_identity, read_grant
from cli.ceremony import state
from cli.ceremony.pairing import PAIRING, Pairing, load_pairing, require_owner, settled_identity
from cli.context import FILE, Context, summary, with_context
from cli.passwords import Password, password_option
from guardian.control import sole_guardian
from mandate.card import card
from mandate.errors import MandateError, printable
from mandate.ethereum import Address, parse_address
from mandate.terms import spell_time
from mandate.verification import MAX_FILE_BYTES, load_document, verify_document

owner_option = click.option("--owner", metavar="0x...", help="Whom to trust. [default: the home's]")


def read_document(file: Path) -> dict[str, Any]:
    if str(file) == "-":
        return load_document(sys.stdin.buffer.read(MAX_FILE_BYTES + 1))
    return load_document(read_capped(file, MAX_FILE_BYTES))


def trusted_owner(context: Context, named: str | None) -> Address:
    """Never the file's own word: anyone can sign a mandate of their own."""
    if named:
        return parse_address(named.strip())
    if identity := context.home.find_identity():
        return identity.owner
    if pairing := load_pairing(context.home):
        return pairing.address
    raise click.UsageError("give --owner, the address as your wallet shows it")


def parse_time(text: str) -> int:
    """ISO 8601, in UTC unless it says otherwise, or unix time."""
    text = text.strip().upper()
    try:
        if text.isascii() and text.isdigit() and len(text) in (10, 13):
            return int(text.ljust(13, "0"))
        moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise click.UsageError("a time looks like 2027-06-22 or 2027-06-22T16:00Z") from None


@click.command()
@click.argument("file", type=FILE)
@owner_option
@click.option("--at", metavar="TIME", help="Judge the term at this time instead of now.")
@with_context
def verify(context: Context, file: Path, owner: str | None, at: str | None) -> None:
    """Check an exported file and print its terms. It cannot tell whether the key was revoked."""
    mandate = verify_document(read_document(file), trusted_owner(context, owner))
    mandate.require_in_force(parse_time(at) if at else time.time_ns() // 1_000_000)
    terms = mandate.terms
    if owner is None and context.home.has(IDENTITY):
        context.home.require_newest(mandate)
    text = f"{card(terms)}\n\nValid: signed by {terms.owner}, until {spell_time(terms.expires_ms)}."
    context.done({"valid": True, **summary(terms)}, text)


@click.command()
@click.option("--out", type=FILE, help="Write here instead of to standard output.")
@click.option("--with-key", is_flag=True, help="Hand the sealed key over to a guardian elsewhere.")
@with_context
def export(context: Context, out: Path | None, with_key: bool) -> None:
    """Write the mandate as a file that any guardian can verify.

    Limits are counted by one guardian, so after --with-key this home refuses `guard`.
    """
    home = context.home
    newest_first = with_key or home.identity().handed_over
    grant = (home.pending() if newest_first else home.current()) or home.pending()
    grant = grant or home.require_current()
    document = grant.to_json(with_key=with_key)
    if with_key:
        if grant.key is None:
            raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
        if pairing := load_pairing(home):
            document["pairing"] = pairing
    data = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    with sole_guardian(home) if with_key else nullcontext():
        if out and str(out) != "-":
            if out.exists() and not out.is_file():
                raise click.UsageError("--out must name a file")
            write_atomically(out, data)
            then = " This home now refuses `guard`; run `mandate import` on the other." * with_key
            context.done({"file": str(out), **summary(grant.mandate.terms)}, f"Wrote {out}.{then}")
        else:
            click.echo(data, nl=False)
        if with_key:
            home.update_identity(handed_over=True)


@click.command("import")
@click.argument("file", type=FILE)
@owner_option
@password_option
@with_context
def import_(context: Context, file: Path, owner: str | None, password_file: Path | None) -> None:
    """Take a mandate, and its sealed key, from another home.

    The first import needs --owner and the key's password.
    """
    home, document = context.home, read_document(file)
    with state.exclusive(home, state.CEREMONY):
        identity = settled_identity(home)
        if identity is None and owner is None:
            raise click.UsageError("a first import needs --owner, as your wallet shows it")
        grant = read_grant(document, trusted_owner(context, owner))
        terms = grant.mandate.terms
        require_owner(identity, terms.owner)
        if identity:
            home.require_successor(grant.mandate)
        grant.mandate.require_in_force(time.time_ns() // 1_000_000)
        brings_key, grant = grant.key is not None, _with_own_key(context, grant)
        first = not home.newest_nonce()
        if first or password_file:
            grant.unseal(Password(password_file).existing("The key's password"))
        current = home.readable_current()
        _adopt(context, identity, grant, brings_key, current)
        if not home.is_current(grant):
            home.stage(grant)
        same_key = home.is_current_agent(terms.agent) or terms.nonce == home.newest_nonce()
        new_fee = current and grant.fee_approval not in (None, current.fee_approval)
        if first or (same_key and not new_fee):
            home.promote(grant)
        _keep_pairing(context, document.get("pairing"), terms.owner)
    status = "current" if home.is_current(grant) else "pending"
    then = "It is in force here." if status == "current" else "Run `mandate submit` to finish."
    context.done({"status": status, **summary(terms)}, f"{card(terms)}\n\nImported. {then}")


def _with_own_key(context: Context, grant: Grant) -> Grant:
    """An amendment comes without the key, which this home has already."""
    if grant.key:
        return grant
    for held in (context.home.readable_current(), context.home.pending()):
        if held and held.key and held.key.agent == grant.mandate.terms.agent:
            return replace(grant, key=held.key)
    message = "the file has no key, and this home does not hold its agent's"
    raise MandateError("no-key", message, "make the file with `mandate export --with-key`")


def _adopt(
    context: Context,
    identity: Identity | None,
    grant: Grant,
    brings_key: bool,
    current: Grant | None,
) -> None:
    terms, name = grant.mandate.terms, grant.mandate.agent_name
    if identity is None:
        context.home.save(IDENTITY, identity := new_identity(terms.owner, terms.network, name))
    if name != identity.agent_name and current and current.key:
        # Under another name the new key would not replace the old one, which would live on.
        message = f"its agent is named '{printable(name)}', and this home's '{identity.agent_name}'"
        raise MandateError("other-agent", message, "run `mandate revoke` here first")
    context.url_to_act_on(identity, terms.network)
    context.home.update_identity(
        agent_name=name,
        venue_url=identity.venue_url or context.named_url,
        handed_over=identity.handed_over and not brings_key,
    )


def _keep_pairing(context: Context, found: object, owner: Address) -> None:
    """It is not signed, and does no harm if wrong: every answer's signer is recovered."""
    try:
        pairing = msgspec.convert(found, Pairing)
    except msgspec.ValidationError:
        return
    if pairing.address == owner:
        context.home.save(PAIRING, pairing)
