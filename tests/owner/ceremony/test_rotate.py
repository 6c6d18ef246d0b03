"""A new key takes the old one's place, with no gap for a bot."""

import json
import time

import pytest

from mandate.actions import parse_action
from mandate.terms import Network
from tests.owner.rig import ROOMY, Bot, answers, await_counted, fault, kinds, rest_an_order
from tests.support.guardians import guardian_process, guardian_thread, sdk
from tests.support.keys import signature_by
from tests.support.owner import PASSWORD

NEW_PASSWORD = "another long password"


def add_bot(cli):
    return cli.json("client", "add", "bot", *cli.password)["secret"]


def venue_takes(venue, key):
    wire = {"type": "updateLeverage", "asset": 3, "isCross": True, "leverage": 2}
    nonce = time.time_ns() // 1_000_000
    signature = signature_by(key, parse_action(wire), Network.TESTNET, nonce).wire()
    answer = venue.post("/exchange", {"action": wire, "nonce": nonce, "signature": signature})
    return answer["status"] == "ok"


def assert_no_gap(cli, venue, owner, bot, old_key):
    assert [result for result in bot.results if not isinstance(result, dict)] == []
    placed = sorted(result["resting"]["oid"] for result in bot.results)
    assert sorted(order["oid"] for order in venue.info("openOrders", user=owner.address)) == placed
    new_key = cli.home.require_current().unseal(NEW_PASSWORD)
    signers = [r["signer"] for r in venue.requests() if r["type"] == "order"]
    assert (signers[0], signers[-1]) == (old_key.address.lower(), new_key.address.lower())
    assert (venue_takes(venue, old_key), venue_takes(venue, new_key)) == (False, True)
    await_counted(cli, len(placed))
    cli.ok("journal", "--verify")


def test_it_keeps_limits_name_and_mandates_and_needs_no_old_password(live, owner, listed):
    old, name = live.home.require_current(), live.home.identity().agent_name
    live.ok("freeze")
    live.password_file.write_text(NEW_PASSWORD)
    result = live.ceremony("rotate", owner, "--days", "120")
    assert kinds(result) == ["Mandate", "ApproveAgent"]
    for text in ("WIDER     expires:", "No guardian is running", "still frozen"):
        assert text in result.out
    new = live.home.require_current()
    assert listed() == [new.unseal(NEW_PASSWORD).address] != [old.key.agent]
    assert (new.mandate.terms.limits, new.mandate.agent_name) == (old.mandate.terms.limits, name)
    assert live.home.archive() == [old.mandate, new.mandate]
    assert not any(old.key.ciphertext.encode() in data for data in live.files().values())
    assert live.home.is_frozen()


def test_nothing_is_sent_until_every_signature_is_in(live, owner, listed):
    old = listed()
    live.ok("scan", answers(owner, live.requests("rotate"))[1])
    live.fails("unsigned", "submit")
    assert listed() == old == [live.terms.agent]


@pytest.mark.parametrize(
    "trouble",
    [
        pytest.param(None, id="plain"),
        pytest.param({"kind": "drop-reply", "count": 1}, id="lost-reply"),
        pytest.param(
            {"kind": "delay", "ms": 300, "after": True}, id="slow", marks=pytest.mark.soak
        ),
    ],
)
def test_a_busy_bot_sees_no_failure_and_no_double_order(cli, owner, venue, trouble):
    cli.new(owner, *ROOMY)
    old_key, secret = cli.home.require_current().unseal(PASSWORD), add_bot(cli)
    if trouble:
        fault(venue, "/exchange", type="approveAgent", **trouble)
    with guardian_process(cli.home, "--set-leverage") as guardian:
        with Bot(guardian.url, secret, owner.address) as bot:
            cli.password_file.write_text(NEW_PASSWORD)
            assert "need no change, and trade on" in cli.ceremony("rotate", owner).out
            bot.await_more()
        assert_no_gap(cli, venue, owner, bot, old_key)


def test_across_two_homes_there_is_no_gap_either(cli, other, owner, venue):
    cli.new(owner, *ROOMY)
    cli.ok("export", "--with-key", "--out", file := cli.folder / "mandate.json")
    other.ok("import", file, "--owner", owner.address, *other.password)
    old_key, secret = other.home.require_current().unseal(PASSWORD), add_bot(other)
    with guardian_process(other.home, "--set-leverage") as guardian:
        with Bot(guardian.url, secret, owner.address) as bot:
            for each in (cli, other):
                each.password_file.write_text(NEW_PASSWORD)
            steps = cli.ceremony("rotate", owner).out
            for step in ("mandate export --with-key", "mandate import", "mandate submit"):
                assert step in steps
            cli.fails("handed-over", "submit")
            cli.ok("export", "--with-key", "--out", file)
            assert other.json("import", file)["status"] == "pending"
            bot.await_more()
            other.ok("submit", *other.password)
            bot.await_more()
        assert_no_gap(other, venue, owner, bot, old_key)
    seen_here = cli.json("status")
    assert (seen_here["agent"], seen_here["key"]) == (other.terms.agent, "listed")
    assert seen_here["ok"]


def test_a_guardian_keeps_its_key_until_it_can_unseal_the_new_one(live, owner, listed):
    secret, old = add_bot(live), listed()
    with guardian_thread(live.home) as url:
        live.password_file.write_text(NEW_PASSWORD)
        signatures = answers(owner, live.requests("rotate"))
        assert "mandate submit --password-file" in live.fails(
            "password-needed", "scan", *signatures
        )
        live.password_file.write_text(PASSWORD)
        live.fails("wrong-password", "submit", *live.password)
        assert listed() == old
        live.password_file.write_text(NEW_PASSWORD)
        live.ok("submit", *live.password)
        assert listed() == [live.terms.agent] != old
        assert "resting" in rest_an_order(sdk(url, secret, owner.address))


def test_with_no_guardian_the_old_key_stays_until_the_new_one_has_unsealed(live, owner, listed):
    old, signatures = listed(), answers(owner, live.requests("rotate"))
    live.fails("password-needed", "scan", *signatures)
    assert listed() == old
    live.ok("submit", *live.password)
    assert listed() == [live.terms.agent] != old


def test_a_guardian_that_missed_the_venues_yes_finds_out_by_itself(live, owner, venue, listed):
    secret = add_bot(live)
    with guardian_thread(live.home) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr("venue.approving._READ_BACK_PAUSES", (0,))
        live.ceremony("rotate", owner, "--offline")
        venue.control(freezeInfo=True)
        live.fails("venue-unreachable", "submit", *live.password, status=3)
        venue.control(freezeInfo=False)
        while live.home.pending():
            time.sleep(0.05)
        assert listed() == [live.terms.agent]
        assert "resting" in rest_an_order(sdk(url, secret, owner.address))


def test_an_unsent_rotation_does_not_show_in_a_plain_export(live, owner):
    live.ceremony("rotate", owner, "--offline")
    exported = json.loads(live.ok("export").out)
    assert exported["mandate"]["typedData"]["message"]["agent"] == live.terms.agent
    assert "key" not in exported
