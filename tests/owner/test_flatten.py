import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agentkey.sharing import share_markets
from guardian.control import SOCKET
from guardian.host import attach_socket
from tests.support.cli import Cli
from tests.support.guardians import guardian_process
from tests.support.trading import ETH, LONG, SOL, Trading, eventually, order, place, stop


@pytest.fixture
def bot(venue, tmp_path):
    """A long in BTC with a stop and an opening, and the owner's own ETH and SOL."""
    bot = Trading(venue, tmp_path)
    share_markets(bot.home, bot.terms.limits.markets)  # Or the owner's trade would freeze it.
    bot.start()
    for action in (LONG, place(order("90000")), place(stop("70000", "66000"))):
        assert bot.tries(action) in ("filled", "resting")
    bot.directly(place(order("4000", "0.1", asset=ETH, buy=False, tif="Ioc")))
    bot.directly(place(order("3000", "0.1", asset=ETH)))
    bot.directly(place(order("200", "1", asset=SOL, tif="Ioc")))
    yield bot
    bot.stop()


@pytest.fixture
def cli(bot, tmp_path):
    return Cli(tmp_path, bot.venue.url)


def held(bot):
    positions = bot.at_venue("clearinghouseState")["assetPositions"]
    return [each["position"]["coin"] for each in positions]


def test_a_running_guardian_needs_no_password(bot, cli):
    text = cli.ok("flatten", "--yes").out
    for part in (
        "long 0.001 BTC worth 100.00 USD",
        "sell 0.001 BTC if the mark reaches 70000",
        "Flat: the venue shows no position and lists no order in BTC, ETH.",
        "can lag by up to a minute",
        "Left alone: long 1 SOL",
    ):
        assert part in text
    assert (held(bot), bot.at_venue(), bot.tries(LONG)) == (["SOL"], [], "frozen")
    cli.ok("audit", "--offline")


@pytest.mark.parametrize("damaged", [(), ("ledger.db", "policy.toml", "clients.json")])
def test_with_no_guardian_it_takes_the_password_even_in_a_damaged_home(bot, cli, damaged):
    bot.stop()
    for name in damaged:
        bot.home.write(name, b"{ damaged")
    cli.fails("password-needed", "flatten", "--yes")
    assert not bot.home.is_frozen()
    assert cli.json("flatten", "--yes", *cli.password)["flat"] is True
    assert (held(bot), bot.at_venue(), bot.home.is_frozen()) == (["SOL"], [], True)


def test_it_asks_first_and_keeps_to_the_markets_named(bot, cli):
    cli.fails("usage", "flatten", status=2)
    cli.fails("market-not-allowed", "flatten", "--yes", "--markets", "sol")
    with cli.start("flatten") as terminal:
        terminal.answer("close everything", "")
        assert terminal.wait() == 1
    assert (len(held(bot)), bot.home.is_frozen()) == (3, False)
    assert "The freeze stops every market" in cli.ok("flatten", "--yes", "--markets", "eth").out
    assert held(bot) == ["BTC", "SOL"]
    assert [each["reduceOnly"] for each in bot.at_venue()] == [True]  # The freeze took the opening.


@pytest.mark.parametrize(
    "trouble",
    [{"faults": [{"path": "/exchange", "kind": "nonsense"}]}, {"freezeInfo": True}],
    ids=["orders fail", "reads lag"],
)
def test_it_reports_no_success_that_the_venue_does_not_show(bot, cli, monkeypatch, trouble):
    monkeypatch.setattr("account.closing.FLATTEN_SECONDS", 0)
    bot.venue.control(**trouble)
    result = cli.run("flatten", "--yes", "--json")
    report = json.loads(result.out)
    assert (result.status, report["flat"]) == (1, False)
    assert [each["market"] for each in report["positions"]] == ["BTC", "ETH"]
    assert any("long 0.001 BTC" in text for text in report["remains"])
    assert "flatten-stuck" in cli.ok("journal").out


def test_with_yes_it_freezes_before_it_reads_the_venue_and_waits_little_for_that(bot, cli):
    bot.fault("delay", "/info", type="frontendOpenOrders", ms=5000, count=1)
    with ThreadPoolExecutor() as pool:
        flatten = pool.submit(cli.ok, "flatten", "--yes")
        eventually(bot.home.is_frozen)
        assert (bot.tries(LONG), len(held(bot))) == ("frozen", 3)
    assert "Cannot show what is open in BTC, ETH: the venue is slow" in flatten.result().out
    assert held(bot) == ["SOL"]


@pytest.mark.parametrize("is_running", [True, False])
def test_it_covers_a_market_that_the_mandate_dropped(bot, cli, is_running):
    bot.owner.amend(bot.home, markets="ETH")
    assert bot.tries(LONG) == "market-not-allowed"
    if not is_running:
        bot.stop()
    assert cli.json("flatten", "--yes", *cli.password)["markets"] == ["BTC", "ETH"]
    assert held(bot) == ["SOL"]


def test_freeze_with_no_guardian_says_what_still_rests(bot, cli):
    bot.stop()
    text = cli.ok("freeze").out
    assert "still rest at the venue" in text and "mandate flatten" in text


def test_a_name_that_the_venue_does_not_list_is_refused_under_all_perps(venue, tmp_path):
    bot, cli = Trading(venue, tmp_path, markets="all perps"), Cli(tmp_path, venue.url)
    bot.directly(LONG)
    result = cli.run("flatten", "--yes", "--json", "--markets", "BTC-PERP", *cli.password)
    assert result.json["error"]["code"] == "unknown-market"
    assert "nothing was closed, and the home is frozen" in result.json["error"]["message"]
    assert (held(bot), bot.home.is_frozen()) == (["BTC"], True)
    assert cli.json("flatten", "--yes", "--markets", "btc", *cli.password)["markets"] == ["BTC"]
    assert held(bot) == []


@pytest.mark.parametrize("name", ["current.json", "home.json"])
def test_a_damaged_mandate_or_identity_stops_it_only_if_no_guardian_runs(bot, cli, name):
    bot.home.write(name, b"{ damaged")
    assert cli.json("freeze", "--client", "bot")["resting"] == 0
    assert cli.json("flatten", "--yes")["flat"] is True
    assert held(bot) == ["SOL"]
    bot.stop()
    result = cli.run("flatten", "--yes", "--json", *cli.password)
    assert result.status == 1 and "nothing was closed" in result.json["error"]["hint"]


def test_a_silent_guardian_leaves_the_home_frozen(bot, cli, monkeypatch):
    bot.stop()
    bot.home.remove(SOCKET)
    monkeypatch.setattr("guardian.control.ask_guardian.__defaults__", (0.1,))
    with socket.socket(socket.AF_UNIX) as silent:
        attach_socket(silent.bind, bot.home.path / SOCKET)
        silent.listen()
        error = cli.run("flatten", "--yes", "--json").json["error"]
        assert "not answering" in cli.run("status").out
        assert "problem: no-guardian: the guardian is running but" in cli.run("status").out
    assert error["code"] == "guardian-silent" and "may remain" in error["message"]
    assert bot.home.is_frozen()


def test_a_guardian_that_hangs_is_ended_and_the_positions_are_closed(bot, cli, monkeypatch):
    bot.stop()
    monkeypatch.setattr("guardian.control.ask_guardian.__defaults__", (0.1,))
    with guardian_process(bot.home) as guardian:
        guardian.send_signal(signal.SIGSTOP)
        try:
            for _ in range(150):  # More questions than its socket's queue holds.
                with socket.socket(socket.AF_UNIX) as asker, suppress(BlockingIOError):
                    asker.setblocking(False)
                    attach_socket(asker.connect, bot.home.path / SOCKET)
            cli.fails("guardian-silent", "flatten", "--yes")
            assert guardian.poll() is None  # Without the password, nothing could take its place.
            assert "was ended" in cli.ok("flatten", "--yes", *cli.password).err
            assert guardian.wait(10) == -signal.SIGKILL
        finally:
            guardian.kill()
    assert (held(bot), bot.at_venue(), bot.home.is_frozen()) == (["SOL"], [], True)
