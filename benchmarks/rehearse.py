"""A rehearsal of the longest history that the venue keeps, apart from the network."""

import random
import time
from decimal import Decimal

import msgspec

from account.catalog import Catalog, Perp
from account.shapes import Fill, Funding, Payment
from benchmarks.goals import Goal
from mandate.terms import DAY_MS
from owner.rehearse.reading import Record
from owner.rehearse.run import rehearse
from venue.history import FILLS_KEPT, ORDER_ROWS_KEPT, History, PastUpdate

_MARKETS, _START_MS, _STEP_MS = 100, 20_000 * DAY_MS, 300_000
_LIMITS = {"max_order_usd": 250, "max_position_total_usd": 200_000, "max_loss_usd": 50_000}


def _answers():
    """Every fill is an opening of its own, which is the most work. Many quotes rest throughout."""
    chance, held, fills, updates = random.Random(1), [0] * _MARKETS, [], []
    for oid in range(FILLS_KEPT):
        asset, size = chance.randrange(_MARKETS), chance.randint(1, 3)
        at_ms = _START_MS + oid * _STEP_MS
        row = {"coin": f"C{asset}", "side": "B", "sz": str(size), "oid": oid}
        trade = {"px": f"{chance.uniform(95, 105):.2f}", "closedPnl": "0", "fee": "0.05"}
        fills.append(
            row | trade | {"time": at_ms, "startPosition": held[asset], "dir": "Open Long"}
        )
        held[asset] += size
        if oid % (FILLS_KEPT // ORDER_ROWS_KEPT) == 0:
            quote = {"oid": FILLS_KEPT + oid, "limitPx": "90", "timestamp": at_ms}
            order = row | quote | {"openUntilMs": _START_MS + FILLS_KEPT * _STEP_MS}
            updates.append({"order": order, "status": "open", "statusTimestamp": at_ms})
    return msgspec.json.encode(fills), msgspec.json.encode(updates)


def measure():
    fills, updates = _answers()
    facts = {"size_decimals": 2, "max_leverage": 10, "usdc_collateral": True, "delisted": False}
    perps = {n: Perp(asset=n, name=f"C{n}", **facts) for n in range(_MARKETS)}
    end_ms = _START_MS + FILLS_KEPT * _STEP_MS
    funding = [
        Funding(at_ms, Payment(f"C{n}", Decimal("-0.01")))
        for at_ms in range(_START_MS, end_ms, DAY_MS)
        for n in range(_MARKETS)
    ]
    start, cpu_start = time.perf_counter(), time.process_time()
    history = History(
        read_at_ms=end_ms,
        updates=msgspec.json.decode(updates, type=list[PastUpdate]),
        open_orders=[],
        fills=msgspec.json.decode(fills, type=list[Fill]),
        twap_fills=[],
    )
    record = Record(
        since_ms=0, history=history, catalog=Catalog([""], perps), positions={}, funding=funding
    )
    result = rehearse(record, {name: Decimal(usd) for name, usd in _LIMITS.items()}, closes=True)
    result.full_text()
    found = result.to_json()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    assert found["tightest"]["still_refused"] == {}
    detail = f"{found['history']['orders']} orders, {found['refused']} refused"
    detail += f", {cpu_seconds:.1f} s of CPU"
    yield Goal(f"rehearsing {FILLS_KEPT} fills, in seconds", seconds, detail, at_most=10)
