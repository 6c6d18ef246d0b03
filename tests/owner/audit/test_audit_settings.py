"""Each verdict must have read the freeze and the policy that the journal's events had set."""

import pytest

from agentkey.policy import POLICY, clear_policy, edit_policy
from tests.owner.audit.rig import entries_of, messages, write_chain
from tests.support.guardians import guardian_process


@pytest.fixture
def entries(week):
    return entries_of(week.journal)


@pytest.fixture
def found(week, tmp_path):
    """What the audit says about the settings, once these entries have a sound chain."""

    def audit(entries):
        report = week.audit(write_chain(tmp_path / "forged.jsonl", entries), "--offline")
        return messages(report, "settings-differ")

    return audit


def number_of(entries, **fields):
    return next(n for n, entry in enumerate(entries, 1) if fields.items() <= entry.items())


def test_an_opening_judged_as_if_a_freeze_had_ended(entries, found):
    frozen = number_of(entries, event="frozen")
    entries[number_of(entries, event="unfrozen") - 1]["event"] = "clients"
    assert f"was judged as not frozen, which contradicts entry {frozen}" in found(entries)[0]


def test_a_freeze_that_no_event_records(entries, found):
    entries[number_of(entries, event="frozen") - 1]["event"] = "clients"
    assert "was judged as frozen, but no event had set a freeze" in found(entries)[0]


@pytest.mark.parametrize("layer", ["policy", "client_policy"])
def test_a_policy_that_no_event_records(entries, found, layer):
    number = number_of(entries, kind="request", client="agent")
    entries[number - 1]["situation"][layer]["max_daily_orders"] = 19
    expected = f"entry {number} was judged by another policy, but no event had set a policy"
    assert found(entries) == [expected]


def test_an_opening_judged_without_its_clients_section(entries, found):
    policy = number_of(entries, event="policy")
    number = policy + number_of(entries[policy:], kind="request", client="agent")
    entries[number - 1]["situation"]["client_policy"] = {}
    expected = f"entry {number} was judged by another policy, which contradicts entry {policy}"
    assert found(entries) == [expected]


@pytest.mark.parametrize("text", ["", "max-order = ", "max-order = 'NaN'", "a = " + "[" * 5000])
def test_a_policy_event_that_cannot_be_parsed(entries, found, text):
    entries[(number := number_of(entries, event="policy")) - 1]["detail"] = text
    assert f"entry {number} records a policy that no guardian" in found(entries)[0]


def test_an_old_guardian_is_excused_a_change_that_it_missed_in_a_restart(entries, found):
    entries[(unfrozen := number_of(entries, event="unfrozen")) - 1]["event"] = "started"
    for entry in entries[unfrozen:]:
        entry["rules"] = 1
    assert found(entries) == []
    entries[number_of(entries, event="frozen") - 1]["event"] = "clients"
    assert found(entries)


def test_a_damaged_policy_and_changes_between_runs_are_no_finding(trading):
    edit_policy(trading.home, None, {"max_daily_orders": 5})
    with trading.guarded():
        trading.order(usd="20")
    trading.home.write(POLICY, b"max-order = ")
    with trading.guarded():
        assert trading.api("/v1/close", {"market": "BTC"})[0] == 200
    clear_policy(trading.home, None)
    with trading.guarded():
        trading.order(usd="20")
    assert trading.audit(trading.export())["findings"] == []


def test_a_freeze_just_before_a_crash_and_lifted_after_it_is_no_finding(trading):
    with guardian_process(trading.home, "--set-leverage") as process:
        trading.url = process.url
        trading.order(usd="20")
        trading.home.freeze()
        trading.order(403, usd="20")
        process.kill()
    trading.home.remove("frozen")
    with trading.guarded():
        trading.order(usd="20")
    assert trading.audit(trading.export())["findings"] == []
