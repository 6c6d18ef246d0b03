"""The ledger's `holdings/1` fact, as a guardian once stored it. The sample is never rewritten."""

from contextlib import closing
from decimal import Decimal

import pytest

from mandate import Markets
from tests.account.rig import ADDRESS, live_account, new_ledger

NOW_MS = 1798319434000
SAMPLE = (
    b'{"since_ms":1798319400000,"read_ms":{"":1798319433000},'
    b'"openers":{"ETH":["bot"],"SOL":["*"]},"owners":{"BTC":"0.002"}}'
)


@pytest.mark.parametrize(
    ("stored", "since_ms", "holders"),
    [(SAMPLE, 1798319400000, [True, False, True]), (SAMPLE[:30], NOW_MS, [True, True, True])],
)
def test_it_opens_and_if_damaged_blocks_nothing(stored, since_ms, holders):
    with closing(new_ledger(NOW_MS, {f"holdings/1 {ADDRESS}": stored})) as ledger:
        account = live_account(NOW_MS, ledger, shared_markets=Markets.of(["BTC"])).account
        account.likely_size, holdings = lambda coin: Decimal(1), account.holdings
        asked = [("bot", "ETH"), ("llm", "ETH"), ("llm", "SOL")]
        assert [holdings.may_hold(*each) for each in asked] == holders
        assert (holdings.since_ms, ledger.problem()) == (since_ms, None)
        assert account.owners_size("BTC") == (Decimal("0.002") if stored == SAMPLE else 0)
