"""A client's secret that the owner has approved at the venue is a way round the guardian."""

import time

import pytest
from eth_account import Account
from hyperliquid.utils.signing import sign_agent

from agentkey.clients import CLIENTS
from tests.support.guardians import guardian_thread


@pytest.fixture
def approved(live, owner, venue):
    """The address of the second of two clients, approved as Hummingbot's error advises."""
    live.ok("client", "add", "other", *live.password)
    address = Account.from_key(live.json("client", "add", "bot", *live.password)["secret"]).address
    nonce = time.time_ns() // 1_000_000
    action = {"type": "approveAgent", "agentAddress": address, "agentName": "hb", "nonce": nonce}
    signature = sign_agent(Account.from_key(owner.secret), action, False)
    answer = venue.post("/exchange", {"action": action, "nonce": nonce, "signature": signature})
    assert answer["status"] == "ok"
    return address


def test_it_is_a_problem_whose_fix_leaves_the_homes_key(live, owner, approved, listed):
    with guardian_thread(live.home):
        checked = live.run("status", "--check", "--json")
        (finding,) = checked.json["findings"]
        assert (checked.status, live.run("doctor").status) == (1, 1)
        assert (finding["level"], finding["code"]) == ("problem", "unknown-agent")
        assert "client 'bot'" in finding["message"]
        assert finding["fix"] == f"mandate revoke --agent {approved}"
        assert live.ceremony("revoke", owner, *finding["fix"].split()[2:]).status == 0
        assert listed() == [live.terms.agent]
        assert live.json("status", "--check")["findings"] == []


def test_it_is_still_reported_when_the_homes_own_key_is_revoked(live, owner, approved):
    live.ceremony("revoke", owner)
    assert live.findings().keys() >= {"key-not-listed", "unknown-agent"}


def test_a_damaged_list_of_clients_is_reported_once(live, approved):
    (live.home.path / CLIENTS).write_text("{")
    findings = live.json("status")["findings"]
    assert sum(CLIENTS in finding["message"] for finding in findings) == 1
