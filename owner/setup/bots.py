"""The lines that point each supported bot at the guardian."""

from string import Template

from mandate.terms import Network, Terms

PLACEHOLDER = "SECRET"
DEFAULT_BOTS = ("python", "ccxt", "shell")

# For each: its lines, and what `$vault` becomes when the mandate is for a sub-account.
BOTS = {
    "python": (
        """\
# The official Python SDK
from eth_account import Account
from hyperliquid.exchange import Exchange
exchange = Exchange(Account.from_key("$secret"), "$url", account_address="$account"$vault)""",
        ', vault_address="$account"',
    ),
    "ccxt": (
        """\
# ccxt
import ccxt
urls = {"public": "$url", "private": "$url", "ws": {"public": "$socket"}}
exchange = ccxt.hyperliquid({"walletAddress": "$account", "privateKey": "$secret", \
"urls": {"api": urls, "test": urls}, "options": {"refSet": True$vault}})""",
        ', "vaultAddress": "$account"',
    ),
    "freqtrade": (
        """\
# Freqtrade: merge this into its configuration
{"exchange": {"name": "hyperliquid", "wallet_address": "$account", "private_key": "$secret",
  "ccxt_config": {"options": {"refSet": true$vault}, "urls": {
    "api": {"public": "$url", "private": "$url", "ws": {"public": "$socket"}},
    "test": {"public": "$url", "private": "$url", "ws": {"public": "$socket"}}}}}}""",
        ', "vaultAddress": "$account"',
    ),
    "shell": (
        """\
# An AI agent with a shell: have it read $url/manual, and give it
# GUARDIAN=$url and the secret as SECRET.""",
        "",
    ),
}


def bot_lines(bot: str, terms: Terms, url: str, secret: str) -> str:
    lines, vault = BOTS[bot]
    return Template(lines.replace("$vault", vault * (terms.account != terms.owner))).substitute(
        secret=secret,
        account=terms.account,
        url=url,
        socket=url.replace("http", "ws", 1) + "/ws",
        is_testnet=str(terms.network is Network.TESTNET).lower(),
    )
