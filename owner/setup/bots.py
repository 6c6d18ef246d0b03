"""The lines that point each supported bot at the guardian."""

from string import Template

from mandate.terms import Terms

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
    "rust": (
        """\
// The official Rust SDK knows one local URL, so run `mandate guard --port 3001`
let wallet = "$secret".parse()?;
let exchange = ExchangeClient::new(None, wallet, Some(BaseUrl::Localhost), None, \
Some("$account".parse()?)).await?;""",
        "",
    ),
    "nktkas": (
        """\
// nktkas's TypeScript SDK
import * as hl from "@nktkas/hyperliquid";
import { privateKeyToAccount } from "viem/accounts";
const transport = new hl.WebSocketTransport({ url: "$socket" });
const wallet = privateKeyToAccount("$secret");
const exchange = new hl.ExchangeClient({ transport, wallet$vault });""",
        ', defaultVaultAddress: "$account"',
    ),
    "nautilus": (
        """\
# NautilusTrader: give these to a nautilus_pyo3.LiveNode. A TradingNode would ask the venue itself
# Set external_order_claims in each strategy, or it misses a close at the loss limit
from nautilus_trader.core import nautilus_pyo3 as nt
where = {"base_url_http": "$url/info", "base_url_ws": "$socket",
    "environment": nt.HyperliquidEnvironment.$network}
data_config = nt.HyperliquidDataClientConfig(**where)
exec_config = nt.HyperliquidExecClientConfig(**where, base_url_exchange="$url/exchange",
    private_key="$secret", account_address="$account"$vault)""",
        ', vault_address="$account"',
    ),
    "hummingbot": (
        """\
# Hummingbot: run this in agent-mandate's source folder, and start the bot from the same shell
export PYTHONPATH="$$PWD/examples/hummingbot" GUARDIAN=$url
hbot connect hyperliquid_perpetual
# Answer api_wallet, yes, $account and the secret.
# Say yes to the vault although the account is not one, or Hummingbot rejects the secret.""",
        "",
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
        network=terms.network.name,
    )
