"""The first mandate after a lost ledger takes over the loss that the ledger held."""

from decimal import Decimal
from functools import partial
from unittest import mock

import pytest

from agentkey.home import CURRENT
from guardian.control import ask_guardian
from owner.status.counts import read_profit
from tests.owner.ceremony.test_format_2 import await_profit, lose_9_usd, shown
from tests.owner.test_handover_count import room
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.guardians import guardian_thread, sdk
from tests.support.trading import eventually

LEFT = "The loss so far, 9.05 USD, carries over, which leaves 50.95 USD of maxLoss"


def lose_money_and_ledger(cli, owner, venue):
    secret = cli.json("client", "add", "bot", *cli.password)["secret"]
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
    lose_ledger(cli)
    return secret


def lose_ledger(cli):
    cli.home.write("ledger.db", b"{ damaged")
    with guardian_thread(cli.home, new_ledger=True):
        await_profit(cli, "0")


@pytest.fixture
def secret(cli, owner, venue):
    cli.new(owner, *FORMAT_2)
    return lose_money_and_ledger(cli, owner, venue)


def used(cli):
    return cli.json("status")["limits"]["max-loss"]["used"]


@pytest.mark.parametrize("command", ["amend", "rotate"])
def test_the_limit_holds_in_total(cli, owner, venue, secret, command):
    venue.control(marks={"BTC": "80000"})  # The history and the new count both have this.
    with guardian_thread(cli.home) as url:
        await_profit(cli, "-9")
        text = shown(cli, owner, command)
        assert "18.05 USD, carries over, which leaves 41.95 USD of maxLoss" in text
        await_profit(cli, "-18.04")
    shown(cli, owner, "amend", "--max-loss", "20")
    with guardian_thread(cli.home) as url:  # Neither a mandate nor a restart adds it again.
        eventually(lambda: room(url, secret) == "1.9595")
        venue.control(marks={"BTC": "77000"})
        held = partial(venue.info, "clearinghouseState", user=owner.address)
        eventually(lambda: not held()["assetPositions"])
    floors = cli.json("report")["loss_floors"]
    assert [float(f["usd"]) for f in floors if f["flag"] == "max-loss"][-1] == -20


def test_a_second_lost_ledger_and_a_hand_over_keep_it(cli, other, owner, secret):
    assert LEFT in shown(cli, owner, "amend")
    lose_ledger(cli)
    assert LEFT in shown(cli, owner, "amend")
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    other.ok("import", file, "--owner", owner.address, *other.password)
    assert used(other) == "9.04 USD"


def test_a_mandate_that_was_signed_in_another_home_takes_it_over(cli, other, owner, venue):
    cli.new(owner, *FORMAT_2)
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    other.ok("import", file, "--owner", owner.address, *other.password)
    lose_money_and_ledger(other, owner, venue)
    shown(cli, owner, "amend", "--max-order", "70")
    cli.ok("export", "--out", file)
    assert LEFT in " ".join(other.ok("import", file).out.split())
    with guardian_thread(other.home):
        await_profit(other, "-9.04")


def test_without_the_whole_history_no_loss_limit_is_signed(cli, owner, secret):
    before = cli.terms
    assert "without --offline" in cli.fails(
        "loss-unknown", "amend", "--offline", "--via", "terminal"
    )
    with mock.patch("venue.history.History.fills_from_ms", before.nonce + 1):
        assert "mandate revoke" in cli.fails("loss-unknown", "amend", "--via", "terminal")
        assert cli.terms == before and not cli.home.has("ceremony.json")


def test_new_after_revoke_still_begins_afresh(cli, owner, secret):
    shown(cli, owner, "amend")
    shown(cli, owner, "revoke")
    assert "begins at zero" in shown(cli, owner, "new", *LIMITS, *FORMAT_2, "--share-markets")
    with guardian_thread(cli.home):
        await_profit(cli, "0")


def move(cli, other, owner):
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    return other.ok("import", file, "--owner", owner.address, *other.password)


def add_bot(cli):
    return cli.json("client", "add", "bot", *cli.password)["secret"]


def short_history(cli):
    return mock.patch("venue.history.History.fills_from_ms", cli.terms.nonce + 1)


def test_a_market_that_was_dropped_before_a_hand_over_counts(cli, other, owner, venue):
    def has_dropped_btc():
        ask_guardian(cli.home, {"command": "status"})
        return "BTC" not in read_profit(cli.home).markets

    cli.new(owner, *FORMAT_2)
    secret = add_bot(cli)
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, bot := sdk(url, secret, owner.address))
        bot.market_close("BTC")
        await_profit(cli, "-9.08")
    shown(cli, owner, "amend", "--markets", "eth")
    with guardian_thread(cli.home):
        eventually(has_dropped_btc)
    move(cli, other, owner)
    with guardian_thread(other.home):
        await_profit(other, "-9.08")
    lose_ledger(other)
    assert "The loss so far, 9.08 USD, carries over" in shown(other, owner, "amend")


def test_a_market_that_an_amendment_added_counts(cli, owner, venue):
    cli.new(owner, *FORMAT_2, "--markets", "eth")
    shown(cli, owner, "amend", "--markets", "btc eth")
    lose_money_and_ledger(cli, owner, venue)
    assert LEFT in shown(cli, owner, "amend")
    assert cli.json("report")["total_usd"] == "-9.0405"


def test_the_gain_of_a_key_from_before_a_hand_over_hides_no_loss(cli, other, owner, venue):
    cli.new(owner, *FORMAT_2)
    secret = add_bot(cli)
    with guardian_thread(cli.home) as url:
        (bot := sdk(url, secret, owner.address)).market_open("BTC", True, 0.0009)
        venue.control(marks={"BTC": "120000"})
        await_profit(cli, "17.96")
        bot.market_close("BTC")
        await_profit(cli, "17.91")
        venue.control(marks={"BTC": "100000"})
    shown(cli, owner, "rotate")
    with guardian_thread(cli.home) as url:
        await_profit(cli, "0")
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
    move(cli, other, owner)
    with guardian_thread(other.home):
        await_profit(other, "-9.04")
    lose_ledger(other)
    assert LEFT in shown(other, owner, "amend")


def test_a_damaged_mandate_does_not_make_a_loss_count_twice(cli, owner, venue, secret):
    venue.control(marks={"BTC": "80000"})
    with guardian_thread(cli.home):
        await_profit(cli, "-9")
    cli.home.write(CURRENT, b"{ damaged")
    shown(cli, owner, "rotate")
    assert read_profit(cli.home).profit_usd == Decimal("-18.0405")


def test_a_third_home_reads_it_and_a_refused_import_can_be_repeated(cli, other, owner, secret):
    first = short_history(cli)
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    shown(cli, owner, "amend")
    cli.ok("export", "--with-key", "--out", file)
    with first:
        other.fails("loss-unknown", "import", file, "--owner", owner.address, *other.password)
    assert LEFT in " ".join(move(cli, other, owner).out.split())
    with guardian_thread(other.home):
        await_profit(other, "-9.04")


def test_a_refused_import_leaves_the_key_handed_over(cli, owner, secret):
    first = short_history(cli)
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    shown(cli, owner, "amend")
    cli.ok("export", "--with-key", "--out", file)
    with first:
        cli.fails("loss-unknown", "import", file, *cli.password)
    assert cli.home.identity().handed_over
    assert LEFT in " ".join(cli.ok("import", file, *cli.password).out.split())
    assert not cli.home.identity().handed_over


def test_a_count_that_has_it_already_comes_back_without_the_history(cli, other, owner, venue):
    cli.new(owner, *FORMAT_2)
    move(cli, other, owner)
    lose_money_and_ledger(other, owner, venue)
    shown(other, owner, "amend")
    with short_history(cli):
        assert LEFT in " ".join(move(other, cli, owner).out.split())


@pytest.mark.parametrize("is_short", [False, True])
def test_a_later_limit_takes_over_what_was_lost_without_one(cli, owner, venue, is_short):
    cli.new(owner, "--max-position", "500")
    lose_money_and_ledger(cli, owner, venue)
    if is_short:
        with short_history(cli):
            shown(cli, owner, "amend")
            cli.fails("loss-unknown", "amend", "--max-loss", "60", "--via", "terminal")
    else:
        shown(cli, owner, "amend")
    assert LEFT in shown(cli, owner, "amend", "--max-loss", "60")


def test_a_gain_since_is_not_taken_for_a_loss(cli, owner, venue):
    cli.new(owner, *FORMAT_2)
    secret = add_bot(cli)
    with guardian_thread(cli.home) as url:
        sdk(url, secret, owner.address).market_open("BTC", True, 0.0009)
        await_profit(cli, "-0.04")
    lose_ledger(cli)
    venue.control(marks={"BTC": "120000"})
    with guardian_thread(cli.home):
        await_profit(cli, "18")
        shown(cli, owner, "amend")
        await_profit(cli, "17.96")


def test_a_limit_that_was_reached_stays_reached_after_a_rebound(cli, owner, venue):
    cli.new(owner, *FORMAT_2, "--max-loss", "9", "--at-max-loss", "stop")
    secret = add_bot(cli)
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, bot := sdk(url, secret, owner.address))
        bot.market_close("BTC", 0.0002)
        venue.control(marks={"BTC": "100000"})
        await_profit(cli, "-2.05")
    lose_ledger(cli)
    with guardian_thread(cli.home) as url:
        assert "It has reached maxLoss" in shown(cli, owner, "amend")
        await_profit(cli, "-2.05")
        eventually(lambda: room(url, secret) == "0")
