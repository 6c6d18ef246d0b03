"""Files that format 1 stored. They are never rewritten: later code must go on opening them."""

import shutil
from decimal import Decimal

import pytest

from agentkey.clients import read_clients, token_hash
from agentkey.home import Home
from agentkey.policy import read_policy
from journal import file as ledger_file
from journal.entries import MandateEntry, RequestEntry, entry_of
from journal.reading import exported_rows, stored_rows, verify_chain
from journal.writer import Ledger
from mandate import Usage, judge
from mandate.verification import verify_document
from tests.support.outside import PROJECT

OWNER, DAY = "0xd09Ad14080d4b257a819a4f579b8485Be88f086c", 20812


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(PROJECT / "tests/samples/guardian-1", tmp_path / "home")


def test_the_ledger_keeps_its_counts_and_first_answers(folder):
    path = folder / "ledger.db"
    ledger = Ledger(ledger_file.connect(path, writable=True), path, None)
    ledger.check()
    assert ledger.usage(OWNER.lower(), DAY) == {"bot": Usage(3, Decimal("247.5"))}
    assert ledger.record_of("bot key first").answer.answer.statuses()[1] == "waitingForTrigger"
    assert (ledger.problem(), ledger.unsettled()) == (None, [])
    ledger.close()


def test_the_journal_verifies_and_every_verdict_comes_out_the_same(folder):
    rows = list(exported_rows(folder / "journal.jsonl"))
    assert rows == list(stored_rows(folder / "ledger.db"))
    assert verify_chain(rows)[0] == 24
    entries = list(map(entry_of, rows))
    [document] = (entry.document for entry in entries if isinstance(entry, MandateEntry))
    mandate = verify_document(document, OWNER)
    requests = [entry for entry in entries if isinstance(entry, RequestEntry)]
    replayed = [
        judge(e.action, e.vault_address, mandate, e.situation, version=e.rules) for e in requests
    ]
    assert replayed == [entry.approved or entry.refused for entry in requests] != []


def test_the_policy_and_the_clients(folder):
    policy, [client] = read_policy(Home(folder)), read_clients(Home(folder))
    assert policy.account.max_daily_orders == 10
    assert policy.of_client("bot").max_daily_notional_usd == 400
    assert (client.name, client.secret_sha256) == ("bot", token_hash("0x" + "07" * 32))
