"""`mandate guard` as a process."""

import json
import resource
import subprocess
import sys

import pytest

from mandate.terms import DAY_MS
from tests.support.guardians import guardian_process
from tests.support.owner import PASSWORD
from tests.support.trading import CLOSE, LONG


def refusal(bot, *flags, password=PASSWORD):
    (file := bot.home.path.with_name("password")).write_text(password)
    run = bot.command_process(
        "guard", "--json", "--password-file", file, "--port", "0", *flags, timeout=60
    )
    assert run.returncode == 1
    return json.loads(run.stdout)["error"]["code"]


def test_what_keeps_it_from_starting(account):
    bot = account()
    assert refusal(bot, password="not the password") == "wrong-password"
    assert refusal(bot, "--port", bot.venue.url.rpartition(":")[2]) == "port-busy"
    assert refusal(bot.start()) == "guardian-running"
    bot.stop()
    bot.home.remove("current.json")
    bot.home.write("policy.toml", b"max-order = 5")
    assert refusal(bot) == "no-mandate"


def test_it_logs_what_it_lowered_and_the_terms_end_and_stops_cleanly(account):
    bot = account()
    bot.advance(77 * DAY_MS)
    with guardian_process(bot.home, "--set-leverage", stderr=subprocess.PIPE) as process:
        bot.url = process.url
        assert bot.tries(LONG) == "filled"
        process.terminate()
        log = process.stderr.read()
    assert process.returncode == 0
    assert "lowered the leverage of BTC to 3x" in log
    assert "days; run `mandate rotate`" in log
    assert bot.secret[2:] not in log and PASSWORD not in log


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_it_leaves_no_core_file(account):
    def allow_cores():
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))

    with guardian_process(account().home, preexec_fn=allow_cores) as process:
        assert resource.prlimit(process.pid, resource.RLIMIT_CORE) == (0, 0)


def test_a_budget_too_small_to_lower_leverage_does_not_stop_it(account, monkeypatch, caplog):
    monkeypatch.setattr("guardian.budget.action_weight", lambda count: 1200)
    bot = account().start(weight_per_minute=1200)
    assert bot.tries(LONG) == "leverage-too-high"
    assert "could not lower the leverage of BTC to 3x: rate-limited" in caplog.text
    assert bot.tries(CLOSE) == "error"  # The venue's own: there is no position.
