from decimal import Decimal

from msgspec.structs import replace

from journal.entries import RequestEntry, entry_of
from journal.reading import ledger_path, stored_rows
from mandate.narrowing import Narrowing
from owner.report.limit_use import measure
from tests.support.owner import Owner


def test_format_2s_limits_and_a_clients_own_are_measured(week, tmp_path):
    terms = {"format": 2, "max_loss_usd": "60", "max_position_total_usd": "1500"}
    mandate = Owner().make_home(tmp_path / "home", **terms).require_current().mandate
    entries = map(entry_of, stored_rows(ledger_path(week.home)))
    entry = next(e for e in entries if isinstance(e, RequestEntry) and e.usage().orders)
    value = entry.usage().notional_usd
    situation = replace(
        entry.situation,
        term_loss_usd=Decimal(45),
        other_positions_usd=Decimal(700),
        filled_or_open_usd=Decimal(200),
        client_policy=Narrowing(max_order_usd=Decimal(99)),
    )
    found = {
        name: list(use[:3]) for name, use in measure(replace(entry, situation=situation), mandate)
    }
    assert found["max_loss_usd"] == [60, "mandate", 45]
    assert found["max_position_total_usd"] == [1500, "mandate", 700 + value]
    assert found["max_daily_notional_usd"] == [500, "mandate", 200 + value]
    assert found["max_order_usd"] == [99, "client", value]
