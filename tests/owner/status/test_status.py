"""Each finding names one command, and that command mends it."""

import re
import subprocess
import time

import pytest

from guardian.host import THIS_COMPUTER
from journal.opening import open_ledger
from mandate.terms import DAY_MS
from tests.owner.rig import BUILDER, FEE, await_counted, fault, later, rest_an_order
from tests.support.guardians import guardian_thread, sdk
from tests.support.trading import eventually


def test_an_empty_home_points_to_new_and_stays_empty(cli):
    assert cli.findings() == {"setup-needed": "mandate new"}
    assert [cli.run(*c.split()).status for c in ("status", "status --check", "doctor")] == [0, 1, 1]
    assert not cli.home.path.exists()


def test_it_shows_the_guardian_and_todays_use_of_each_limit(live, owner):
    assert live.findings() == {
        "no-guardian": "mandate guard",
        "setup-needed": "mandate client add NAME",
    }
    secret = live.json("client", "add", "bot", *live.password)["secret"]
    live.ok("policy", "set", "--max-order", "60")
    with guardian_thread(live.home) as url:
        bot = sdk(url, secret, owner.address)
        rest_an_order(bot)
        bot.order("BTC", True, 0.0005, 100_000, {"limit": {"tif": "Ioc"}})
        await_counted(live, 2)
        eventually(lambda: live.json("status")["profitUsd"] == "-0.02")
        status, text = live.json("status", "--check"), live.ok("status").out
        assert "but the venue was not asked" in live.ok("status", "--offline").out
    assert (status["ok"], status["key"], status["guardian"]) == (True, "listed", url)
    assert (status["daysLeft"], status["findings"]) == (89, [])
    assert {flag: row["used"] for flag, row in status["limits"].items() if row["used"]} == {
        "max-daily-orders": "2",
        "max-daily-notional": "68 USD",
        "max-position": "68 USD",
        "max-leverage": "3x",
    }
    for part in (
        f"running at {url}",
        "60 USD (policy)",
        "now 68 USD",
        "`mandate service`",
        "All is well.",
    ):
        assert part in text
    assert live.run("status", "--check").status == 1  # It has run here before, so it is missed.


def replace_key(cli, venue, owner):
    venue.sdk(owner.secret).approve_agent(cli.home.identity().agent_name)


@pytest.mark.parametrize(
    ("code", "mishap"),
    [
        ("key-not-listed", replace_key),
        ("key-not-listed", lambda cli, venue, _: venue.control(pruneAgents=[cli.terms.agent])),
        ("setup-needed", lambda cli, *_: (cli.home.path / "current.json").unlink()),
    ],
)
def test_a_key_that_is_gone_is_mended_by_rotate(live, venue, owner, code, mishap):
    mishap(live, venue, owner)
    assert live.findings()[code] == "mandate rotate"
    assert live.run("status", "--check").status == live.run("doctor").status == 1
    live.ceremony("rotate", owner)
    live.ok("status", "--check")


def test_a_withdrawn_fee_is_mended_by_rotate(cli, venue, owner):
    cli.new(owner, *FEE)
    venue.sdk(owner.secret).approve_builder_fee(BUILDER, "0%")
    assert cli.findings()["setup-needed"] == "mandate rotate"
    cli.ceremony("rotate", owner)
    cli.ok("status", "--check")


def test_the_term_warns_from_14_days_and_then_prompts_a_revocation(live, venue, owner):
    with later(venue, 75.9):
        live.ok("status", "--check")
    venue.control(advanceMs=-int(75.9 * 86_400_000))
    with later(venue, 76.1):
        assert live.findings()["term-ending"] == "mandate rotate"
        assert (live.run("status", "--check").status, live.run("doctor").status) == (1, 1)
    venue.control(advanceMs=-int(76.1 * 86_400_000))
    with later(venue, 91):
        assert live.findings()["mandate-expired"] == "mandate revoke"
        live.ceremony("revoke", owner)
        assert live.findings() == {"key-not-listed": "mandate rotate"}


def test_the_guardian_logs_the_terms_end_once_a_day(cli, venue, owner, caplog, monkeypatch):
    def await_warnings(count):
        while caplog.text.count("the term ends") < count:
            time.sleep(0.05)

    monkeypatch.setattr("guardian.service._TERM_SECONDS", 0.05)
    cli.new(owner, "--days", "10")
    with guardian_thread(cli.home):
        await_warnings(1)
        venue.control(advanceMs=86_400_000)
        await_warnings(2)
    assert re.findall(r"the term ends at .* in ([\d.]+) days", caplog.text) == ["10.0", "9.0"]


def test_submit_is_offered_only_while_the_venue_would_take_it(cli, venue, owner):
    cli.new(owner, "--offline")
    cli.ceremony("rotate", owner, "--offline")
    assert cli.findings()["key-not-listed"] == cli.findings()["setup-needed"] == "mandate submit"
    with later(venue, 2.1):
        assert cli.findings()["setup-needed"] == "mandate rotate --restart"
        assert "mandate submit" not in cli.findings().values()
        cli.ceremony("rotate", owner, "--restart")
        cli.ok("status", "--check")


def test_a_wrong_clock_is_found(live, venue):
    venue.control(advanceMs=10 * 60_000)
    assert "timedatectl" in live.findings()["computer-unsafe"]


def test_a_freeze_is_not_called_revoked(live):
    live.ok("freeze")
    assert live.json("status")["key"] == "listed"
    assert live.findings()["frozen"] == "mandate unfreeze"


def test_loose_file_modes_are_mended_by_the_command_given(live):
    (live.home.path / "current.json").chmod(0o644)
    subprocess.run(live.findings()["computer-unsafe"], shell=True, check=True)
    live.ok("status", "--check")


def test_an_older_mandate_put_back_is_found(live, owner):
    old = live.files()["current.json"]
    live.ceremony("amend", owner, "--max-order", "50")
    live.home.write("current.json", old)
    assert live.findings()["state-unreadable"] == "mandate rotate"
    live.ceremony("rotate", owner)
    assert live.terms.limits.max_order_usd == 50


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("policy.toml", "$EDITOR "),
        ("clients.json", "rm "),
        ("ceremony.json", "mandate rotate --restart"),
        ("pending.json", "mandate rotate --restart"),
        ("revocation.json", "mandate rotate --restart"),
        ("ledger.db", "mandate guard --new-ledger"),
    ],
)
def test_a_damaged_file_is_one_finding_and_hides_no_other(live, name, fix):
    with guardian_thread(live.home):
        live.ok("freeze")
    for stale in live.home.path.glob(f"{name}-*"):
        stale.unlink()
    live.home.write(name, b"{ [" * 400)
    report = live.run("status", "--json").json
    [problem] = [finding for finding in report["findings"] if finding["level"] == "problem"]
    assert problem["fix"].startswith(fix)
    assert "frozen" in live.findings()
    assert report["key"] == "listed"


def test_offline_asks_nothing_and_a_silent_venue_is_exit_status_3(live, venue):
    fault(venue, "/info", "nonsense")
    asked = len(venue.requests())
    assert live.json("status", "--offline")["key"] == "unknown"
    assert len(venue.requests()) == asked
    result = live.run("status", "--check", "--json")
    assert (result.status, result.json["error"]["code"]) == (3, "venue-unreachable")
    assert result.json["agent"] == live.terms.agent


def test_a_gap_in_the_fills_is_a_warning_for_a_day(live, venue):
    now_ms = venue.control()["time"]
    ledger = open_ledger(live.home, now_ms, THIS_COMPUTER, replace_if_lost=False, facts={})
    ledger.append_event(now_ms, "fills-missing", "an older gap")
    ledger.append_event(now_ms, "fills-missing", "a newer gap\x1b")
    ledger.append_event(now_ms, "started")
    ledger.close()
    [found] = (f for f in live.json("status")["findings"] if f["code"] == "record-incomplete")
    assert (found["level"], found["message"]) == ("warning", "a newer gap\\x1b")
    assert "an older gap" in live.ok(*found["fix"].split()[1:]).out
    venue.control(advanceMs=DAY_MS + 1000)
    assert "record-incomplete" not in live.findings()


def test_after_a_revocation_no_days_are_left_and_flatten_points_to_the_app(live, owner):
    live.ceremony("revoke", owner)
    for flags in ((), ("--offline",)):
        assert live.json("status", *flags)["daysLeft"] == 0
        assert "days left" not in live.ok("status", *flags).out
    said = live.fails("no-key", "flatten", "--yes")
    assert "key was revoked" in said and "Hyperliquid's app" in said and "import" not in said
