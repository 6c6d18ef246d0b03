"""service."""

import click

from cli.context import Context, with_context
from mandate.errors import printable
from owner.systemd import install_steps, unit_text


@click.command()
@click.option("--port", type=click.IntRange(1024, 65535), default=8751, show_default=True)
@click.option("--unattended", is_flag=True, help="Start at boot, from an encrypted credential.")
@with_context
def service(context: Context, port: int, unattended: bool) -> None:
    """Print a hardened systemd unit. Its opening comment is the steps to install it."""
    unit = unit_text(port, unattended=unattended)
    steps, lines = install_steps(context.home.path, port, unattended=unattended), []
    for number, (purpose, commands) in enumerate(steps, 1):
        lines += [f"# {number}. {purpose}:", *(f"#      {printable(c, 5000)}" for c in commands)]
    listed = [{"purpose": purpose, "commands": commands} for purpose, commands in steps]
    context.done({"unit": unit, "steps": listed}, "\n".join([*lines, "", unit.rstrip()]))
