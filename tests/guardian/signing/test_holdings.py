"""The ledger's `holdings/1` fact, as a guardian once stored it. The sample is never rewritten."""

from contextlib import closing
from decimal import Decimal

import pytest

from account.clock import VenueClock
from account.state import Account
from guardian.host import THIS_COMPUTER
from guardian.signing.holdings import Holdings
from journal import file as ledger_file
from journal.writer import Ledger
from mandate import Markets

ADDRESS, NOW_MS = "0x" + "11" * 20, 1798319434000
SAMPLE = (
    b'{"since_ms":1798319400000,"read_ms":{"":1798319433000},'
    b'"openers":{"ETH":["bot"],"SOL":["*"]},"owners":{"BTC":"0.002"}}'
)


@pytest.mark.parametrize(
    ("stored", "since_ms", "holders"),
    [(SAMPLE, 1798319400000, [True, False, True]), (SAMPLE[:30], NOW_MS, [True, True, True])],
)
def test_it_opens_and_if_damaged_blocks_nothing(stored, since_ms, holders):
    with closing(Ledger(ledger_file.in_memory(NOW_MS, THIS_COMPUTER), None, None)) as ledger:
        ledger.check()
        ledger.set_fact(f"holdings/1 {ADDRESS}", stored)
        account = Account(ADDRESS, VenueClock(lambda: 0, lambda: NOW_MS))
        account.likely_size = lambda coin: Decimal(1)
        holdings = Holdings(
            account, ledger, Markets, lambda: Markets.of(["BTC"]), is_imported=False
        )
        asked = [("bot", "ETH"), ("llm", "ETH"), ("llm", "SOL")]
        assert [holdings.may_hold(*each) for each in asked] == holders
        assert (holdings.since_ms, ledger.problem()) == (since_ms, None)
        assert holdings.owners_size("BTC") == (Decimal("0.002") if stored == SAMPLE else 0)
