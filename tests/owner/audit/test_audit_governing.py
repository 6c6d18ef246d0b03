"""Which mandates the audit takes to have governed a moment."""

from owner.audit.mandates import Mandates
from tests.support.owner import Owner


def test_a_slow_clock_at_a_start_does_not_end_the_older_mandate_early(tmp_path):
    owner = Owner()
    home = owner.make_home(tmp_path / "home")
    owner.amend(home, max_daily_orders=7)
    mandates = Mandates(owner.address, home.archive())
    old, new = mandates
    mandates.adopted_ms[new.nonce] = new.nonce - 3_600_000
    assert old in mandates.governing(old.account.lower(), old.nonce, old.nonce)
    assert mandates.governing(old.account.lower(), new.nonce + 1, new.nonce + 1) == [new]
