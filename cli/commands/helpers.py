"""demo, practice, service and completion: the commands that help with getting started."""

import asyncio
import secrets
import tempfile
from pathlib import Path
from typing import Any

import click
from click.shell_completion import get_completion_class

from agentkey.home import Home
from cli import passwords
from cli.context import PORT, Context, until_stopped, with_context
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
    for number, (purpose, commands) in enumerate(steps.items(), 1):
        lines += [f"# {number}. {purpose}:", *(f"#      {printable(c, 5000)}" for c in commands)]
    listed = [{"purpose": purpose, "commands": commands} for purpose, commands in steps.items()]
    context.done({"unit": unit, "steps": listed}, "\n".join([*lines, "", unit.rstrip()]))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script. For bash, add to ~/.bashrc:

    eval "$(mandate completion bash)"
    """
    root, kind = click.get_current_context().find_root().command, get_completion_class(shell)
    assert kind
    click.echo(kind(root, {}, "mandate", "_MANDATE_COMPLETE").source())


@click.command()
@click.option("--port", type=PORT, default=8752, show_default=True, help="On 127.0.0.1.")
@with_context
def practice(context: Context, port: int) -> None:
    """Run a stand-in for Hyperliquid Testnet. It forgets everything when it stops."""
    from venue.practice.server import PracticeVenue  # Slow to import.

    async def serve() -> None:
        async with PracticeVenue(port=port) as venue:
            then = f"Next: mandate new --network testnet --venue-url {venue.url}"
            context.done({"url": venue.url}, f"Practice venue at {venue.url}\n{then}")
            await until_stopped()

    asyncio.run(serve())


class _Narrator(Context):
    def done(self, result: dict[str, Any], text: str | None = None) -> None:
        self.say((text or "").splitlines()[0])


@click.command()
@with_context
def demo(context: Context) -> None:
    """Run the whole story on this computer alone, in a home that is then deleted."""
    from owner.demo import run_demo  # Slow to import.

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "password")).write_text(secrets.token_hex(16))
        home, secret = Home(Path(folder, "home")), passwords.Password(file)
        narrator = _Narrator(home, None, context.as_json, secret, interactive=False)
        result = asyncio.run(run_demo(narrator, Path(folder)))
    context.done(result, "\nThat was the practice venue. With your own wallet: `mandate new`.")
