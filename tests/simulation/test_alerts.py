"""The real alerts, beside the real guardian, on the simulation's time and network."""

import json
import re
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
    codes = [code for _, code, *_ in sent]
    assert {"no-guardian", "frozen", "refused", "settings-changed"} <= set(codes)
    for words in (
        "has started",
        "has stopped",
        "is back after",
        "no longer frozen",
        "key has changed",
    ):
        assert any(words in title for _, _, title, _ in sent), words
    assert codes.count("summary") == hours // 24


def test_what_the_journal_lacks_is_told_within_15_seconds_and_once():
    assert story("theft")[0] == {
        "a fill elsewhere": ["outside-activity"],
        "a resting order": ["outside-activity"],
        "a copied cloid": ["outside-activity"],
        "a transfer": ["outside-activity"],
        "an order that is gone": ["outside-activity"],
        "a transfer while stopped": ["outside-activity"],
        "gone while stopped": ["outside-activity"],
        "an agent": ["unknown-agent"],
        "while stopped": ["outside-activity"],
        "across a restart": ["outside-activity"],
        "told twice": [],
    }


def test_mishaps_are_not_taken_for_theft():
    result, sent = story("mishaps")
    assert result == {
        "a full disk": ["state-unreadable"],
        "a theft on a full disk": ["outside-activity", "state-unreadable"],
        "a lost record": [],
        "a missed exit": ["exit-failed"],
        "a liquidation": ["liquidated"],
    }
    assert [code for _, code, *_ in sent].count("outside-activity") == 1
    texts = {code: text for _, code, _, text in sent}
    assert [code for _, code, *_ in sent].count("record-incomplete") == 1
    assert "max-order from 500 USD to 600 USD" in texts["settings-changed"]


def test_an_order_of_a_lost_ledger_is_not_taken_for_theft_when_it_fills():
    result, sent = story("lost_ledger")
    assert result == {
        "an old order fills": [],
        "a thief trades": ["outside-activity"],
        "while stopped": ["outside-activity"],
    }
    assert any("a new ledger" in text for *_, text in sent)


def test_the_heartbeat_beats_only_while_an_exit_could_pass():
    result, sent = story("heartbeat")
    assert result == {"frozen": 3, "hung": 0, "well again": 3, "key replaced": 0}
    assert {"no-guardian", "key-not-listed"} <= {
        code for level, code, *_ in sent if level == "urgent"
    }


def test_the_phone_alone_says_what_was_lost_what_is_open_and_what_to_do():
    result, sent = story("phone_day")
    assert all(re.search(r" \(0x\w{4}\.\.\w{4} on Testnet\)$", title) for _, _, title, _ in sent)
    assert all("the profit is" in text and "Open: " in text for *_, text in sent)
    died, fired, revoked = (alert[2:] for alert in sent if alert[0] == "urgent")
    assert died[0].startswith("URGENT: 891.04 USD open: the guardian has died")
    assert re.search(
        r"backstops stay at the venue: BTC at 93\d{3}\. .* about 59\.\d\d USD", died[1]
    )
    assert fired[0].startswith(f"URGENT: {result['lost']} USD lost: a backstop fired")
    assert "back after 1 h 2 min" in fired[1] and "Open: no position" in fired[1]
    assert "you revoked the key" in revoked[0] and f"long {result['held']} BTC" in revoked[1]
    assert "What to do: The guardian can close nothing, so use Hyperliquid's app" in revoked[1]
    (summary,) = (text for _, code, _, text in sent if code == "summary")
    assert "Room left: 91.49 USD of the loss limit of 150.00 USD" in summary
    assert not any("stolen" in text for *_, text in sent)


def test_a_close_out_gives_the_final_loss_and_names_the_owners_bid_which_then_fills():
    closed, *_, refilled = story("closing_out")[0]
    lost = re.fullmatch(r"(\d+\.\d\d USD) lost: .*the positions are closed", closed[0])[1]
    assert (
        f"The final loss is {lost}" in closed[1] and "no limit closes: buy 0.003 BTC" in closed[1]
    )
    assert closed[2] == "Cancel those orders in Hyperliquid's app."
    assert refilled[0].endswith("lost: a position is open again after the close-out")


def test_with_the_key_gone_two_alerts_say_what_to_close_by_hand():
    told = story("lost_key")[0]
    assert sorted(code for code, _ in told) == ["key-not-listed", "loss-limit-reached"]
    for _, text in told:
        assert "long 0.0045 BTC" in text and "Hyperliquid's app" in text
        assert "keeps trying" not in text


def test_a_backstop_that_is_missing_is_urgent_and_its_return_is_told():
    assert story("lost_backstop")[0] == [
        [["urgent", "backstop-missing"]],
        [["quiet", "The backstops are in place again"]],
    ]


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1, 11))
def test_no_fault_is_taken_for_theft(seed):
    result, sent = story("stormy", seed=seed)
    assert result["fills"] > 5
    assert [alert for alert in sent if alert[1] in ("outside-activity", "unknown-agent")] == []
