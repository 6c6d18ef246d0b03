"""The first mandate after a lost ledger takes over the loss that the ledger held."""

from functools import partial
from unittest import mock

import pytest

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


def test_without_the_whole_history_nothing_x_a_revocation(cli, owner, secret):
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
