"""`client add`: what it prints works."""

import json

from agentkey.clients import read_clients, token_hash
from owner.setup.bots import BOTS
from tests.support.outside import PROJECT


def section(text, heading):
    return text.partition(f"# {heading}")[2].partition("\n")[2].partition("\n\n")[0]


def test_each_bots_lines_name_the_guardian_alone_and_the_default_is_short(live):
    uses = [word for bot in BOTS for word in ("--for", bot)]
    assert live.ok("client", "add", "short", *live.password).out.count("\n") < 28
    printed = live.ok("client", "add", "bot", *uses, *live.password).out
    assert {part.split(":")[0] for part in printed.split("://")[1:]} <= {"127.0.0.1", "localhost"}
    example = json.loads((PROJECT / "examples/freqtrade.json").read_text())["exchange"]
    exchange = json.loads(section(printed, "Freqtrade"))["exchange"]
    assert exchange["ccxt_config"] == example["ccxt_config"]
    assert exchange["wallet_address"] == live.terms.account
    assert token_hash(exchange["private_key"]) == read_clients(live.home)[1].secret_sha256
