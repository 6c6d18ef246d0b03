import asyncio
import json
import re
import time
from unittest import mock

import pytest
from eth_account import Account

from agentkey.seal import UNSAFE_COST_FOR_TESTS, seal_new_key
from mandate.approvals import agent_approval
from mandate.errors import MandateError
from mandate.ethereum import ZERO_ADDRESS
from mandate.terms import Network
from owner.conformance.keys import ThrowawayKey
from owner.conformance.outcome import Outcome
from owner.conformance.run import CHECKS, Plan, choose_checks, run_checks
from tests.owner.conformance.misbehaviour import WAYS, edit_rows
from tests.support.cli import Cli
from tests.support.owner import PASSWORD
from venue.urls import OFFICIAL_URLS

SLOW = ("audit", "flatten", "flatten-alone", "loss-limit")


@pytest.fixture(autouse=True)
def _crossed_stops_fire_sooner(request, monkeypatch):
    if not request.node.get_closest_marker("soak"):
        monkeypatch.setattr("venue.practice.book.MARK_INTERVAL_MS", 250)


@pytest.fixture
def cli(tmp_path, venue):
    return Cli(tmp_path, venue.url)


@pytest.fixture
def account(cli):
    """Its `flags` name a cheap keystore that holds it."""
    account, file = Account.create(), cli.folder / "account.json"
    file.write_text(json.dumps(Account.encrypt(account.key, PASSWORD, "pbkdf2", 1)))
    account.flags = ("--keystore", file, *cli.password)
    return account


def held_at(venue, address):
    venue.control(faults=[], readLagMs={})
    return [
        *venue.info("frontendOpenOrders", user=address),
        *venue.info("clearinghouseState", user=address)["assetPositions"],
        *venue.info("extraAgents", user=address),
    ]


def actions(venue):
    return [request for request in venue.requests() if request["path"] == "/exchange"]


def run(venue, *names, patience=0.3):
    owner, checks = ThrowawayKey.random(), choose_checks(names)
    plan = Plan(
        url=venue.url,
        market="eth",
        checks=checks,
        patience_seconds=patience,
        weight_per_minute=None,
    )
    with mock.patch.object(seal_new_key, "__defaults__", (UNSAFE_COST_FOR_TESTS,)):
        return asyncio.run(run_checks(plan, owner, print, print)), owner.address


def test_every_assumption_holds_at_the_practice_venue(cli, venue, account):
    venue.control(depth={"ETH": "0.03"})  # So that the largest orders fill in part.
    made, init = [], ThrowawayKey.__init__

    def remember(key, secret):
        made.append(secret.hex())
        init(key, secret)

    with mock.patch.object(ThrowawayKey, "__init__", remember):
        result = cli.ok("conformance", *account.flags, "--patience", "3", "--json")
    checks = result.json["checks"]
    assert {check["name"]: check["outcome"] for check in checks} == {
        check.name: "noted" if check.is_question else "held" for check in CHECKS
    }
    assert all(check["detail"] and check["detail"] in result.err for check in checks)
    assert "duplicate nonce" in str(next(c for c in checks if c["name"] == "nonce-once")["answers"])
    assert held_at(venue, account.address) == result.json["left"] == []
    leverage = venue.info("activeAssetData", user=account.address, coin="ETH")["leverage"]
    assert leverage == {"type": "cross", "value": 20}
    assert account.key.hex() in made
    assert not [secret for secret in (*made, PASSWORD, "signature") if secret in result.text]
    assert not cli.home.path.exists()


@pytest.mark.parametrize(
    ("name", "misbehave", "saying"),
    [pytest.param(*way, id=way[0], marks=[pytest.mark.soak] * (way[0] in SLOW)) for way in WAYS],
)
def test_a_venue_that_misbehaves_fails_its_check(venue, monkeypatch, name, misbehave, saying):
    misbehave(venue, monkeypatch)
    report, address = run(venue, name, patience=5 if name in SLOW else 0.5)
    (result,) = report.results
    assert (result.outcome, report.passed) == (Outcome.NOT_HELD, False)
    assert saying in result.detail
    assert held_at(venue, address) == report.left == []


@pytest.mark.parametrize(
    ("name", "facts", "by_default", "otherwise"),
    [
        ("backstop-cloid", {"keepsCloid": False}, "listed with its", "listed without its"),
        ("backstop-crossed", {"usedUpWhileFlat": False}, "used up", "still rests"),
        ("backstop-key", {"outlivesAgent": False}, "it filled after", "has not filled"),
        ("backstop-far", {"farthestBps": 8000}, "-95% is taken", "-75% is taken, -95% is refused"),
        ("backstop-modify", {"modifyNeedsAlwaysPlace": True}, '`a` got {"rest', '`a` got {"error'),
    ],
)
def test_a_run_tells_each_way_of_an_unknown_fact_apart(venue, name, facts, by_default, otherwise):
    for chosen, saying in (({}, by_default), (facts, otherwise)):
        venue.control(stopFacts=chosen)
        report, _ = run(venue, name, patience=0.5)
        assert report.passed and saying in report.results[0].detail


def test_every_assumption_can_fail():
    assert {way[0] for way in WAYS} == {check.name for check in CHECKS if not check.is_question}


def test_a_failure_shows_the_venues_answers_and_exits_1(cli, monkeypatch):
    edit_rows(monkeypatch, "frontendOpenOrders", lambda row: row.update(cloid="\x1b[2J"))
    result = cli.run("conformance", "--only", "Cloid, partial-ioc")
    assert result.status == 1
    assert re.search(
        r'^NOT HELD +cloid: .*< frontendOpenOrders: \[\{"coin"', result.out, re.S | re.M
    )
    assert "0 held, 1 not held, 0 noted, 1 not checked, 0 error." in result.out
    assert "\x1b" not in result.text


def test_an_order_whose_answer_broke_is_cancelled_though_no_read_shows_it(venue):
    fault = {"path": "/exchange", "type": "order", "kind": "nonsense", "after": True, "count": 1}
    venue.control(faults=[fault], readLagMs={"frontendOpenOrders": 60_000})
    report, address = run(venue, "cloid")
    assert (report.results[0].outcome, report.passed) == (Outcome.ERROR, False)
    assert held_at(venue, address) == []
    assert venue.info("historicalOrders", user=address)[-1]["status"] == "open"


def test_what_cannot_be_removed_is_named_and_clean_up_removes_it_later(cli, venue, account):
    kinds = ("cancel", "cancelByCloid")
    venue.control(faults=[{"path": "/exchange", "type": t, "kind": "nonsense"} for t in kinds])
    result = cli.run("conformance", *account.flags, "--only", "cloid", "--patience", "1")
    assert result.status == 1
    assert re.search(r"NOT cleaned up.*\n  buy 0.0038 ETH at 3200", result.out)
    assert len(held_at(venue, account.address)) == 1
    sent = actions(venue)
    assert "buy 0.0038 ETH" in cli.fails("account-in-use", "conformance", *account.flags)
    assert "--yes" in cli.fails("usage", "conformance", *account.flags, "--clean-up", status=2)
    assert actions(venue) == sent
    text = cli.ok("conformance", *account.flags, "--clean-up", "--yes").text
    assert "buy 0.0038 ETH" in text and "Cleaned up" in text
    assert held_at(venue, account.address) == []


def test_ctrl_c_with_an_order_on_its_way_cleans_up_even_if_pressed_again(cli, venue, account):
    venue.control(
        faults=[{"path": "/exchange", "type": "order", "kind": "delay", "ms": 1000, "count": 1}]
    )
    with cli.start("conformance", *account.flags, "--only", "reduce-only,loss") as terminal:
        for _ in range(3000):
            if any(request["type"] == "order" for request in actions(venue)):
                break
            time.sleep(0.02)
        for _ in range(2):
            terminal.type("\x03")
            terminal.expect("Please wait for the clean-up")
        terminal.expect("the run was interrupted.*Cleaned up")
        assert terminal.wait() == 130
    fills = venue.info("userFills", user=account.address)
    assert {fill["dir"] for fill in fills} == {"Open Long", "Close Long"}
    assert held_at(venue, account.address) == []


def test_a_cool_down_that_uses_up_nonces_is_noted_and_leaves_no_agent(venue):
    venue.control(cooldownMs=900)
    report, address = run(venue, "cool-down")
    assert report.passed
    assert held_at(venue, address) == []
    assert re.search("duplicate nonce|rotation got {", report.results[0].detail)


def test_mainnet_is_refused_by_its_name_its_markets_and_the_keys(cli, venue, monkeypatch):
    with mock.patch.dict(OFFICIAL_URLS, {Network.MAINNET: venue.url}):
        cli.fails("mainnet-refused", "conformance")
    assert venue.requests() == []
    edit_rows(monkeypatch, "meta", lambda meta: meta["universe"][0].update(name="BTC"))
    assert "as Mainnet does" in cli.fails("mainnet-refused", "conformance")
    assert actions(venue) == []
    with pytest.raises(MandateError, match="Testnet only"):
        ThrowawayKey.random().sign_typed(
            agent_approval(Network.MAINNET, ZERO_ADDRESS, "a", None, 1)
        )


def test_a_missing_keystore_is_made_and_must_be_funded(cli, venue, monkeypatch):
    encrypt = Account.encrypt
    monkeypatch.setattr(Account, "encrypt", lambda *args: encrypt(*args, "pbkdf2", 1))
    command = ("conformance", "--keystore", file := cli.folder / "new.json", *cli.password)
    address = re.search(r"0x\w{40}", cli.fails("account-unfunded", *command))[0]
    assert Account.from_key(Account.decrypt(file.read_text(), PASSWORD)).address == address
    assert file.stat().st_mode & 0o077 == 0
    venue.control(balances={address: "99"})
    assert "has 99.00 USDC" in cli.fails("account-unfunded", *command)
    assert actions(venue) == []


def test_mistyped_options_are_named_before_anything_is_sent(cli, venue):
    assert "nonce-once" in cli.fails("usage", "conformance", "--only", "nonce", status=2)
    assert "--keystore" in cli.fails("usage", "conformance", "--clean-up", status=2)
    typo = ("--keystore", cli.folder / "typo.json", "--clean-up")
    assert "no keystore" in cli.fails("usage", "conformance", *typo, status=2)
    cli.fails("unknown-market", "conformance", "--market", "MATIC")
    assert actions(venue) == []


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_it_passes_with_the_real_venues_budget_pace_and_cool_down(cli, venue, account):
    venue.control(budget=1200, realPace=True, cooldownMs=5000, latencyMs=200, dexes=260)
    venue.control(readLagMs={"*": 1000}, socketLimits={}, balances={account.address: "120"})
    venue.control(depth={"ETH": "0.03"}, pricePath={"seed": 1, "coins": ["ETH"], "stepBps": 1})
    result = cli.run("conformance", *account.flags, "--budget", "1200")
    print(result.text)
    assert result.status == 0
    assert not [request for request in venue.requests() if request.get("fault")]
    assert held_at(venue, account.address) == []
