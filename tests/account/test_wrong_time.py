"""A read that was asked for while the clock was wrong, and answered after it was put right."""

from account import events
from mandate.terms import DAY_MS
from tests.account.rig import live_account, new_ledger

NOW_MS = 1_800_000_000_000


def test_it_does_not_count_the_future_as_read():
    live, wrong_ms = live_account(NOW_MS, new_ledger(NOW_MS)), NOW_MS + 3 * DAY_MS
    live.apply(events.Funded([], 0, wrong_ms))
    live.apply(events.Filled([], (events.Kind.FILLS, wrong_ms)))
    assert live.account.profit.funding_read_ms == NOW_MS
    assert live.account.fills.read_to_ms[events.Kind.FILLS] == NOW_MS
