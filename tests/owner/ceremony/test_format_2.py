"""Which format a ceremony writes, and what becomes of the loss limit from one to the next."""

import json
import re
import time
from dataclasses import replace
from decimal import Decimal

import pytest

from guardian.control import ask_guardian
from owner.ceremony.state import Ceremony, Step
from owner.ceremony.succession import has_fired
from owner.status.counts import read_profit
from tests.support.cli import FORMAT_2, LIMITS
from tests.support.guardians import guardian_thread, sdk
from tests.support.owner import limits
from tests.support.trading import eventually


def marks(result):
    return [" ".join(line.split()) for line in result.out.splitlines() if " -> " in line]


@pytest.fixture
def old(cli, owner, venue):
    """`cli`, with a mandate of format 1."""
    owner.make_home(cli.home.path, venue.url, format=1, max_daily_loss_usd="50")
    return cli


def bare_new(owner, *flags):
    return ("--owner", owner.address, "--network", "testnet", "--markets", "btc eth", *flags)


@pytest.mark.parametrize(
    ("flags", "loss", "total"),
    [
        (("--max-loss", "$1,000"), "close out at 1000 USD lost", "none"),
        (("--max-loss", "60", "--at-max-loss", "STOP"), "stop opening at 60 USD lost", "none"),
        (("--max-loss", "none"), "none", "none"),
        (("--max-position-total", "900"), "none", "900 USD in all markets"),
    ],
)
def test_every_new_mandate_is_of_format_2(cli, owner, flags, loss, total):
    signed = cli.new(owner, *flags).signed[0]
    message = signed["message"]
    assert (message["maxLoss"], message["maxPositionTotal"]) == (loss, total)
    assert signed["domain"]["version"] == "2"
    assert json.loads(cli.ok("export").out)["format"] == "agent-mandate/2"


def test_markets_and_a_loss_are_enough_and_the_card_shows_the_proposal(cli, owner, venue):
    venue.control(balances={owner.address: "400"})
    result = cli.ceremony("new", owner, *bare_new(owner, "--max-loss", "200", "--max-order", "70"))
    assert cli.terms.limits == limits(
        max_loss_usd="200",
        closes_at_max_loss=True,
        max_daily_loss_usd="50",
        max_position_total_usd="800",  # Two thirds of what 400 USD carries at 3x.
        max_position_usd="400",
        max_order_usd="70",
        max_daily_notional_usd="3200",
        max_daily_orders=100,
    )
    assert "maxPositionTotal  800 USD in all markets" in result.out


def test_no_loss_limit_must_be_typed_and_then_nothing_is_proposed(cli, owner):
    new = ("new", *bare_new(owner, "--max-order", "100"), "--via", "terminal", *cli.password)
    assert "give --max-loss:" in cli.fails("usage", *new, status=2)
    line = cli.fails("usage", *new, "--max-loss", "none", status=2)
    assert "give --max-leverage, --max-daily-orders, --max-daily-notional:" in line
    assert cli.files() == {}


@pytest.mark.parametrize("command", ["amend", "rotate"])
def test_a_mandate_of_format_1_is_followed_only_by_one_that_names_its_loss(old, owner, command):
    flags = ("--max-order", "90", "--via", "terminal", *old.password)
    assert "give --max-loss:" in old.fails("usage", command, *flags, status=2)
    old.ceremony(command, owner, "--max-loss", "none")
    assert [mandate.terms.format for mandate in old.home.archive()] == [1, 2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--max-loss", "0"), "--max-loss: '0' is not a number above zero"),
        (("--max-loss", "-50"), "--max-loss: '-50' is not a number above zero"),
        (("--max-loss", "1,5"), "--max-loss: '1,5' is ambiguous"),
        (("--max-loss", "5%"), "--max-loss: '5%' is not a number"),
        (("--max-loss", "stop opening at 50"), "--max-loss: "),
        (("--max-position-total", "1.500"), "--max-position-total: '1.500' is ambiguous"),
        (("--at-max-loss", "close"), "--at-max-loss: there is no loss limit"),
        (("--max-loss", "none", "--at-max-loss", "stop"), "--at-max-loss: there is no loss limit"),
    ],
)
def test_a_bad_loss_limit_is_named_before_anything_is_drafted(cli, owner, flags, cause):
    new = ("new", "--owner", owner.address, *LIMITS, "--via", "terminal", *cli.password)
    assert cause in cli.fails("bad-limit", *new, *flags)
    assert cli.files() == {}


@pytest.mark.parametrize("restart", [(), ("--restart",)])
def test_at_max_loss_alone_changes_and_discards_nothing(live, owner, restart):
    if restart:
        live.ceremony("amend", owner, "--max-order", "50", patience=0)
    before = live.files()
    live.fails("bad-limit", "amend", "--via", "terminal", "--at-max-loss", "stop", *restart)
    assert live.files() == before


def test_an_amendment_to_format_2_shows_the_two_limits_whose_meaning_changes(old, owner):
    result = old.ceremony("amend", owner, "--max-loss", "60")
    assert marks(result) == [
        "WIDER maxDailyLoss: stop opening at 50 USD -> stop opening at 50 USD lost today",
        "WIDER maxDailyNotional: 500 USD -> 500 USD filled or open",
        "narrower maxLoss: none -> close out at 60 USD lost",
    ]
    for name in ("maxDailyLoss", "maxDailyNotional"):
        assert f"{name} changes its meaning" in result.out
    assert "changes its meaning" not in old.ceremony("amend", owner, "--max-order", "90").out


def test_the_format_and_the_action_at_the_limit_stay_until_they_are_named(cli, owner):
    cli.new(owner, *FORMAT_2)
    for command, flags, mark, loss in [
        ("amend", ("--at-max-loss", "stop"), "WIDER", "stop opening at 60 USD lost"),
        ("rotate", ("--max-loss", "50"), "narrower", "stop opening at 50 USD lost"),
        ("amend", ("--max-loss", "none"), "WIDER", "none"),
        ("rotate", ("--max-order", "50"), "narrower", "none"),
        ("amend", ("--max-loss", "70"), "narrower", "close out at 70 USD lost"),
    ]:
        result = cli.ceremony(command, owner, *flags)
        assert marks(result)[0].startswith(mark), result.text
        assert cli.terms.message()["maxLoss"] == loss
    assert cli.terms.limits.max_position_total_usd == 1500


def test_a_ceremony_goes_on_only_with_the_same_loss_limit(cli, owner):
    flags = ("--owner", owner.address, *LIMITS, *FORMAT_2)
    cli.ceremony("new", owner, *flags, patience=1)
    cli.fails("ceremony-under-way", "new", *flags, "--via", "terminal", "--at-max-loss", "stop")
    assert len(cli.ceremony("new", owner, *flags).signed) == 1
    assert cli.terms.limits.closes_at_max_loss


def test_a_stored_draft_of_format_1_is_finished_as_it_was_drafted(old, owner):
    terms = replace(old.terms, nonce=old.terms.nonce + 2, limits=limits(max_order_usd="90"))
    steps = [Step.of("mandate", terms.typed_data())]
    Ceremony(kind="amend", owner=terms.owner, network=terms.network, steps=steps).save(old.home)
    old.fails("ceremony-under-way", "amend", "--via", "terminal", "--max-loss", "none")
    old.ceremony("amend", owner, "--max-order", "90")
    assert old.terms == terms


def test_another_home_takes_an_amendment_to_format_2(old, other, owner):
    old.ok("export", "--with-key", "--out", file := old.folder / "mandate.json")
    other.ok("import", file, "--owner", owner.address, *other.password)
    old.ceremony("amend", owner, *FORMAT_2)
    old.ok("export", "--out", file)
    assert "close out at 60 USD lost" in other.ok("import", file).out
    assert other.json("verify", file)["terms"]["maxPositionTotal"] == "1500 USD in all markets"
    assert other.terms.format == 2


def test_the_policy_adds_the_new_limits_to_format_1(old):
    before = old.json("policy", "show")["limits"]
    after = old.json("policy", "set", "--max-loss", "40", "--max-position-total", "900")["limits"]
    assert after == before | {
        "max-loss": {"value": "40 USD", "source": "policy"},
        "at-max-loss": {"value": "stop", "source": "mandate"},
        "max-position-total": {"value": "900 USD", "source": "policy"},
    }
    unset = ("--unset", "max-loss", "--max-position-total", "none")
    assert old.json("policy", "set", *unset)["limits"] == before


def shown(cli, owner, command, *flags):
    result = cli.ceremony(command, owner, *flags)
    assert result.status == 0, result.text
    return " ".join(result.out.split())


def await_profit(cli, usd):
    deadline = time.monotonic() + 30
    while not (profit := read_profit(cli.home)) or round(profit.profit_usd, 2) != Decimal(usd):
        assert time.monotonic() < deadline, profit
        time.sleep(0.05)
        ask_guardian(cli.home, {"command": "status"})  # It saves its count before it answers.


@pytest.fixture
def secret(cli, owner):
    cli.new(owner, *FORMAT_2, "--max-daily-loss", "20")
    return cli.json("client", "add", "bot", *cli.password)["secret"]


def lose_9_usd(cli, venue, bot):
    """On 90 USD of BTC, with a fee of 0.0405 USD."""
    assert "filled" in str(bot.market_open("BTC", True, 0.0009))
    venue.control(marks={"BTC": "90000"})
    await_profit(cli, "-9.04")


def test_the_next_mandate_is_shown_with_what_the_key_has_lost(cli, owner, venue, secret):
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
    for _ in range(2):
        rotated = shown(cli, owner, "rotate")
        assert (
            "The loss so far, 9.05 USD, carries over, which leaves 50.95 USD of maxLoss."
            " `--max-loss 69.05` would restore all 60 USD."
            " The loss today, 9.05 USD, carries over, which leaves 10.95 USD of maxDailyLoss."
            " `--max-daily-loss 29.05` would restore all 20 USD."
        ) in rotated
        assert "together lose about 50.95 USD at most, which brings the loss to 60 USD" in rotated
    assert "leaves 60 USD of maxLoss. The" in shown(cli, owner, "amend", "--max-loss", "69.05")
    amended = shown(cli, owner, "amend", "--max-loss", "10", "--markets", "eth")
    assert "leaves 0.95 USD of maxLoss" in amended and "still count BTC, until" in amended
    assert "Warning" not in amended
    reached = shown(cli, owner, "amend", "--max-loss", "9", "--max-daily-loss", "9")
    assert "reached maxLoss, so the guardian closes the positions" in reached
    assert "reached maxDailyLoss, so the guardian opens nothing before 00:00 UTC" in reached


def test_with_no_guardian_the_card_has_the_present_loss(cli, owner, venue, secret):
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
    venue.control(marks={"BTC": "80000"})
    for command in ("amend", "rotate"):
        text = shown(cli, owner, command, "--max-order", "70")
        assert "The loss so far, 18.05 USD, carries over, which leaves 41.95 USD" in text
        assert "The loss today, 18.05 USD" in text and "together lose about 41.95 USD" in text
        assert "last counted" not in text
    text = shown(cli, owner, "amend", "--max-order", "60", "--offline")
    assert re.search(r"Warning: the loss was 9.05 USD when .* UTC, 0 minutes ago", text)


def test_a_rebound_is_room_but_lifts_no_limit(cli, owner, venue, secret):
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, sdk(url, secret, owner.address))
        venue.control(marks={"BTC": "98000"})
        await_profit(cli, "-1.84")
    assert "1.85 USD, carries over, which leaves 58.15 USD of" in shown(cli, owner, "rotate")
    reached = shown(cli, owner, "amend", "--max-loss", "9")
    assert "9.05 USD, carries over. It has reached maxLoss" in reached


@pytest.mark.parametrize(("command", "is_fresh"), [("rotate", False), ("new", True)])
def test_only_new_after_revoke_begins_afresh(cli, owner, venue, secret, command, is_fresh):
    with guardian_thread(cli.home) as url:
        lose_9_usd(cli, venue, bot := sdk(url, secret, owner.address))
        assert "filled" in str(bot.market_close("BTC"))
        await_profit(cli, "-9.08")
    shown(cli, owner, "revoke")
    card = shown(cli, owner, command, *LIMITS, *FORMAT_2, "--max-loss", "9")
    assert ("begins at zero" in card, "has reached maxLoss" in card) == (is_fresh, not is_fresh)
    assert cli.home.identity().fresh_nonce == cli.terms.nonce * is_fresh
    cli.ok("unfreeze", *cli.password)
    with guardian_thread(cli.home) as url:
        answer = str(sdk(url, secret, owner.address).market_open("BTC", True, 0.0005))
    assert ("filled" if is_fresh else "loss-limit-reached") in answer


def test_after_a_backstop_has_fired_the_same_limits_can_be_signed_again(cli, owner, venue):
    cli.new(owner, *FORMAT_2, "--max-loss", "20")
    secret = cli.json("client", "add", "bot", *cli.password)["secret"]
    cli.fails("no-change", "amend", "--via", "terminal")
    with guardian_thread(cli.home) as url:
        sdk(url, secret, owner.address).market_open("BTC", True, 0.0009)
        (stop,) = eventually(lambda: venue.info("frontendOpenOrders", user=owner.address))
        venue.control(marks={"BTC": stop["triggerPx"]})
        eventually(lambda: has_fired(cli.home, cli.terms))
        assert "A stop at the venue has fired" in cli.ceremony("amend", owner).out
        assert not has_fired(cli.home, cli.terms)


@pytest.mark.parametrize("flag", ["order", "position", "position-total", "daily-notional"])
def test_a_cap_under_the_venues_smallest_order_is_not_drafted(cli, owner, flag):
    cli.new(owner, *FORMAT_2)
    before = cli.files()
    result = cli.ceremony("amend", owner, f"--max-{flag}", "9.99")
    assert f"max-{flag} is 9.99 USD, and Hyperliquid takes no order under 10 USD" in result.err
    assert (result.status, result.signed, cli.files()) == (1, [], before)
