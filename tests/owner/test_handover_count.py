"""The loss goes with the key, through `export --with-key` and `import`."""

import json
import shutil
from functools import partial

import pytest

from account.account import Count
from agentkey.clients import add_client
from agentkey.home import Home
from journal.counts import read_handover
from journal.saved import convert
from tests.support.guardians import call, guardian_thread, sdk
from tests.support.outside import PROJECT
from tests.support.trading import eventually

LIMITS = ("--max-loss", "60", "--max-order", "1000", "--max-position", "1000")


def room(url, secret):
    return call(url, "GET", "/v1/state", secret=secret)[1]["headroom"].get("term_loss_usd")


@pytest.fixture
def exported(live, owner, venue):
    """A file from a home that holds 900 USD of BTC, and has lost 54.405 of its 60."""
    live.ceremony("amend", owner, *LIMITS, "--max-daily-notional", "5000")
    secret = add_client(live.home, "bot")
    with guardian_thread(live.home) as url:
        sdk(url, secret, owner.address).order(
            "BTC", True, 0.009, 100_100, {"limit": {"tif": "Ioc"}}
        )
        stops = partial(venue.info, "frontendOpenOrders", user=owner.address)
        eventually(lambda: [stop for stop in stops() if float(stop["triggerPx"]) < 94_000])
        venue.control(marks={"BTC": "94000"})
        eventually(lambda: room(url, secret) == "5.595")
    live.ok("export", "--with-key", "--out", path := live.folder / "mandate.json")
    return path


def test_the_other_home_goes_on_from_the_loss(exported, other, owner, venue):
    card = other.ok("import", exported, "--owner", owner.address, *other.password).out
    assert "54.41 USD, carries over, which leaves 5.59 USD of maxLoss" in " ".join(card.split())
    assert other.json("status", "--offline")["limits"]["max-loss"]["used"] == "54.4 USD"
    assert other.json("status", "--offline")["limits"]["max-daily-orders"]["used"] == "1"
    secret = add_client(other.home, "bot")
    with guardian_thread(other.home) as url:
        eventually(lambda: room(url, secret) == "5.595")
        assert other.json("status", "--offline")["limits"]["max-daily-orders"]["used"] == "1"
        venue.control(marks={"BTC": "93000"})
        eventually(
            lambda: not venue.info("clearinghouseState", user=owner.address)["assetPositions"]
        )
    other.ok("import", exported)  # The same file again gives nothing back.
    with guardian_thread(other.home) as url:
        eventually(lambda: room(url, secret) == "0")
    assert other.json("status", "--offline")["limits"]["max-daily-orders"]["used"] == "1"
    assert other.json("audit", "--offline")["findings"] == []


def test_an_attached_stop_from_the_other_home_is_a_stop_and_no_damage(live, other, owner, venue):
    body = {"market": "BTC", "side": "buy", "usd": "50", "stop_loss": "99000"}
    secret = add_client(live.home, "bot")
    with guardian_thread(live.home) as url:
        assert (
            call(url, "POST", "/v1/orders", body, secret=secret, key="k")[1]["status"] == "filled"
        )
        eventually(lambda: call(url, "GET", "/v1/state", secret=secret)[1]["open_orders"])
    live.ok("export", "--with-key", "--out", path := live.folder / "mandate.json")
    other.ok("import", path, "--owner", owner.address, *other.password)
    secret = add_client(other.home, "bot")
    with guardian_thread(other.home) as url:

        def state():
            return call(url, "GET", "/v1/state", secret=secret)[1]

        assert [order["awaits_fill"] for order in state()["open_orders"]] == [False]
        venue.control(marks={"BTC": "98900"})
        [closed] = eventually(lambda: state()["closed_positions"])
        assert closed["cause"] == "stop_loss"
        eventually(lambda: state()["can_trade"], 5)


def test_a_file_from_before_the_first_trade_gives_no_loss_back(live, other, owner, venue):
    live.ceremony("amend", owner, *LIMITS, "--max-daily-notional", "5000")
    live.ok("export", "--with-key", "--out", path := live.folder / "mandate.json")
    live.ok("import", path)

    def buy(cli):
        secret = add_client(cli.home, "bot")
        with guardian_thread(cli.home) as url:
            bot = sdk(url, secret, owner.address)
            return str(bot.order("BTC", True, 0.001, 100_000, {"limit": {"tif": "Ioc"}}))

    assert "filled" in buy(live)
    other.ok("import", path, "--owner", owner.address, *other.password)
    assert "loss-limit-reached" in buy(other)
    other.ceremony("amend", owner)  # As `status` advises.
    assert "loss-limit-reached" not in other.run("status", "--offline").out


def test_a_lost_ledger_stays_lost_on_the_other_computer(live, other, owner):
    live.ceremony("amend", owner, *LIMITS)
    with guardian_thread(live.home):
        live.home.remove("ledger.db")
    live.ok("export", "--with-key", "--out", path := live.folder / "mandate.json")
    other.ok("import", path, "--owner", owner.address, *other.password)
    assert "lost with the ledger" in other.run("status", "--offline").out


def test_a_damaged_count_is_refused(exported, other, owner):
    document = json.loads(exported.read_text())
    document["count"]["saved"]["profit"]["worst_loss_usd"] = "little"
    exported.write_text(json.dumps(document))
    text = other.fails("malformed", "import", exported, "--owner", owner.address, *other.password)
    assert "count of the loss" in text and other.files() == {}


def test_the_frozen_sample_opens(tmp_path):
    home = Home(shutil.copytree(PROJECT / "tests/samples/account-2", tmp_path / "home"))
    handed = read_handover(home)
    saved = convert(handed.saved, Count)
    assert handed.usage[20_800]["bot"].orders == 2
    assert str(saved.profit.of(saved.fills).worst.normalize()) == "-54.405"
    assert [order.client for order in saved.orders] == ["bot"]
