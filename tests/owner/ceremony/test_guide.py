"""The guided `new`."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentkey.clients import read_clients
from mandate import card
from owner.ceremony.proposal import propose
from owner.context import at_venue
from tests.mandate.test_terms import TERMS, dollars, market_sets
from tests.support.cli import signature
from tests.support.owner import PASSWORD, limits
from venue.account import read_equity
from venue.practice import info

TWO = {"markets": limits().markets}


def sign_both(terminal, owner):
    for _ in range(2):
        data = json.loads(terminal.expect(r'(\{"[^\r]*)\r')[1])
        terminal.answer("terminal-too-small", signature(owner, data))


def test_a_newcomer_goes_from_two_answers_to_a_client_and_one_command(cli, owner, listed):
    flags = ("--owner", owner.address, "--via", "terminal", "--home", cli.home.path)
    with cli.start("new", *flags, size=(30, 10)) as terminal:
        terminal.answer("Network", "testnet")
        terminal.answer("has 100,000 USD.*prepared to lose", "0")
        terminal.answer("not a number above zero.*prepared to lose", "0.2%")
        terminal.answer("Which markets", "btc eth")
        terminal.answer("trading ends +200 USD.*together +1000 USD.*move of 20%.*accept", "99")
        terminal.answer("not in the list.*accept", "7")
        terminal.answer(r"\[250 USD\]", "5")
        terminal.answer(r"takes no order under 10 USD.*\[250 USD\]", "15")
        terminal.answer("accept", "2")
        terminal.answer(r"\[200 USD\]", "100")
        terminal.answer("together +500 USD.*one opening +15 USD.*accept", "")
        terminal.answer("Choose a password.*: ", PASSWORD)
        terminal.answer("Type it again: ", PASSWORD)
        terminal.answer("Worst case: once these markets have lost 100 USD.*Go on", "")
        sign_both(terminal, owner)
        terminal.answer("Add one now", "")
        terminal.answer("A name", "")
        terminal.answer("Apprise URL", "")
        terminal.answer("not shown", "no url")
        terminal.answer("Apprise URL", "")
        terminal.answer("not shown", "json://127.0.0.1:9/hook")
        terminal.answer("ping URL", "")
        terminal.answer("not shown", "http://127.0.0.1:9/ping")
        assert terminal.wait() == 0
    assert [row["heartbeat"] for row in cli.json("alerts", "list")["destinations"]] == [False, True]
    assert terminal.text.count("Next") == 1
    assert terminal.text.rstrip().endswith(f"mandate guard --home {cli.home.path}")
    assert cli.terms.limits == limits(
        max_loss_usd="100",
        closes_at_max_loss=True,
        max_daily_loss_usd="25",
        max_position_total_usd="500",
        max_position_usd="250",
        max_order_usd="15",
        max_daily_notional_usd="2000",
        max_daily_orders=100,
    )
    assert (listed(), [c.name for c in read_clients(cli.home)]) == ([cli.terms.agent], ["mybot"])


def test_an_account_with_a_history_is_offered_a_rehearsal(cli, owner, venue):
    venue.sdk(owner.secret).market_open("BTC", True, 0.01)
    venue.sdk(owner.secret).market_close("BTC")
    flags = ("--owner", owner.address, "--network", "testnet", "--via", "terminal")
    with cli.start("new", *flags) as terminal:
        terminal.answer("prepared to lose", "100")
        terminal.answer("Which markets", "btc")
        terminal.answer("traded before", "")
        shown = terminal.expect("(.*)accept them all")[1]
    assert "order-too-large" in shown


def test_offline_it_asks_without_the_account_and_offers_no_client(cli, owner, venue):
    flags = ("--owner", owner.address, "--network", "testnet", "--offline", *cli.password)
    with cli.start("new", *flags, "--via", "terminal", size=(30, 10)) as terminal:
        terminal.answer("prepared to lose, in USD: ", "50")
        terminal.answer("Which markets", "btc")
        terminal.answer("accept", "3")
        terminal.answer("Close the positions", "n")
        terminal.answer("accept", "")
        terminal.answer("Go on", "")
        sign_both(terminal, owner)
        assert terminal.wait() == 0
    assert terminal.text.rstrip().endswith("Run `mandate submit` within two days.")
    assert cli.terms.message()["maxLoss"] == "stop opening at 50 USD lost"
    assert venue.requests() == []


def test_an_account_that_cannot_be_used_is_named_before_any_question(cli, owner):
    flags = ("--owner", owner.address, "--network", "testnet", "--sub-account", TERMS.agent)
    with cli.start("new", *flags, "--via", "terminal") as terminal:
        assert terminal.wait() == 1
    assert "wrong-account" in terminal.text and "prepared" not in terminal.text


@given(market_sets, dollars, st.none() | st.just(Decimal(0)) | dollars)
def test_any_proposal_can_be_signed_and_can_work(names, loss_usd, equity_usd):
    proposed = propose({"markets": TWO["markets"].of(names)}, loss_usd, equity_usd)
    terms = replace(TERMS, format=2, limits=proposed)
    assert terms.typed_data() and "Warning" not in card.card(terms)
    assert proposed.max_order_usd <= proposed.max_position_usd <= proposed.max_position_total_usd
    assert proposed.max_daily_loss_usd <= proposed.max_loss_usd == loss_usd


def test_the_proposed_positions_fit_the_accounts_margin():
    loss_usd, equity_usd = Decimal(900), Decimal(1000)
    assert propose(TWO, loss_usd, equity_usd).max_position_total_usd == 2000
    assert propose(TWO | {"max_leverage": 1}, loss_usd, equity_usd).max_position_total_usd == 660


def test_choosing_no_loss_limit_and_no_total_keeps_the_other_proposals():
    none = {"max_loss_usd": None, "max_position_total_usd": None}
    usual = propose(TWO, Decimal(100), None)
    assert propose(TWO | none, Decimal(100), None) == replace(
        usual, **none, closes_at_max_loss=False
    )


@pytest.mark.parametrize(
    ("mode", "equity"), [("default", 100_000), ("unifiedAccount", 750), ("portfolioMargin", 750)]
)
def test_a_unified_accounts_equity_is_its_spot_usdc(venue, owner, monkeypatch, mode, equity):
    balances = [{"coin": "HYPE", "total": "3.0"}, {"coin": "USDC", "total": "750.0", "hold": "5"}]
    monkeypatch.setitem(info.SAME_FOR_EVERY_USER, "userAbstraction", mode)
    monkeypatch.setitem(info.SAME_FOR_EVERY_USER, "spotClearinghouseState", {"balances": balances})
    assert at_venue(venue.url, read_equity, owner.address) == equity
