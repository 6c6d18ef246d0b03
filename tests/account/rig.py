"""An account as a guardian keeps it, on a ledger in memory and a clock that stands still."""

import json
from functools import cache
from types import SimpleNamespace

from account.clock import VenueClock
from account.settings import Settings
from guardian.host import THIS_COMPUTER
from guardian.live import LiveAccount
from guardian.supervisor import Supervisor
from journal import file as ledger_file
from journal.writer import Ledger
from mandate import verify
from tests.support.owner import Owner

ADDRESS, AGENT, OWNER = "0x" + "11" * 20, "0x" + "33" * 20, Owner()


@cache
def signed(nonce, **changes):
    terms = OWNER.terms(AGENT, nonce=nonce, account=ADDRESS, **changes)
    return verify(json.dumps(OWNER.document(terms)), OWNER.address)


def new_ledger(now_ms, facts=()):
    ledger = Ledger(ledger_file.in_memory(now_ms, THIS_COMPUTER), None, None)
    ledger.check()
    for name, value in dict(facts).items():
        ledger.set_fact(name, value)
    return ledger


def live_account(now_ms, ledger, markets="BTC", **changes):
    mandate = signed(now_ms, markets=markets)
    value = Settings(mandate=mandate, exit_markets=mandate.terms.limits.markets, **changes)
    settings = SimpleNamespace(value=value, mandate=mandate, catalog=None)
    settings.use_catalog = lambda catalog: None
    host = SimpleNamespace(elapsed=lambda: 0, wall_ms=lambda: now_ms)
    return LiveAccount(host, VenueClock(0, now_ms), settings, ledger, Supervisor(), None)
