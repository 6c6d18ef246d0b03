"""`mandate guard` and its child as real processes, with a webhook on loopback."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest

from owner.alerts.destinations import add_destination
from owner.outside_trades import unfreeze_home
from tests.support.guardians import guardian_process
from tests.support.outside import PROJECT
from tests.support.trading import ETH, LONG, SOL, Trading, eventually, order, place

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    return True


def test_the_owner_is_told_until_the_guardian_is_killed(venue, tmp_path, hook):
    bot = Trading(venue, tmp_path, max_daily_loss_usd=Decimal(2))
    urls = [hook.url("hang"), hook.url("fail"), hook.url("s3cr3t"), hook.url("beat", "http")]
    added = [add_destination(bot.home, url, 0, is_heartbeat="beat" in url) for url in urls]
    (shadow := tmp_path / "bot").mkdir()
    (shadow / "owner.py").write_text("raise SystemExit('the bot has its own owner.py')")
    variables = {
        "PYTHONVERBOSE": "1",
        "PYTHONPATH": f"{shadow}:{PROJECT}",
        "BOT_TOKEN": "inherited",
    }
    with (
        (log := tmp_path / "log").open("w") as err,
        guardian_process(
            bot.home, "--set-leverage", env=os.environ | variables, stderr=err, cwd=shadow
        ) as guardian,
    ):
        bot.url = guardian.url
        assert {bot.tries(place(order(size="1"))) for _ in range(60)} == {"order-too-large"}
        assert bot.tries(LONG) == "filled"
        eventually(lambda: hook.pings)
        venue.control(marks={"BTC": "97000"})
        bot.directly(place(order("100", "1", asset=SOL)))
        eventually(lambda: hook.told("daily-loss-reached") and hook.told("outside-activity"), 15)
        assert "First remove the agent" in hook.told("outside-activity")[0]["message"]
        assert len(hook.told("refused")) == 1

        findings = json.loads(bot.command("--json", "status").stdout)["findings"]
        about_alerts = [each["message"] for each in findings if each["code"].startswith("alerts")]
        assert any(added[1].id in message for message in about_alerts)
        assert all(added[0].id in text or added[1].id in text for text in about_alerts)

        (child,) = children_of(guardian)
        assert b"password" not in Path(f"/proc/{child}/cmdline").read_bytes()
        with suppress(PermissionError):  # Only root may look into a hardened process.
            assert b"inherited" not in Path(f"/proc/{child}/environ").read_bytes()
        resident_kib = Path(f"/proc/{guardian.pid}/status").read_text().split("VmRSS:")[1].split()
        assert int(resident_kib[0]) < 100 * 1024

        guardian.kill()
        eventually(lambda: has_ended(child), 10)  # Nothing is left that could ping.
    title = hook.messages[-1]["title"]
    assert title.startswith("URGENT: 97.00 USD open: the guardian has died")
    assert "import 'guardian.companions'" in log.read_text()
    for word in ("import 'apprise", "import 'owner", "s3cr3t", "Traceback"):
        assert word not in log.read_text()


@pytest.mark.soak
def test_a_child_that_dies_is_replaced_and_a_hung_guardian_gets_no_heartbeat(venue, tmp_path, hook):
    bot = Trading(venue, tmp_path)
    with guardian_process(bot.home) as guardian:
        assert children_of(guardian) == []
        for url in (hook.url("a"), hook.url("beat", "http")):
            add_destination(bot.home, url, 0, is_heartbeat="beat" in url)
        eventually(lambda: hook.pings)
        os.kill(children_of(guardian)[0], signal.SIGKILL)
        eventually(lambda: len(hook.pings) == 2)
        guardian.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(AssertionError):
                eventually(lambda: len(hook.pings) > 2, 70)
        finally:
            guardian.send_signal(signal.SIGCONT)
        assert "is stuck" in hook.messages[-1]["title"]
        eventually(lambda: len(hook.pings) == 3)
    assert "has stopped" in hook.messages[-1]["title"]


def test_the_guardian_feeds_systemds_watchdog(venue, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0mandate-test-{os.getpid()}")
        systemd.settimeout(10)
        variables = os.environ | {"NOTIFY_SOCKET": f"@mandate-test-{os.getpid()}"}
        with guardian_process(Trading(venue, tmp_path).home, env=variables) as guardian:
            assert systemd.recv(100) == b"READY=1\nWATCHDOG=1"
            assert children_of(guardian) == []  # No alerts are set up.


def test_the_alert_says_which_trade_froze_the_home_and_a_known_one_is_not_raised(
    venue, tmp_path, hook
):
    bot = Trading(venue, tmp_path)
    add_destination(bot.home, hook.url("owner"), 0, is_heartbeat=False)
    bot.start().directly(LONG)  # A guardian on a thread has no alerts process.
    eventually(bot.home.is_frozen)
    unfreeze_home(bot.home)
    bot.stop()
    bot.directly(place(order("4100", "0.01", asset=ETH, tif="Ioc")))
    with guardian_process(bot.home):
        eventually(lambda: hook.told("outside-activity"))
    (freeze,) = hook.told("outside-activity")
    assert freeze["type"] == "failure" and freeze["title"].startswith("URGENT: 40.00 USD: ")
    assert "bought 0.01 ETH for 40.00 USD" in freeze["message"]
    assert "so it froze trading" in freeze["message"] and "mandate unfreeze" in freeze["message"]


def test_a_revocation_is_the_last_word_and_no_theft(live, owner, hook):
    add_destination(live.home, hook.url("owner"), 0, is_heartbeat=False)
    with guardian_process(live.home) as guardian:
        eventually(lambda: hook.messages)
        assert live.ceremony("revoke", owner).status == 0
        assert guardian.wait(20) == 0
    assert hook.messages[-1]["title"].startswith("You revoked the key")
    assert [each["title"] for each in hook.messages if each["type"] == "failure"] == []
    assert "its life is over" in live.ok("status").out
