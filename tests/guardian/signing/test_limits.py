"""The rules against what really happens at a venue. Their exact edges are in tests/core."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from account import state
from journal.entries import RequestEntry
from mandate.terms import DAY_MS
from tests.support.owner import ROOMY, Owner
from tests.support.trading import (
    CLOSE,
    ETH,
    GOLD,
    LONG,
    SOL,
    TSLA,
    cancel,
    eventually,
    leverage,
    modify,
    oid_of,
    order,
    outcome,
    place,
    signed,
    stop,
)

CLOID = "0x" + "ab" * 16
SELL = order("101000", "0.00099", buy=False)  # Rests, and is worth 99.99 USD.


def test_a_refusal_has_the_venues_shape_and_sends_nothing(bot):
    answer = bot.send(place(order(size="0.00102")))
    assert answer == {
        "status": "err",
        "response": "order-too-large: the order is worth 100.98 USD; the limit is 100 USD"
        " (set by the mandate). What would pass: an order worth 100 USD at most.",
    }
    assert bot.placed() == {}
    assert bot.tries(LONG) == "filled"


def test_a_sell_priced_at_one_dollar_is_worth_the_mark(account):
    bot = account(max_slippage_percent="99.99").start()
    assert bot.tries(place(order("1", "1", buy=False))) == "price-too-far"
    assert bot.tries(place(order("10", "1", buy=False))) == "order-too-large"


def test_a_modify_that_grows_an_order_is_judged_as_a_new_one(account):
    bot = account(max_position_usd="100").start()
    oid = oid_of(bot.send(place(order(size="0.0005"))))
    assert bot.tries(modify(oid, order(size="0.002"))) == "order-too-large"
    assert bot.tries(modify(oid, order(), a=True)) == "position-too-large"  # Both could rest.
    assert bot.tries(modify(oid, order())) == "position-too-large"  # The old one could fill first.
    assert bot.tries(modify(oid, order(size="0.00051"))) == "resting"
    assert [each["sz"] for each in bot.at_venue()] == ["0.00051"]
    assert bot.entries(RequestEntry)[-1].situation.usage.orders == 1


def test_a_modify_that_the_venue_may_reject_lends_no_room_to_its_batch(account):
    bot = account(max_position_usd="120").start()
    large, small = order(), order(size="0.0002")
    oids = [oid_of(bot.send(place(each))) for each in (large, small)]
    changes = zip(oids, (order(size="0.0002", tif="Ioc"), large), strict=True)
    batch = {"type": "batchModify", "modifies": [{"oid": o, "order": new} for o, new in changes]}
    assert bot.tries(batch) == "position-too-large"


def test_a_repeated_high_leverage_is_never_sent_and_so_undoes_no_cut(account):
    bot = account().start()
    assert bot.tries(leverage(20)) == "ok"
    assert bot.api("/v1/leverage", {"market": "BTC", "leverage": 20})["sent"] is False
    assert [each for each in bot.venue.requests() if each["type"] == "updateLeverage"] == []
    assert [bot.tries(leverage(each)) for each in (3, 20)] == ["ok", "leverage-too-high"]


def test_resting_sells_left_behind_by_a_closed_long_still_count(account):
    bot = account(**ROOMY | {"max_position_usd": "200"}).start()
    tried = [bot.tries(each) for each in (LONG, LONG, place(SELL), place(SELL), place(SELL))]
    assert tried == ["filled", "filled", "resting", "resting", "position-too-large"]
    assert bot.tries(CLOSE) == "filled"
    assert bot.tries(place(SELL)) == "position-too-large"
    assert bot.tries(LONG) == "filled"


def test_a_snapshot_that_predates_a_sent_order_frees_nothing(account):
    bot = account(max_position_usd="200").start()
    bot.venue.control(freezeInfo=True)
    assert [bot.tries(each) for each in (LONG, place())] == ["filled", "resting"]
    for _ in range(2):  # Each refusal reads the venue again, and gets the old picture.
        assert bot.tries(LONG) == "position-too-large"
    bot.venue.control(freezeInfo=False)
    assert bot.tries(CLOSE) == "filled"
    assert bot.tries(LONG) == "filled"


def test_the_owners_own_position_and_orders_count(account):
    bot = account(max_position_usd="298", shared=True)
    bot.directly(LONG)
    bot.directly(place())
    bot.start()
    assert [bot.tries(each) for each in (LONG, place())] == ["position-too-large", "resting"]


def test_a_stop_loss_30_percent_away_passes(bot):
    attached = place(order("100000", tif="Ioc"), stop("70000", "66500"), grouping="normalTpsl")
    assert bot.tries(attached) == "filled"
    assert bot.tries(place(stop("70000", "52500"))) == "resting"
    assert sorted(float(row["limitPx"]) for row in bot.at_venue()) == [63000, 66500]


def test_a_batch_whose_parts_fit_only_alone_is_refused_whole(account):
    bot = account(max_daily_notional_usd="197").start()
    assert bot.tries(place(order(), order())) == "daily-notional-spent"
    assert bot.placed() == {}
    assert bot.tries(place()) == "resting"


def test_a_cancel_gives_nothing_back_and_a_rejection_does(account):
    bot = account(max_daily_orders=1).start()
    assert bot.tries(place(order(size="0.00001"))) == "error"  # Under the venue's minimum.
    assert bot.tries(cancel(oid_of(bot.send(place())))) == "success"
    assert bot.tries(place()) == "daily-orders-spent"


def test_the_day_is_the_venues(account, monkeypatch):
    bot = account(max_daily_orders=1).start()
    assert bot.tries(place()) == "resting"
    request, real = bot.request(place()), time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr("guardian.host.time", JumpedClock(real() + DAY_MS * 1_000_000))
        assert outcome(bot.post(request)) == "daily-orders-spent"
        assert bot.start().tries(place()) == "daily-orders-spent"
    bot.advance(DAY_MS)
    eventually(lambda: bot.tries(place()) == "resting")


def test_a_nonce_made_under_a_wrong_clock_traps_no_later_exit(bot, monkeypatch):
    assert bot.tries(LONG) == "filled"
    bot.venue.control(feeds=False, faults=[{"path": "/info", "kind": "status", "status": 503}])
    with monkeypatch.context() as patch:
        patch.setattr("guardian.host.time", JumpedClock(time.time_ns() + 30 * DAY_MS * 10**6))
        early = signed(bot.secret, CLOSE, bot.now_ms() + 30 * DAY_MS)
        assert "nonce too high" in bot.start().post(early)["response"]
        bot.stop()
    bot.venue.control(feeds=True, faults=[])
    assert bot.start().tries(CLOSE) == "filled"


class JumpedClock:
    """The guardian's `time` module, on a computer whose date is wrong."""

    clock_gettime = staticmethod(time.clock_gettime)

    def __init__(self, now_ns):
        self.time_ns = lambda: now_ns


def test_counters_survive_a_restart_and_a_new_mandate(account):
    bot = account(max_daily_orders=1).start()
    assert bot.tries(place()) == "resting"
    assert bot.start().tries(place()) == "daily-orders-spent"
    bot.owner.amend(bot.home, max_daily_orders=2)
    assert [bot.tries(place()) for _ in range(2)] == ["resting", "daily-orders-spent"]


def test_50_callers_race_for_the_days_last_order(account):
    bot = account(max_daily_orders=2).start()
    assert bot.tries(place()) == "resting"
    with ThreadPoolExecutor(50) as pool:
        answers = pool.map(bot.post, [bot.request(place()) for _ in range(50)])
    assert sorted(map(outcome, answers)) == ["daily-orders-spent"] * 49 + ["resting"]
    assert len(bot.placed()) == 2


def test_other_dexes(account):
    bot = account(markets="BTC, all flx perps, xyz:TSLA").start()
    assert bot.tries(place(order("390", "0.25", asset=TSLA))) == "resting"
    assert bot.tries(place(order("390", "0.26", asset=TSLA))) == "order-too-large"
    assert "not USDC" in bot.send(place(order("3400", "0.01", asset=GOLD)))["response"]
    assert bot.tries(place(order("190", "0.1", asset=SOL))) == "market-not-allowed"


def test_a_sub_account_is_traded_and_its_master_is_not(venue, account):
    owner, sub = Owner(), Owner().address
    venue.control(subAccounts={sub: owner.address})
    bot = account(owner=owner, account=sub).start()
    assert [bot.tries(each) for each in (place(), CLOSE)] == ["wrong-account"] * 2
    assert bot.tries(place(), vault=Owner().address) == "wrong-account"
    assert bot.tries(place(), vault=sub) == "resting"
    assert (len(bot.at_venue()), venue.info("openOrders", user=owner.address)) == (1, [])


def test_a_cloid_is_free_again_only_if_its_order_did_not_fill(bot):
    oid = oid_of(bot.send(place(order(c=CLOID))))
    assert bot.tries(place(order(c=CLOID.upper().replace("X", "x")))) == "duplicate-order"
    oid = oid_of(bot.send(modify(oid, order("98000", c=CLOID))))
    assert bot.tries(cancel(oid)) == "success"
    assert bot.tries(place(order("100000", tif="Ioc", c=CLOID))) == "filled"
    assert bot.start().tries(place(order(c=CLOID))) == "duplicate-order"


def test_the_loss_limit_stops_openings_and_pulls_the_resting_ones(account):
    bot = account(max_daily_loss_usd="5").start()
    low = order("3000", "0.01", asset=ETH)
    tried = [bot.tries(each) for each in (LONG, place(low), place(stop("80000", "76000")))]
    assert tried == ["filled", "resting", "resting"]
    bot.venue.control(marks={"BTC": "95045"})  # With the fee of 0.045 USD, exactly 5.
    eventually(lambda: [each["coin"] for each in bot.at_venue()] == ["BTC"])
    assert bot.tries(place(low)) == "daily-loss-reached"
    assert bot.tries(CLOSE) == "filled"
    assert bot.start().tries(place(low)) == "daily-loss-reached"


def test_resting_openings_are_pulled_a_minute_before_the_end_and_exits_outlive_it(account):
    bot = account(days=1).start()
    assert [bot.tries(each) for each in (LONG, place())] == ["filled", "resting"]
    bot.advance(bot.terms.expires_ms - bot.now_ms() - 59_000)
    eventually(lambda: bot.at_venue() == [])
    bot.advance(60_000)
    assert bot.start().tries(place()) == "mandate-expired"
    assert [bot.tries(each) for each in (leverage(2), leverage(3))] == ["mandate-expired", "ok"]
    assert bot.tries(CLOSE) == "filled"


def test_exits_reach_the_markets_of_earlier_mandates(bot):
    assert bot.tries(LONG) == "filled"
    bot.owner.amend(bot.home, markets="ETH")
    assert [bot.start().tries(LONG), bot.tries(CLOSE)] == ["market-not-allowed", "filled"]
    assert (
        bot.tries(place(order("200", "1", buy=False, exit=True, asset=SOL))) == "market-not-allowed"
    )
    assert "not-own-exit" in str(bot.send(cancel(1, SOL)))


@pytest.mark.parametrize("kind", ["MARK", "LEVERAGE", "POSITIONS", "ORDERS", "FILLS"])
def test_an_old_reading_that_cannot_be_mended_stops_openings_only(account, monkeypatch, kind):
    bot = account(max_daily_loss_usd="50").start()
    assert bot.tries(LONG) == "filled"
    bot.venue.control(feeds=False, faults=[{"path": "/info", "kind": "nonsense"}])
    with monkeypatch.context() as patch:
        patch.setitem(state.MAX_AGE_SECONDS, state.Kind[kind], 0)
        assert [bot.tries(each) for each in (place(), leverage(3))] == ["stale-data", "ok"]
        assert bot.tries(CLOSE) == "filled"


def test_without_feeds_it_trades_on_cached_reads(venue, account):
    venue.control(feeds=False)
    bot = account(max_position_usd="100", max_daily_loss_usd="50").start()
    tried = [bot.tries(each) for each in (LONG, LONG, CLOSE, LONG)]
    assert tried == ["filled", "position-too-large", "filled", "filled"]


def test_repeats_of_a_high_leverage_cannot_fill_the_disk(account, monkeypatch):
    monkeypatch.setattr("journal.writer._REFUSAL_BYTES_PER_MINUTE", 5000)
    bot = account().start()
    assert {bot.tries(leverage(20)) for _ in range(20)} == {"ok"}
    assert 0 < len(bot.entries(RequestEntry)) < 6
    assert bot.command("audit", "--offline").returncode == 0
