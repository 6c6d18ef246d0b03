"""The venue's history: its real shapes, its paging, and its end."""

from decimal import Decimal

import msgspec

from account.shapes import Agent, Fill, LedgerUpdate
from mandate import parse_action
from owner.audit.account import check_agents, check_money
from owner.audit.placed import placed_orders
from owner.audit.report import Period, Report
from tests.owner.audit.rig import HOUR_MS, messages
from tests.owner.audit.test_audit_theft import bid, place
from tests.support.outside import vectors
from venue.history import FILLS_KEPT, TWAP_FILLS_KEPT, History, PastOrder, PastUpdate
from venue.practice.info import SAME_FOR_EVERY_USER


def recorded(name, shape):
    return msgspec.convert(vectors(f"hyperliquid/{name}.json"), list[shape])


def history(updates=(), open_orders=(), fills=(), twap_fills=()):
    return History(
        read_at_ms=0,
        updates=updates,
        open_orders=open_orders,
        fills=list(fills),
        twap_fills=twap_fills,
    )


def test_real_orders_and_fills_are_read():
    fills = recorded("userFills", Fill)
    rows = recorded("historicalOrders", PastUpdate), recorded("frontendOpenOrders", PastOrder)
    orders = {placed.oid: placed for placed in placed_orders("", history(*rows, fills))}
    assert len(orders) == 5 + 3 + len({fill.oid for fill in fills})
    assert orders[141682155424].ended_unfilled("rejected")
    assert str(orders[3184595906]) == (
        "order 3184595906 (reduce-only sell 12.5 INJ at 9.1954, 2023-11-16T09:13:42Z)"
    )
    assert orders[189324432].size == Decimal("4623.5")


def test_real_deposits_are_no_finding_and_real_transfers_and_agents_are():
    account, report = "0x2ba553d9f990a3b66b03b2dc0d030dfc1c061036", Report()
    updates = {account: recorded("userNonFundingLedgerUpdates", LedgerUpdate)}
    check_money(updates, Period(0, 2**63), report)
    kinds = [found.message.split()[0] for found in report.findings]
    assert kinds == ["accountClassTransfer", "spotTransfer", "accountClassTransfer"]
    assert report.notes["money-in"].endswith(": 2.")
    agents = recorded("extraAgents", Agent)
    check_agents(agents, [agents[0].address.upper()], report)
    assert [agents[1].address in found.message for found in report.findings[3:]] == [True]


def test_a_fired_trigger_is_recognised_though_its_price_and_time_were_rewritten():
    row = {"coin": "BTC", "side": "A", "limitPx": "81234", "sz": "0.0", "origSz": "0.001", "oid": 1}
    row |= {"timestamp": 10**9, "triggerCondition": "Triggered", "triggerPx": "0.0"}
    update = {"order": row, "status": "filled", "statusTimestamp": 10**9}
    [placed] = placed_orders("", history([msgspec.convert(update, PastUpdate)]))
    trigger = {"trigger": {"isMarket": True, "triggerPx": "90000", "tpsl": "sl"}}
    wire = {"a": 3, "b": False, "p": "89000", "s": "0.001", "r": False, "t": trigger}
    sent = [wire, wire | {"t": {"limit": {"tif": "Gtc"}}}]
    orders = parse_action({"type": "order", "orders": sent, "grouping": "na"}).orders
    assert [placed.difference(order, "BTC", 0) for order in orders] == [None, "price"]


def test_fills_reach_back_only_as_far_as_the_venue_keeps_them():
    fill = recorded("userFills", Fill)[0]
    assert history(fills=[fill] * (FILLS_KEPT - 1)).fills_from_ms == 0
    assert history(fills=[fill] * FILLS_KEPT).fills_from_ms == fill.time + 1
    assert history(twap_fills=[fill] * TWAP_FILLS_KEPT).fills_from_ms == fill.time + 1


def test_a_twaps_fills_are_findings_and_none_counts_twice(trading, monkeypatch):
    with trading.guarded():
        trading.order(usd="20")
    [honest] = trading.venue.info("userFills", user=trading.address)
    piece = {name: value for name, value in honest.items() if name != "cloid"} | {"oid": 1}
    slices = [{"fill": fill, "twapId": 9} for fill in (honest, piece)]
    monkeypatch.setitem(SAME_FOR_EVERY_USER, "userTwapSliceFills", slices)  # It has no TWAP.
    report = trading.audit(trading.export())
    assert (report["counts"], report["venue"]["fills"]) == ({"unrecorded-fill": 1}, 2)


def test_a_busy_account_is_paged_and_its_history_called_too_short(trading):
    with trading.guarded():
        trading.order(usd="20")
    trading.advance(HOUR_MS)
    thief = trading.thief()
    [resting] = place(thief, bid())
    for _ in range(11):
        place(thief, *[bid(0.0002, 100000)] * 200)
        trading.advance(1000)
    report = trading.audit(journal := trading.export())
    assert (report["venue"]["fills"], report["venue"]["covered"]) == (2201, False)
    assert "too short for the period: it has orders from" in report["notes"]["history-too-short"]
    # Two rows for each filled order, so the venue has the last 1,000 and the one still open.
    counts = report["counts"]
    assert (counts["unrecorded-order"], counts["unrecorded-fill"]) == (1001, 1200)
    assert set(counts) == {"unrecorded-order", "unrecorded-fill", "limit-passed"}
    assert str(resting) in messages(report, "unrecorded-order")[0]
    assert report["journal"]["anchoredThrough"] == report["journal"]["entries"] - 2
    later = trading.audit(journal, "--since", trading.now_ms())
    assert (later["passed"], later["venue"]["covered"]) == (True, True)
