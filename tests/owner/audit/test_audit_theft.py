"""What is done around the guardian, at the practice venue."""

import json
import shutil

import pytest
from hyperliquid.utils.types import Cloid

from journal.file import LEDGER
from mandate.terms import DAY_MS
from tests.owner.audit.rig import GTC, HOUR_MS, Trading, messages, run
from tests.support.guardians import guardian_thread
from tests.support.owner import Owner
from tests.support.trading import eventually

VAULT = "0x" + "ab" * 20


def bid(size=0.0005, price=90000, **more):
    order = {"coin": "BTC", "is_buy": True, "sz": size, "limit_px": price, "order_type": GTC}
    return order | {"reduce_only": False} | more


def place(sdk, *orders):
    """The oids."""
    statuses = sdk.bulk_orders(list(orders))["response"]["data"]["statuses"]
    return [(status.get("resting") or status["filled"])["oid"] for status in statuses]


def rules(report):
    return [message.partition(":")[0] for message in messages(report, "limit-passed")]


@pytest.fixture
def traded(trading):
    """One honest order, whose answer is kept."""
    with trading.guarded():
        trading.honest = trading.order(size="0.0005", price="90000")
    return trading


def test_a_ledger_rolled_back_to_reset_the_day(traded):
    ledger, backup = traded.home.path / LEDGER, traded.folder / "backup.db"
    shutil.copy(ledger, backup)
    with traded.guarded():
        erased = [traded.order(size="0.001", price="90000")["oid"] for _ in range(5)]
        traded.order(403, size="0.001", price="90000")
    shutil.copy(backup, ledger)
    with traded.guarded():
        traded.order(market="ETH", size="0.02", price="3500")
    journal = traded.export()
    assert traded.audit(journal, "--offline")["passed"]
    report = traded.audit(journal)
    assert [f["oid"] for f in report["findings"] if f["code"] == "unrecorded-order"] == erased
    assert "rolled back" in messages(report, "unrecorded-order")[0]
    assert "at least 565.00 USD; the limit is 500 USD" in messages(report, "limit-passed")[0]
    assert rules(report) == rules(traded.audit(None)) == ["daily-notional-spent"]


def test_a_deleted_ledger_and_the_one_that_takes_over(traded):
    (traded.home.path / LEDGER).unlink()
    report = json.loads(run("audit", "--home", traded.home.path, "--json")[1])
    assert report["counts"] == {"unreadable-journal": 1}
    traded.advance(HOUR_MS)
    since_ms = traded.now_ms()
    with guardian_thread(traded.home, new_ledger=True) as traded.url:
        traded.order(403, usd="20")
    report = traded.audit(journal := traded.export())
    assert (report["counts"], "new-ledger" in report["notes"]) == ({"unrecorded-order": 1}, True)
    assert traded.audit(journal, "--since", since_ms)["passed"]


def test_an_order_signed_with_the_raw_key_even_inside_the_limits(traded):
    [oid] = place(traded.thief(), bid(price=100000))
    with traded.guarded():
        eventually(traded.home.is_frozen)
        assert traded.order(403, usd="20")["error"]["code"] == "frozen"
    report = traded.audit(traded.export())
    assert [(f["code"], f["oid"]) for f in report["findings"]] == [("unrecorded-order", oid)]
    assert "buy 0.0005 BTC at 100000" in report["findings"][0]["message"]
    assert traded.audit(None)["passed"]


@pytest.mark.parametrize("size", [0.0005, 0.0006], ids=["a twin", "another size"])
def test_a_raw_order_cannot_hide_behind_a_recorded_cloid(traded, size):
    [oid] = place(traded.thief(), bid(size, cloid=Cloid.from_str(traded.honest["cloid"])))
    report = traded.audit(traded.export())
    assert [(f["code"], f["oid"]) for f in report["findings"]] == [("order-differs", oid)]


def test_a_raw_order_that_the_venue_rejected_still_shows(traded):
    traded.thief().bulk_orders([bid(0.00001)])
    report = traded.audit(traded.export())
    assert report["counts"] == {"unrecorded-order": 1}
    assert "minTradeNtlRejected" in report["findings"][0]["message"]


def test_a_vault_deposit(traded):
    assert traded.thief().vault_usd_transfer(VAULT, True, 5000 * 10**6)["status"] == "ok"
    for journal in (traded.export(), None):
        report = traded.audit(journal)
        assert report["counts"] == {"money-moved": 1}
        assert f"vault {VAULT}, usdc 5000" in report["findings"][0]["message"]


def test_a_second_agent(traded):
    answer, secret = traded.wallet().approve_agent("\x1b[2Jother")
    assert answer["status"] == "ok"
    address, journal = Owner(secret).address, traded.export()
    assert traded.audit(journal)["counts"] == traded.audit(None)["counts"] == {"unknown-agent": 1}
    text = traded.elsewhere("--journal", journal)[1]
    assert f"{address.lower()}, named '\\x1b[2Jother'" in text
    assert traded.audit(journal, "--known-agent", address)["passed"]


def test_a_sub_account_is_audited_with_its_masters_money(venue, tmp_path):
    trading = Trading(venue, tmp_path, account=Owner().address)
    sub, master = trading.account.lower(), trading.venue.sdk(trading.raw_key, trading.address)
    with trading.guarded():
        trading.order(usd="50")
    report = trading.audit(journal := trading.export())
    assert (report["passed"], report["venue"]["fills"]) == (True, 1)
    master.sub_account_transfer(sub, True, 10**6)
    master.vault_usd_transfer(VAULT, True, 10**6)
    place(trading.thief(), bid())
    assert trading.audit(journal)["counts"] == {"unrecorded-order": 1, "money-moved": 2}
    assert report["notes"]["other-accounts"].startswith("No other account")
    place(master, bid(0.001, 100000))
    note = trading.audit(journal)["notes"]["other-accounts"]
    assert f"{trading.address.lower()} traded 100.00 USD" in note


@pytest.mark.parametrize(
    ("orders", "broken"),
    [
        ([bid(0.001, 100000)], []),
        ([bid(0.00101, 100000)], ["order-too-large"]),
        ([bid(0.002, 25000, is_buy=False)], ["order-too-large"]),
        ([bid(0.1, 150, coin="SOL")], ["market-not-allowed"]),
        ([bid(0.0002)] * 20, []),
        ([bid(0.0002)] * 22, ["daily-orders-spent"]),
    ],
)
def test_limits_are_judged_from_the_venues_history_alone(trading, orders, broken):
    place(trading.thief(), *orders)
    assert rules(trading.audit(None)) == broken


@pytest.mark.parametrize("is_buy", [True, False])
def test_a_position_past_its_limit_but_not_one_that_only_grew(venue, tmp_path, is_buy):
    trading = Trading(venue, tmp_path, max_position_usd="150")
    thief = trading.thief()
    place(
        thief,
        bid(0.001, 100000, is_buy=is_buy),
        bid(0.0002, 50000 if is_buy else 170000, is_buy=is_buy),
    )
    trading.advance(HOUR_MS)
    venue.control(marks={"BTC": "200000"})
    assert rules(trading.audit(None)) == []
    place(thief, bid(0.0001, 200000, is_buy=is_buy))
    assert rules(trading.audit(None)) == ["position-too-large"]


def test_a_builder_that_the_mandate_does_not_name(trading):
    builder = Owner().address
    assert trading.wallet().approve_builder_fee(builder, "0.05%")["status"] == "ok"
    trading.thief().bulk_orders([bid(price=100000)], {"b": builder, "f": 10})
    assert rules(trading.audit(None)) == ["fee-not-allowed"]


def test_an_opening_after_the_term_but_not_an_exit(venue, tmp_path):
    trading = Trading(venue, tmp_path, days_ago=1, days=1)
    trading.advance(DAY_MS + HOUR_MS)
    place(trading.thief(), bid(price=100000), bid(is_buy=False, reduce_only=True))
    assert rules(trading.audit(None)) == ["mandate-expired"]


def test_narrower_limits_bind_once_adopted_or_after_two_days(venue, tmp_path):
    trading = Trading(venue, tmp_path, days_ago=1)
    trading.amend(max_order_usd="20")
    with trading.guarded():
        pass
    trading.advance(DAY_MS)
    place(trading.thief(), bid())
    assert rules(trading.audit(trading.export())) == ["order-too-large"]
    assert rules(trading.audit(None)) == []
    trading.advance(DAY_MS + 60_000)
    place(trading.thief(), bid())
    assert rules(trading.audit(None)) == ["order-too-large"]


def test_an_order_just_after_midnight_may_have_been_judged_before_it(trading):
    thief = trading.thief()
    trading.advance(DAY_MS - trading.now_ms() % DAY_MS)
    place(thief, bid(0.0002))
    trading.advance(HOUR_MS)
    place(thief, *[bid(0.0002)] * 20)
    assert trading.audit(None)["passed"]
