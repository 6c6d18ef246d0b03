"""verify, export and import."""

from pathlib import Path

import click

from cli.context import FILE, Context, owner_option, password_option, with_context
from cli.times import parse_time
from mandate.card import card
from mandate.terms import spell_time
from owner import handover
from owner.ceremony.succession import carried_loss
from owner.context import summary
from owner.controls import held_by_policy


@click.command()
@click.argument("file", type=FILE)
@owner_option
@click.option("--at", metavar="TIME", help="Judge the term at this time instead of now.")
@with_context
def verify(context: Context, file: Path, owner: str | None, at: str | None) -> None:
    """Check an exported file and print its terms. It cannot tell whether the key was revoked."""
    terms = handover.verify_file(context, file, owner, parse_time(at) if at else None)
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
    then = " This home now refuses `guard`; run `mandate import` on the other." * with_key
    with handover.exporting(context.home, with_key=with_key) as (terms, data):
        if out is None or str(out) == "-":
            click.echo(data, nl=False)
        else:
            handover.write_export(context.home, out, data)
            context.done({"file": str(out), **summary(terms)}, f"Wrote {out}.{then}")


@click.command("import")
@click.argument("file", type=FILE)
@owner_option
@password_option
@with_context
def import_(context: Context, file: Path, owner: str | None) -> None:
    """Take a mandate, and its sealed key, from another home.

    The first import needs --owner and the key's password.
    """
    is_first = not context.home.newest_nonce()
    grant = handover.import_file(context, file, owner)
    terms, status, then = grant.mandate.terms, "pending", "Run `mandate submit` to finish."
    if context.home.is_current(grant):
        status, then = "current", "`mandate status` shows whether the venue lists its key."
    notes = held_by_policy(context.home, terms.limits)
    if context.home.is_frozen():
        notes.append("The home is frozen: nothing opens until `mandate unfreeze`.")
    if is_first:
        notes.append("Alerts do not move with a key. `mandate alerts add` sets them up here.")
    carried, lost_usd = carried_loss(context, terms.limits, terms, is_signed=True)
    shown = card(terms, carried, lost_usd=lost_usd)
    text = "\n".join([f"{shown}\n\nImported. {then}", *notes])
    context.done({"status": status, **summary(terms), "notes": [*carried, *notes]}, text)
