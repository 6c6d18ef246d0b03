"""verify, export and import."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from agentkey.folder import read_capped, write_atomically
from agentkey.home import CURRENT, IDENTITY, Grant, Home
from cli.context import FILE, Context, summary, with_context
from cli.passwords import Password, password_option
from guardian.control import sole_guardian
from mandate.card import card
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from mandate.terms import spell_time
from mandate.verification import MAX_FILE_BYTES, load_document, verify_document
from owner.ceremony import state
from owner.ceremony.checks import local_ms
from owner.ceremony.pairing import load_pairing, settled_identity
from owner.handover import import_document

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
    mandate.require_in_force(parse_time(at) if at else local_ms())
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
    home, grant = context.home, _grant_to_export(context.home, with_key)
    document = grant.to_json(with_key=with_key)
    if not with_key:
        _write(context, document, out, grant, "")
        return
    if grant.key is None:
        raise MandateError("no-key", "this home's key was revoked", "run `mandate rotate`")
    if pairing := load_pairing(home):
        document["pairing"] = pairing
    with sole_guardian(home):
        then = " This home now refuses `guard`; run `mandate import` on the other."
        _write(context, document, out, grant, then)
        home.update_identity(handed_over=True)


def _grant_to_export(home: Home, with_key: bool) -> Grant:
    """Another guardian needs the newest mandate, and a reader the one in force."""
    for_guardian = with_key or home.identity().handed_over
    pending = home.pending() if for_guardian or not home.has(CURRENT) else None
    return pending or home.require_current()


def _write(
    context: Context, document: dict[str, Any], out: Path | None, grant: Grant, then: str
) -> None:
    data = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    if out is None or str(out) == "-":
        click.echo(data, nl=False)
        return
    if (out.exists() and not out.is_file()) or not out.parent.is_dir():
        raise click.UsageError("--out must name a file, in a folder that exists")
    if out.resolve().is_relative_to(context.home.path.resolve()):
        raise click.UsageError("--out is inside the home, whose own files it could replace")
    write_atomically(out, data)
    context.done({"file": str(out), **summary(grant.mandate.terms)}, f"Wrote {out}.{then}")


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
    if owner is None and settled_identity(home) is None:
        raise click.UsageError("a first import needs --owner, as your wallet shows it")
    trusted = trusted_owner(context, owner)
    with state.exclusive(home, state.CEREMONY):
        grant = import_document(context, document, trusted, Password(password_file))
    terms, status, then = grant.mandate.terms, "pending", "Run `mandate submit` to finish."
    if home.is_current(grant):
        status, then = "current", "`mandate status` shows whether the venue lists its key."
    context.done({"status": status, **summary(terms)}, f"{card(terms)}\n\nImported. {then}")
