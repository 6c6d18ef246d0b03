"""The `alerts` commands, which manage where alerts are sent."""

import asyncio
import sys
from typing import Any

import click

from agentkey.hardening import harden_process
from cli.context import Context, with_context
from guardian.host import THIS_COMPUTER
from mandate.errors import MandateError
from mandate.terms import iso_time
from owner.alerts import commands
from owner.alerts.destinations import Destination, add_destination, read_destinations
from owner.alerts.sending import MAX_URL_LENGTH, parse_url, require_apprise
from owner.alerts.state import read_state


class _DiscreetGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Click's usage errors repeat what was typed, which may be a URL in the wrong place."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if "://" not in error.format_message():
                raise
            message = "a URL is a secret, so only `mandate alerts add` takes one, at its prompt"
            raise click.UsageError(message, error.ctx) from None


@click.group(cls=_DiscreetGroup)
def alerts() -> None:
    """Be told when it matters, by Telegram, Discord, ntfy, e-mail or a webhook."""


# Arguments are taken and refused here, because click's own refusal would repeat a URL.
@alerts.command(context_settings={"allow_extra_args": True})
@click.option("--heartbeat", is_flag=True, help="Ping it each minute while an exit could pass.")
@with_context
def add(context: Context, heartbeat: bool) -> None:
    """Add an Apprise URL. It is a secret, so it is read from a prompt or standard input.

    \b
    ntfy://A_LONG_RANDOM_TOPIC    tgram://BOT_TOKEN/CHAT_ID
    ntfys://HOST/TOPIC            discord://WEBHOOK_ID/WEBHOOK_TOKEN
    jsons://HOST/PATH             mailtos://USER:PASSWORD@example.com
    """
    if click.get_current_context().args:
        raise click.UsageError("a URL is a secret: give it at the prompt or on standard input")
    context.home.identity()
    if not heartbeat:
        require_apprise()
    if context.interactive:
        harden_process()
        text = click.prompt("URL (it is not shown)", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read(5 * MAX_URL_LENGTH).decode(errors="surrogateescape")
    url = parse_url(text, is_heartbeat=heartbeat)
    new = add_destination(context.home, url, THIS_COMPUTER.wall_ms(), is_heartbeat=heartbeat)
    text = f"Added the {new}. It is used while the guardian runs. Try it: mandate alerts test"
    context.done(_describe(new), text)


@alerts.command("list")
@with_context
def list_(context: Context) -> None:
    """List the destinations, without their URLs."""
    failing, rows, lines = read_state(context.home).failing_since_ms, [], []
    for each in read_destinations(context.home).destinations:
        since = iso_time(failing[each.id]) if each.id in failing else None
        rows.append(_describe(each) | {"failingSince": since})
        note = f", failing since {since}" if since else ""
        lines.append(f"{each}, added {iso_time(each.added_ms)}{note}")
    nothing = "No alerts are set up. Add a destination: mandate alerts add"
    context.done({"destinations": rows}, "\n".join(lines) or nothing)


@alerts.command()
@click.argument("name", metavar="ID")
@with_context
def remove(context: Context, name: str) -> None:
    """Remove a destination. Every destination is told of it, this one included."""
    gone, untold = asyncio.run(commands.remove(context.home, name))
    note = "".join(f"\nThe {each} could not be told of the removal." for each in untold)
    result = {"removed": gone.id, "untold": [each.id for each in untold]}
    context.done(result, f"Removed the {gone}.{note}")


@alerts.command()
@with_context
def test(context: Context) -> None:
    """Send a test message to each destination, and ping each heartbeat."""
    results = asyncio.run(commands.try_all(context.home))
    for each, worked in results.items():
        context.say(f"{each}: {'accepted' if worked else 'FAILED'}")
    if failed := [str(each) for each, worked in results.items() if not worked]:
        hint = "check the URL and the network; `mandate alerts remove ID` removes a wrong one"
        raise MandateError("alert-failed", f"the test failed for {', '.join(failed)}", hint)
    context.done({"accepted": [each.id for each in results]})


def _describe(each: Destination) -> dict[str, Any]:
    return {"id": each.id, "scheme": each.scheme, "heartbeat": each.is_heartbeat}
