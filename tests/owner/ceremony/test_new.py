"""`new`, `scan` and `submit`: the checks before signing, going on, and starting over."""

import stat
from unittest import mock

import pytest

from mandate.terms import DAY_MS
from tests.owner.rig import BUILDER, FEE, answers, fault, kinds, later
from tests.support.cli import LIMITS
from tests.support.owner import PASSWORD, Owner

SUB = "0x90F79bf6EB2c4f870365E785982E1f101E93b906"


@pytest.fixture
def flags(owner):
    return ("--owner", owner.address, *LIMITS)


def test_loose_limits_become_one_spelling_and_the_venue_lists_the_key(cli, owner, venue, listed):
    result = cli.new(owner, "--max-daily-notional", "$1,000", "--days", "180")
    assert "This takes 2 signatures" in result.out
    assert kinds(result) == ["Mandate", "ApproveAgent"]
    signed = result.signed[0]["message"]
    assert signed["markets"] == "BTC, ETH"
    assert signed["maxDailyNotional"] == "1000 USD filled or open"
    assert (signed["maxPosition"], signed["maxSlippage"]) == ("1000 USD per market", "6%")
    assert listed() == [cli.home.require_current().unseal(PASSWORD).address]
    assert venue.info("extraAgents", user=owner.address)[0]["validUntil"] == cli.terms.expires_ms
    assert 179 * DAY_MS < cli.terms.expires_ms - cli.terms.nonce < 180 * DAY_MS
    for path in (cli.home.path, *cli.home.path.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


def test_a_fee_is_a_third_signature_and_is_sent_first(cli, owner, venue):
    result = cli.new(owner, *FEE)
    assert "This takes 3 signatures" in result.out
    sent = [request["type"] for request in venue.requests() if request["path"] == "/exchange"]
    assert sent == ["approveBuilderFee", "approveAgent"]
    assert venue.info("maxBuilderFee", user=owner.address, builder=BUILDER) == 50


def test_a_sub_account_is_traded_under_its_masters_signature(cli, owner, venue):
    venue.control(subAccounts={SUB: owner.address})
    cli.new(owner, "--sub-account", SUB.lower())
    assert (cli.terms.account, cli.terms.owner) == (SUB, owner.address)


def fill_slots(venue, owner):
    for name in "abc":
        assert venue.sdk(owner.secret).approve_agent(name)[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("code", "prepare", "more"),
    [
        ("unfunded", lambda v, o: v.control(balances={o.address: "0"}), ()),
        ("no-agent-slot", fill_slots, ()),
        ("wrong-clock", lambda v, o: v.control(advanceMs=6 * 60_000), ()),
        ("wrong-clock", lambda v, o: v.control(advanceMs=-6 * 60_000), ()),
        ("wrong-owner", lambda v, o: v.control(subAccounts={o.address: SUB}), ()),
        ("unfunded-builder", lambda v, o: v.control(balances={BUILDER: "99"}), FEE),
        ("wrong-account", None, ("--sub-account", SUB)),
        ("unknown-market", None, ("--markets", "btcc")),
        ("unknown-market", None, ("--markets", "flx:GOLD")),
        ("bad-limit", None, ("--max-order", "1,5")),
    ],
)
def test_what_must_fail_fails_before_any_signature(cli, owner, venue, flags, code, prepare, more):
    if prepare:
        prepare(venue, owner)
    result = cli.ceremony("new", owner, *flags, *more, "--json")
    assert (result.status, result.json["error"]["code"], result.signed) == (1, code, [])
    assert cli.files() == {}


def test_a_near_miss_is_answered_with_the_markets_name(cli, owner, flags):
    assert "xyz:TSLA" in cli.ceremony("new", owner, *flags, "--markets", "tsla").err


def test_limits_and_network_have_no_default(cli, owner):
    start = ("new", "--owner", owner.address, "--via", "terminal")
    assert "--network" in cli.fails("usage", *start, status=2)
    line = cli.fails("usage", *start, "--network", "testnet", status=2)
    assert "give --markets, --max-loss:" in line


def test_a_live_key_points_to_rotate_and_a_pruned_one_does_not(live, owner, venue, flags, listed):
    assert "mandate rotate" in live.fails("key-exists", "new", *flags, "--via", "terminal")
    venue.control(pruneAgents=listed())
    live.new(owner)
    assert listed() == [live.terms.agent]


def test_after_ctrl_c_only_the_missing_signature_is_asked_for(cli, owner, flags, listed):
    flags = (*flags, "--markets", "sol kpepe")  # These sort otherwise once the venue spells them.
    stopped = cli.ceremony("new", owner, *flags, patience=1)
    assert stopped.status == 130
    assert cli.findings() == {"setup-needed": "mandate new"}
    resumed = cli.ceremony("new", owner, *flags)
    assert kinds(resumed) == ["ApproveAgent"], resumed.text
    assert "1 already in" in resumed.out
    assert listed() == [stopped.signed[0]["message"]["agent"]]


def test_other_limits_are_never_swapped_for_those_under_way(cli, owner, flags, listed):
    first = cli.ceremony("new", owner, *flags, patience=1).signed[0]["message"]
    changed = (*flags, "--max-order", "17")
    assert "--restart" in cli.fails("ceremony-under-way", "new", *changed, "--via", "terminal")
    cli.ceremony("new", owner, *changed, "--restart")
    assert cli.terms.message()["maxOrder"] == "17 USD"
    assert listed() == [cli.terms.agent] != [first["agent"]]


def test_a_restart_before_any_key_frees_the_home_for_another_owner(cli, owner, flags):
    cli.ceremony("new", owner, *flags, patience=0)
    cli.new(second := Owner(), "--restart")
    assert cli.terms.owner == second.address


def test_a_restart_keeps_a_key_that_the_venue_lists(cli, owner, venue, flags, listed):
    signatures = answers(owner, cli.requests("new", *flags))
    cli.ok("scan", signatures[0])
    with mock.patch("agentkey.home.Home.promote", side_effect=OSError("the disk is full")):
        cli.fails("file-error", "scan", signatures[1])
    cli.fails("key-listed", "new", *flags, "--restart", "--via", "terminal")
    cli.new(owner)
    assert listed() == [cli.terms.agent]


def test_answers_come_in_any_order_and_twice(cli, owner, flags, listed):
    requests = cli.requests("new", *flags, *FEE)
    names = sorted(path.name for path in requests[0].parent.iterdir())
    assert names == [
        f"{name}.{ending}"
        for name in ("1-mandate", "2-approval", "3-fee")
        for ending in ("gif", "json", "ur")
    ]
    mandate, approval, fee = answers(owner, requests)
    waiting = {"status": "waiting", "ceremony": "new", "missing": ["1-mandate", "2-approval"]}
    assert cli.json("scan", fee) == cli.json("scan", fee) == waiting
    cli.fails("unsigned", "submit")
    assert cli.json("scan", "-", approval, stdin=mandate.encode())["status"] == "active"
    assert listed() == [cli.terms.agent]
    cli.fails("no-ceremony", "scan", fee)


def test_offline_touches_no_venue_until_submit(cli, owner, venue, listed):
    assert cli.new(owner, "--offline", "--json").json["status"] == "signed"
    assert venue.requests() == []
    assert cli.findings()["key-not-listed"] == "mandate submit"
    assert cli.json("submit")["status"] == cli.json("submit")["status"] == "active"
    assert listed() == [cli.terms.agent]
    assert [r["type"] for r in venue.requests() if r["path"] == "/exchange"] == ["approveAgent"]


def test_a_key_that_the_venue_dropped_is_not_sent_again(live, venue, listed):
    venue.control(pruneAgents=listed())
    assert "mandate rotate" in live.fails("retired-key", "submit")
    assert listed() == []


def test_signatures_outlast_a_venue_that_is_down(cli, owner, venue, flags, listed):
    signatures = answers(owner, cli.requests("new", *flags))
    fault(venue, "/info", "nonsense")
    assert "mandate submit" in cli.fails("venue-unreachable", "scan", *signatures, status=3)
    fault(venue, "/exchange", "drop-reply", count=1)
    cli.ok("submit")
    assert listed() == [cli.terms.agent]
    assert "is under way" not in cli.ok("status").out


def test_an_approval_older_than_two_days_says_how_to_go_on(live, owner, venue, listed):
    old = listed()
    live.ceremony("rotate", owner, "--offline")
    with later(venue, 2.1):
        line = live.fails("approval-too-old", "submit", *live.password)
        assert "two days" in line
        assert "--restart" in line
        assert listed() == old
        live.ceremony("rotate", owner, "--restart")
    assert listed() == [live.terms.agent] != old


def test_nobody_is_asked_to_sign_a_draft_older_than_two_days(cli, owner, venue, flags):
    cli.ceremony("new", owner, *flags, patience=1)
    with later(venue, 2.1):
        assert "--restart" in cli.fails("approval-too-old", "new", "--via", "terminal")


def test_a_home_keeps_its_owner_network_and_venue(live):
    rotate = ("rotate", "--via", "terminal")
    live.fails("wrong-owner", *rotate, "--owner", SUB)
    live.fails("wrong-network", *rotate, "--network", "mainnet")
    live.fails("wrong-venue", *rotate, "--venue-url", live.venue_url + "/other")
