"""What the owner is told about a loss limit is what the venue and the guardian show."""

from decimal import Decimal

import pytest

from owner.controls import held_by_policy
from tests.support.cli import Cli
from tests.support.trading import LONG, Trading, cancel, eventually, oid_of, place


@pytest.fixture
def bot(venue, tmp_path):
    """A long of 100 USD in BTC, which has lost 4 USD."""
    limits = {"max_loss_usd": "20", "closes_at_max_loss": True, "max_daily_loss_usd": "3"}
    bot = Trading(venue, tmp_path, format=2, **limits).start()
    assert bot.tries(LONG) == "filled"
    venue.control(marks={"BTC": "96000"})
    eventually(lambda: bot.api("/v1/state").get("profit_usd") == "-4.045")
    yield bot
    bot.stop()


@pytest.fixture
def cli(bot, tmp_path):
    return Cli(tmp_path, bot.venue.url)


def test_with_no_guardian_the_figures_are_the_same_and_follow_the_venue(bot, cli):
    def figures():
        found = cli.json("status")
        return {key: found[key] for key in ("limits", "positions", "profitUsd", "backstopLossUsd")}

    running = figures()
    bot.stop()
    assert figures() == running and running["limits"]["max-loss"]["used"] == "4.04 USD"
    (stop,) = bot.at_venue("frontendOpenOrders")
    assert Decimal(running["positions"][0]["backstopPrice"]) == Decimal(stop["triggerPx"])
    assert 0 < Decimal(running["backstopLossUsd"]) - (100 - Decimal(stop["triggerPx"]) / 1000) < 1
    bot.venue.control(marks={"BTC": "90000"})
    text = cli.ok("status").out
    assert "now 10.04 USD" in text and "long 0.001 BTC worth 90.00 USD, backstop at" in text
    assert "warning: no-guardian" in text
    assert "last seen 4.04 USD" in cli.ok("status", "--offline").out

    bot.directly(cancel(stop["oid"]))
    text = cli.ok("status").out
    assert "NO backstop" in text and "problem: no-guardian" in text


def test_a_backstop_that_fired_with_no_guardian_shows(bot, cli):
    bot.stop()
    (stop,) = bot.at_venue("frontendOpenOrders")
    bot.venue.control(marks={"BTC": str(Decimal(stop["triggerPx"]) - 10)})
    report = cli.json("status")
    assert report["positions"] == [] and 15 < -Decimal(report["profitUsd"]) <= 20
    assert any("a backstop has fired" in each["message"] for each in report["findings"])
    lost = report["limits"]["max-loss"]["used"]
    assert Decimal(lost.split()[0]) == -Decimal(report["profitUsd"]) < 20
    assert f"now {lost}, and it counts as reached" in cli.ok("status").out
    assert "Worst loss that the guardian saw 20.00" not in " ".join(cli.ok("report").out.split())
    assert "00:00 UTC" not in str(report["findings"])
    bot.start()
    eventually(lambda: bot.api("/v1/state").get("profit_usd"))
    headroom = bot.api("/v1/state")["headroom"]
    assert (headroom["loss_limit_opening_usd"], headroom["term_loss_usd"]) == ("0", "0")


def test_the_backstop_of_a_resting_bid_is_named_with_what_it_would_lose(venue, tmp_path):
    limits = {"max_loss_usd": "20", "closes_at_max_loss": True}
    bot, cli = Trading(venue, tmp_path, format=2, **limits).start(), Cli(tmp_path, venue.url)

    def shown():
        found = cli.json("status")
        return found["backstops"], found["backstopLossUsd"]

    try:
        assert bot.tries(place()) == "resting"
        eventually(lambda: shown()[0])
        running = shown()
    finally:
        bot.stop()
    (price,) = (o["triggerPx"] for o in bot.at_venue("frontendOpenOrders") if o["isTrigger"])
    (stop,), loss = shown()
    assert running == shown() and Decimal(stop["price"]) == Decimal(price)
    assert 0 < Decimal(loss) - (99 - Decimal(price) / 1000) < 1
    said = f"BTC at {stop['price']} for resting buys. If every backstop fires, the loss is about"
    assert f"{said} {loss} USD" in cli.ok("status").out


def test_positions_that_were_not_read_are_never_called_closed(bot, cli):
    bot.stop()
    cli.ok("policy", "set", "--max-loss", "4")
    text = cli.ok("status", "--offline").out
    assert "loss-limit-reached" in text and "What is open is not known" in text
    assert "final loss" not in text
    assert "The guardian cannot close the positions" in cli.ok("status").out


def test_a_resting_bid_counts_as_the_guardian_counts_it(venue, tmp_path):
    bot, cli = Trading(venue, tmp_path, format=2).start(), Cli(tmp_path, venue.url)
    oid = oid_of(bot.send(place()))
    assert cli.json("status")["limits"]["max-position"]["used"] == "99 USD"
    bot.stop()
    assert cli.json("status")["limits"]["max-position"]["used"] == "99 USD"
    bot.directly(cancel(oid))
    assert cli.json("status")["limits"]["max-position"]["used"] == "0 USD"


def test_a_guardian_without_fresh_readings_fails_the_check(bot, cli):
    bot.venue.control(feeds=False, faults=[{"path": "/info", "kind": "nonsense"}])
    bot.start()
    report = cli.run("status", "--check", "--offline", "--json").json
    assert "stale-data" in {finding["code"] for finding in report["findings"]}
    assert "max-loss" in report["lastSeen"]


def test_a_reached_limit_advises_flatten_only_while_a_position_stands(cli):
    assert cli.findings()["daily-loss-reached"] == "mandate flatten"
    cli.ok("flatten", "--yes")
    assert "still nothing opens" in cli.ok("unfreeze", *cli.password).out
    assert cli.findings()["daily-loss-reached"] == "mandate amend --max-daily-loss AMOUNT"
    assert "stay open" not in cli.ok("status").out


def test_a_policy_that_would_start_a_close_out_asks_first(bot, cli):
    with cli.start("policy", "set", "--max-loss", "4") as terminal:
        terminal.answer("all the same", "")
        assert terminal.wait() == 1
    assert not bot.home.has("policy.toml")
    assert "closes every" not in cli.ok("policy", "set", "--max-loss", "5").err
    assert "closes every position in BTC, ETH" in cli.ok("policy", "set", "--max-loss", "4").err


def test_a_wider_mandate_is_told_that_the_policy_sets_the_close_out(bot, cli):
    cli.ok("policy", "set", "--max-loss", "10")
    [note] = held_by_policy(bot.home, bot.terms.limits)
    assert "to 10 USD, and the positions are closed at that loss;" in note


@pytest.mark.parametrize(
    ("flag", "reached", "higher"),
    [("max-daily-orders", "1", "2"), ("max-daily-notional", "100", "101"), ("max-loss", "4", "5")],
)
def test_a_client_that_has_reached_its_own_limit_is_named(cli, flag, reached, higher):
    cli.ok("policy", "set", "--client", "bot", f"--{flag}", reached)
    assert cli.findings()["client-stopped"] == f"mandate policy set --client bot --{flag} AMOUNT"
    cli.ok("policy", "set", "--client", "bot", f"--{flag}", higher)
    assert "client-stopped" not in cli.findings()
