import pytest

from tests.owner.rig import BUILDER, FEE, answers, fault, kinds, later, rest_an_order
from tests.support.guardians import guardian_thread, sdk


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
    assert live.findings() == {"key-revoked": "mandate rotate"}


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
    assert live.findings()["key-pruned"] == "mandate rotate"


def test_a_clean_computer_can_answer_through_scan(live, other, owner, elsewhere, listed):
    requests = other.requests("revoke", *elsewhere, "--yes")
    assert other.json("scan", *answers(owner, requests))["status"] == "revoked"
    assert listed() == []
    assert other.ceremony("revoke", owner, *elsewhere, "--json").json["status"] == "not-listed"


def test_resting_orders_are_listed_on_every_dex(live, other, owner, venue, elsewhere):
    by_hand = venue.sdk(owner.secret, perp_dexs=["", "xyz"])
    oid = rest_an_order(by_hand)["resting"]["oid"]
    by_hand.order("xyz:TSLA", True, 1, 100, {"limit": {"tif": "Gtc"}})
    text = other.ceremony("revoke", owner, *elsewhere, "--yes").out
    assert f"BTC buy 0.0002 at 90000 (oid {oid})" in text
    assert "xyz:TSLA buy 1 at 100" in text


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
    assert live.json("scan", *rotation)["status"] == "active"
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
    assert live.findings() == {"key-revoked": "mandate rotate"}
