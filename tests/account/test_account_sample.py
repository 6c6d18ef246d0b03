"""The ledger's facts about an account, and the copy of the clients, as a guardian stored them.

The samples are never rewritten: later code must go on opening them.
"""

import shutil
from decimal import Decimal
from operator import attrgetter

import msgspec
import pytest

import account.account
from account.amounts import Range
from agentkey.clients import read_copy, token_hash
from agentkey.home import Home
from journal import saved
from journal.counts import LAST_ACCOUNT, fact_name, newest_count
from mandate.permission import Bounds
from tests.account.rig import live_account, new_ledger
from tests.support.outside import PROJECT

SAMPLE, ADDRESS = PROJECT / "tests/samples/account-1", "0x" + "11" * 20
SAMPLE_2 = PROJECT / "tests/samples/account-2"
SAVED_MS, DAY = 1798319434000, 20813


@pytest.fixture
def restored():
    """It holds 0.007 BTC after a gap in its fills, and 0.04 ETH of an order for 0.1."""
    ledger = new_ledger(SAVED_MS, {f"account/1 {ADDRESS}": (SAMPLE / "fact.json").read_bytes()})
    live = live_account(SAVED_MS, ledger)
    assert ledger.damage is None
    yield live.account
    ledger.close()


def test_the_orders(restored):
    orders = restored.orders
    assert list(orders.live) == [5000000003, 5000000004, 5000000008]
    assert orders.live[5000000003].value_usd(Decimal(4000)) == (234, 0)
    assert orders.live[5000000004].trigger_price == 80_000
    assert orders.client_of(5000000001) == "bot"  # It had filled, and only its name was kept.
    assert orders.filled_usd == {DAY: {"bot": 1056}}


def test_the_fills(restored):
    fills = restored.fills
    assert (fills.loss_by_day, len(fills.counted)) == ({DAY: Decimal("2.4284")}, 2)
    assert fills.realised_usd == {"BTC": Decimal("-2.405"), "ETH": Decimal("-0.0234")}
    assert (fills.size_by_fills("BTC"), fills.is_whole()) == (Decimal("0.007"), True)
    assert [(gap.size, gap.loss_usd) for gap in fills.gaps] == [(Decimal("-0.002"), 2)]
    assert fills.read_from_ms("fills") == 1798319066155


def test_the_profit(restored):
    profit, loss = restored.profit, Decimal("5.4284")
    assert profit.agent == "0xE949C789BBC749D75ABc1C34be1AEB2f013d3B9D"
    assert (profit.worst_loss_usd, profit.daily_loss_usd(SAVED_MS)) == (loss, loss)
    assert profit.of(restored.fills) == Range(-loss, -loss)
    assert profit.at_midnight(restored.fills, DAY) == Range()


def test_the_copy_of_the_clients(tmp_path):
    [client] = read_copy(Home(shutil.copytree(SAMPLE, tmp_path / "home")))
    assert (client.name, client.secret_sha256) == ("bot", token_hash("0x" + "07" * 32))


def test_version_2_opens_and_its_loss_follows_a_mandate_to_another_account():
    def load(name, kind):
        stored = {fact_name(ADDRESS): (SAMPLE_2 / "fact.json").read_text()}
        stored[LAST_ACCOUNT] = f'"{ADDRESS}"'
        return msgspec.json.decode(stored[name], type=kind) if name in stored else None

    loss, day = Decimal("54.405"), 20_800
    for address, orders in ((ADDRESS, 1), ("0x" + "22" * 20, 0)):
        count = newest_count(load, address, None, 0)
        profit = count.profit.of(count.fills)
        assert (profit, count.profit.loss_usd) == (Range(-loss, -loss), loss)
        assert (count.profit.at_midnight(count.fills, day), len(count.orders)) == (Range(), orders)


def test_the_widest_limits_open():
    widest = msgspec.json.decode((SAMPLE_2 / "widest-limits.json").read_bytes(), type=Bounds)
    assert widest[""]["max_order_usd"] == 2000


STORED_AS = {
    "account.Count": saved.Count,
    "amounts.Trades": saved.Trades,
    "catalog.Catalog": saved.Catalog,
    "catalog.Perp": saved.Perp,
    "counted_order.CountedOrder": saved.Order,
    "explained.Explained": saved.Explained,
    "explained.Reading": saved.Reading,
    "fills.FillHistory": saved.Fills,
    "fills.Gap": saved.Gap,
    "holdings.Holdings": saved.Holdings,
    "profit.Baseline": saved.Baseline,
    "profit.Profit": saved.Profit,
}


@pytest.mark.parametrize("name", STORED_AS)
def test_no_field_is_renamed_or_added_without_a_word_on_how_it_is_stored(name):
    """The two forms are converted field by field, so such a field would be lost in silence."""
    live = attrgetter(name)(account)
    names = getattr(live, "__struct_fields__", None) or live.__dataclass_fields__
    assert set(names) - {"known_ms"} == set(STORED_AS[name].__struct_fields__)
