"""What the guardian's own reads cost, by the venue's count."""

import time
from collections import Counter

import pytest

from guardian import budget
from journal.file import LEDGER
from journal.recent import RecentWeights
from tests.guardian.losses.rig import on_virtual_time
from tests.support.owner import ROOMY
from tests.support.trading import cancel, oid_of

MARKETS = "APT, ARB, ATOM, AVAX, BNB, BTC, DOGE, ETH, SOL, xyz:TSLA"


@pytest.mark.soak
@pytest.mark.parametrize("feeds", [True, False])
def test_ten_active_markets_take_under_a_quarter_of_the_budget(account, feeds):
    bot = account(markets=MARKETS, max_daily_loss_usd="5000", **ROOMY)
    bot.venue.control(feeds=feeds, budget=1200)
    began_ms = bot.venue.control()["time"]
    bot.start(weight_per_minute=1200)
    answers, end = Counter(), time.monotonic() + 300
    while time.monotonic() < end:
        for market in MARKETS.split(", "):
            body = {"market": market, "side": "buy", "usd": "20"}
            answer = bot.api("/v1/orders", body, key=str(answers.total()))
            answers[answer.get("status") or answer["error"]["code"]] += 1
            time.sleep(0.5)
    reads = [r for r in bot.venue.requests() if r["path"] == "/info" and r["time"] > began_ms]
    minutes = [
        sum(each["weight"] for each in reads if 0 <= each["time"] - start_ms < 60_000)
        for start_ms in range(began_ms, began_ms + 300_000, 1000)
    ]
    print(
        f"feeds {feeds}: worst minute {max(minutes)}, after the first {max(minutes[65:])}", answers
    )
    assert max(minutes) < 300
    if feeds:
        assert answers.keys() == {"filled"}


@on_virtual_time
async def test_restarts_with_a_lost_ledger_leave_the_weight_that_an_exit_needs(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    for _ in range(11):
        await rig.stop()
        rig.home.remove(LEDGER)
        await rig.start(new_ledger=True)
    assert await rig.trade("BTC", -900, reduces=True) == "filled"
    assert [each for each in rig.venue._traffic.log if each.get("fault") == "budget"] == []


@pytest.mark.parametrize("new_ledger", [False, True])
@on_virtual_time
async def test_with_no_ledger_and_no_weight_left_the_owners_order_is_still_known(rig, new_ledger):
    await rig.begin()
    await rig.stop()
    owners = oid_of(await rig.directly(rig.order("BTC", 100, percent=-5)))
    rig.home.remove(LEDGER)
    (earlier_run := RecentWeights(rig.home.path, None, 60_000)).save(rig.wall_ms(), 960)
    earlier_run.close()
    await rig.start(new_ledger=new_ledger)
    assert "not-own-exit" in str(await rig.send(cancel(owners)))
    rig.control(feeds=False)
    unheard = oid_of(await rig.directly(rig.order("BTC", 100, percent=-5)))
    assert "not-own-exit" in str(await rig.send(cancel(unheard)))


def test_a_full_share_of_reads_leaves_room_for_rows_and_late_arrivals():
    now = [0]
    reads, own = budget.Budget(1200, lambda: now[0]), budget.Use.OWN_READS
    assert sum(reads.take(own, 1) for _ in range(1200)) == 287
    for seconds, has_room in ((61, False), (62, True)):
        now[0] = seconds
        assert reads.take(own, 20) == has_room
