"""What the owner is told about a loss limit is what the venue and the guardian show."""

import pytest

from owner.controls import held_by_policy
from tests.support.cli import Cli
from tests.support.trading import LONG, Trading, eventually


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


def test_positions_with_no_guardian_are_a_problem_and_the_loss_is_only_last_seen(bot, cli):
    assert "now 4.04 USD" in cli.ok("status").out and "unguarded" not in cli.findings()
    bot.stop()
    bot.venue.control(marks={"BTC": "50000"})
    text = cli.ok("status").out
    assert "last seen 4.04 USD" in text and "now 4.04" not in text and "+0.001 BTC" in text
    assert (cli.findings()["unguarded"], cli.run("doctor").status) == ("mandate guard", 1)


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
