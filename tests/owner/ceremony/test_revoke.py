import re

import pytest

from mandate.card import GAPS
from tests.owner.rig import BUILDER, FEE, GTC, answers, fault, kinds, later, rest_an_order
from tests.support.cli import FORMAT_2
from tests.support.guardians import guardian_process, guardian_thread, sdk
from tests.support.owner import Owner


@pytest.fixture
def elsewhere(owner):
    return ("--owner", owner.address, "--network", "testnet")


def test_it_freezes_at_once_and_says_revoked_only_when_the_venue_does(live, owner, listed):
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    with guardian_thread(live.home) as url:
        stopped = live.ceremony("revoke", owner, patience=0)
        assert "frozen" in rest_an_order(sdk(url, secret, owner.address))
        assert "not revoked" in stopped.out
        assert live.json("status")["key"] == "listed"
        live.fails("ceremony-under-way", "rotate", "--via", "terminal")
        assert "Revoked." in live.ceremony("revoke", owner).out
    assert listed() == []
    assert not any(b"ciphertext" in data for data in live.files().values())
    assert live.findings() == {"key-not-listed": "mandate rotate"}


def test_a_rotation_starts_afresh_after_it_and_stays_frozen(live, owner, listed):
    live.ceremony("revoke", owner)
    assert live.ceremony("rotate", owner).status == 0
    assert listed() == [live.terms.agent]
    assert live.home.is_frozen()


def test_a_clean_computer_lists_the_agents_and_ends_the_one_chosen(
    live, other, owner, venue, elsewhere, listed
):
    venue.sdk(owner.secret).approve_agent("app")
    name, both = live.home.identity().agent_name, listed()
    choices = other.fails("choose-agent", "revoke", *elsewhere, "--via", "terminal", "--yes")
    assert name in choices
    assert "app" in choices
    result = other.ceremony("revoke", owner, *elsewhere, "--agent", live.terms.agent, "--json")
    assert result.json == {
        "status": "revoked",
        "agentName": name,
        "owner": owner.address,
        "network": "testnet",
        "venueUrl": other.venue_url,
        "positions": [],
        "restingOrders": [],
        "builders": [],
    }
    assert listed() == [agent for agent in both if agent != live.terms.agent]
    assert other.files() == {}
    assert live.findings()["key-not-listed"] == "mandate rotate"


def test_a_clean_computer_can_answer_through_scan(live, other, owner, elsewhere, listed):
    requests = other.requests("revoke", *elsewhere, "--yes")
    assert other.json("scan", *answers(owner, requests))["status"] == "revoked"
    assert listed() == []
    again = other.ceremony("revoke", owner, *elsewhere, "--json")
    assert (again.json["status"], again.status) == ("not-listed", 1)


def test_resting_orders_are_listed_on_every_dex(live, other, owner, venue, elsewhere):
    by_hand = venue.sdk(owner.secret, perp_dexs=["", "xyz"])
    oid = rest_an_order(by_hand)["resting"]["oid"]
    by_hand.order("xyz:TSLA", True, 1, 100, {"limit": {"tif": "Gtc"}})
    text = other.ceremony("revoke", owner, *elsewhere, "--yes").out
    assert f"buy 0.0002 BTC at 90000 (oid {oid})" in text
    assert "buy 1 xyz:TSLA at 100" in text


def before_the_signature(result):
    return result.out.partition("Signature 1 of")[0]


def test_with_no_guardian_the_resting_openings_are_named_before_the_signature(live, owner, venue):
    by_hand = venue.sdk(owner.secret)
    by_hand.order("BTC", True, 0.01, 90_000, GTC)
    by_hand.order("ETH", True, 0.25, 3200, GTC)
    by_hand.market_open("SOL", True, 1)
    said = before_the_signature(live.ceremony("revoke", owner, patience=0))
    for part in ("can open 1,700 USD", "buy 0.01 BTC at 90000", "buy 0.25 ETH at 3200"):
        assert part in said
    assert "long 1 SOL worth 200.00 USD, with NO stop-loss" in said


def test_it_says_what_the_freeze_cancelled_and_the_guardian_then_ends(live, owner):
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    with guardian_process(live.home) as guardian:
        oid = rest_an_order(sdk(guardian.url, secret, owner.address))["resting"]["oid"]
        said = before_the_signature(live.ceremony("revoke", owner))
        assert guardian.wait(30) == 0
    assert f"already cancelled:\n  buy 0.0002 BTC at 90000 (oid {oid})" in said
    assert "Nothing is open in the account." in said


def test_it_names_the_guardians_stop_with_its_loss_and_the_gaps(cli, owner):
    cli.new(owner, *FORMAT_2, "--max-loss", "20")
    secret = cli.json("client", "add", "bot", *cli.password)["secret"]
    with guardian_thread(cli.home) as url:
        assert "filled" in str(sdk(url, secret, owner.address).market_open("BTC", True, 0.0009))
    for text in cli.ceremony("revoke", owner).out.split("Signature 1 of"):
        stop = re.search(r"the guardian's stop, .* further loss of ([\d.]+) USD", text)
        assert 15 < float(stop[1]) <= 20
        assert GAPS in text and "NO stop-loss" not in text


def test_another_computer_finds_a_sub_accounts_position_on_the_last_of_300_dexes(
    live, other, owner, venue, elsewhere
):
    sub = Owner().address
    twap = {"user": sub, "coin": "dex299:COIN", "isBuy": True, "size": "2"}
    venue.control(dexes=300, subAccounts={sub: owner.address}, twaps=[twap])
    spent = venue.control()["weight"]
    result = other.ceremony("revoke", owner, *elsewhere, "--yes")
    assert venue.control()["weight"] - spent < 400
    for text in result.out.split("Signature 1 of"):
        assert f"stay open in sub-account {sub}" in text
        assert "long 2 dex299:COIN worth 200.00 USD" in text


def test_without_the_websocket_it_reads_the_mandates_dexes_and_says_so(live, owner, venue):
    venue.sdk(owner.secret).market_open("BTC", True, 0.001)
    venue.control(feeds=False)
    said = before_the_signature(live.ceremony("revoke", owner))
    assert "long 0.001 BTC" in said and "Look at the others in Hyperliquid's app" in said


def test_a_builder_is_named_and_can_be_withdrawn_later(cli, owner, venue):
    cli.new(owner, *FEE)
    assert f"{BUILDER} is still approved" in cli.ceremony("revoke", owner).out
    assert kinds(cli.ceremony("revoke", owner, "--withdraw-fee")) == ["ApproveBuilderFee"]
    assert venue.info("maxBuilderFee", user=owner.address, builder=BUILDER) == 0


def test_the_key_ends_even_if_the_fees_withdrawal_is_never_signed(cli, owner, venue, listed):
    cli.new(owner, *FEE)
    assert cli.ceremony("revoke", owner, "--yes", patience=1).status == 130
    assert listed() == []
    assert cli.home.require_current().key is None
    assert cli.ceremony("revoke", owner, "--yes", "--json").json["builders"] == []


def test_another_agents_end_leaves_this_home_and_its_ceremony_alone(live, owner, venue, listed):
    venue.sdk(owner.secret).approve_agent("app")
    rotation = answers(owner, live.requests("rotate"))
    revocation = answers(owner, live.requests("revoke", "--agent", "app"))
    assert live.json("scan", *rotation, *live.password)["status"] == "active"
    assert live.json("scan", *revocation)["status"] == "revoked"
    assert listed() == [live.terms.agent]
    assert not live.home.is_frozen()


def test_a_rotation_under_way_neither_delays_it_nor_outlives_it(live, owner, listed):
    live.ceremony("rotate", owner, "--offline")
    live.ceremony("revoke", owner)
    live.fails("retired-key", "submit")
    assert listed() == []


@pytest.mark.parametrize("name", ["current.json", "mandates/*.json", "revocation.json"])
def test_no_damaged_file_holds_it_up(cli, owner, listed, name):
    cli.new(owner, *FEE)
    cli.ceremony("revoke", owner, patience=0)
    next(cli.home.path.glob(name)).write_text("{")
    restart = ("--restart",) * (name != "revocation.json")
    assert cli.ceremony("revoke", owner, *restart).status == 0
    assert listed() == []


def test_a_home_that_cannot_name_its_owner_is_frozen_all_the_same(live, owner, elsewhere, listed):
    (live.home.path / "home.json").write_text("{")
    assert "--owner" in live.fails("damaged-file", "revoke", "--via", "terminal")
    assert live.home.is_frozen()
    live.ceremony("revoke", owner, *elsewhere, "--yes")
    assert listed() == []


def test_neither_an_old_draft_nor_a_wrong_clock_holds_it_up(live, owner, venue, listed):
    live.ceremony("revoke", owner, patience=0)
    with later(venue, 3):
        venue.control(advanceMs=5 * 86_400_000)
        assert live.ceremony("revoke", owner).status == 0
    assert listed() == []


def test_with_the_venue_down_it_freezes_and_keeps_the_signature(live, owner, venue, listed):
    signatures = answers(owner, live.requests("revoke"))
    fault(venue, "/info", "nonsense")
    live.fails("venue-unreachable", "scan", *signatures, status=3)
    assert live.home.is_frozen()
    venue.control(faults=[])
    assert live.json("submit")["status"] == "revoked"
    assert listed() == []


def test_by_replacing_gives_the_name_to_a_key_that_nobody_holds(live, owner, listed):
    live.ceremony("revoke", owner, patience=0)
    result = live.ceremony("revoke", owner, "--by-replacing")
    assert len(listed()) == 1
    assert listed() != [live.terms.agent]
    assert "no longer lists" in result.out
    assert live.findings() == {"key-not-listed": "mandate rotate"}
