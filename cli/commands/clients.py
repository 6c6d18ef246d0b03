"""client: add, list and remove those who may ask the guardian to trade."""

import click

from agentkey.clients import (
    add_client,
    parse_client_name,
    read_clients,
    remove_client,
)
from cli.context import Context, password_option, with_context
from guardian.control import ask_guardian
from mandate.errors import printable

_INSTRUCTIONS = """\
Client '{name}' is added. Its secret is shown this once:

  {secret}

The venue does not know this key. Never approve or fund it there.

# The official Python SDK
from eth_account import Account
from hyperliquid.exchange import Exchange
exchange = Exchange(Account.from_key("{secret}"), "{url}", account_address="{account}"{sdk_vault})

# ccxt
import ccxt
urls = {{"public": "{url}", "private": "{url}", "ws": {{"public": "{socket}/ws"}}}}
exchange = ccxt.hyperliquid({{"walletAddress": "{account}", "privateKey": "{secret}", \
"urls": {{"api": urls, "test": urls}}, "options": {{"refSet": True{ccxt_vault}}}}})

# An AI agent with a shell: have it read {url}/manual, and give it
# GUARDIAN={url} and SECRET set to the secret."""


@click.group()
def client() -> None:
    """Those who may ask the guardian to trade. None of them can widen anything."""


@client.command()
@click.argument("name")
@password_option
@with_context
def add(context: Context, name: str) -> None:
    """Print a new client's secret, once, with the lines to paste into a bot."""
    add_and_explain(context, parse_client_name(name))


def add_and_explain(context: Context, name: str) -> None:
    grant = context.home.require_current()
    grant.check_password(context.password.existing())
    running, terms = ask_guardian(context.home, {"command": "status"}), grant.mandate.terms
    url, sub = running["url"] if running else "http://127.0.0.1:8751", terms.account != terms.owner
    secret = add_client(context.home, name)
    text = _INSTRUCTIONS.format(
        name=name,
        secret=secret,
        url=url,
        socket=url.replace("http", "ws"),
        account=terms.account,
        sdk_vault=f', vault_address="{terms.account}"' * sub,
        ccxt_vault=f', "vaultAddress": "{terms.account}"' * sub,
    )
    context.done({"name": name, "secret": secret}, text)


@client.command("list")
@with_context
def list_(context: Context) -> None:
    """Show the clients."""
    clients = [{"name": c.name, "address": c.address} for c in read_clients(context.home)]
    lines = [printable(f"{row['name']:<20} {row['address']}") for row in clients]
    context.done({"clients": clients}, "\n".join(lines) or "None yet; `mandate client add NAME`.")


@client.command()
@click.argument("name")
@with_context
def remove(context: Context, name: str) -> None:
    """Shut a client out at once. Its resting orders stay."""
    remove_client(context.home, name := parse_client_name(name))
    context.done({"removed": name}, f"Removed '{name}'. Its resting orders stay.")
