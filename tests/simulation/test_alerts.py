"""The real alerts, beside the real guardian, on the simulation's time and network."""

import json
import subprocess
import sys

import pytest

from tests.support.outside import PROJECT


def story(*arguments, seed=1):
    command = [sys.executable, "-m", "tests.simulation.alerts", str(seed), *arguments]
    told = json.loads(subprocess.check_output(command, cwd=PROJECT))
    assert told["failure"] is None
    return told["result"], told["sent"]


@pytest.mark.parametrize("hours", [0.1, pytest.param(168, marks=pytest.mark.soak)])
def test_honest_trading_raises_no_urgent_alert(hours):
    result, sent = story("honest", str(hours))
    assert [alert for alert in sent if alert[0] == "urgent"] == []
    assert result["fills"] > 30
    assert result["pings"] >= hours * 59
    codes = [code for _, code, _ in sent]
    assert {"started", "stopped", "frozen", "unfrozen", "refused"} <= set(codes)
    assert codes.count("summary") == hours // 24


def test_what_the_journal_lacks_is_told_within_15_seconds_and_once():
    assert story("theft")[0] == {
        "a fill elsewhere": ["unrecorded-order"],
        "a resting order": ["unrecorded-order"],
        "a copied cloid": ["unrecorded-order"],
        "a transfer": ["money-moved"],
        "an agent": ["unknown-agent"],
        "while stopped": ["unrecorded-order"],
        "across a restart": ["unrecorded-order"],
        "told twice": [],
    }


def test_mishaps_are_not_taken_for_theft():
    result, sent = story("mishaps")
    assert result == {
        "a full disk": ["exits-only"],
        "a lost record": [],
        "a missed exit": ["exit-failed"],
        "a liquidation": ["frozen", "liquidated"],
    }
    texts = {code: text for _, code, text in sent}
    assert [code for _, code, _ in sent].count("unchecked-order") == 1
    assert "max-order from 500 USD to 600 USD" in texts["limit-widened"]


def test_an_order_of_a_lost_ledger_is_not_taken_for_theft_when_it_fills():
    result, sent = story("lost_ledger")
    assert result == {
        "an old order fills": [],
        "a thief trades": ["frozen", "unrecorded-order"],
        "only the thief's fill is seen": [],
        "its order is seen too": ["unrecorded-order"],
    }
    in_doubt = [text for _, code, text in sent if code == "unchecked-order"]
    assert {"BTC" in text for text in in_doubt} == {True, False}  # The old order, and the thief's.


def test_the_heartbeat_beats_only_while_an_exit_could_pass():
    result, sent = story("heartbeat")
    assert result == {"frozen": 3, "hung": 0, "well again": 3, "key replaced": 0}
    assert {"guardian-silent", "key-not-listed"} <= {code for _, code, _ in sent}


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1, 11))
def test_no_fault_is_taken_for_theft(seed):
    result, sent = story("stormy", seed=seed)
    assert result["fills"] > 5
    assert [alert for alert in sent if alert[1] in ("unrecorded-order", "unknown-agent")] == []
