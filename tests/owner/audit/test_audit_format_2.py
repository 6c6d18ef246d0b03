"""The venue's own history against the limits whose meaning format 2 changes or adds."""

import pytest

from mandate.terms import DAY_MS, MINUTE_MS
from tests.owner.audit.rig import GTC, HOUR_MS, Trading, messages
from tests.owner.audit.test_audit_theft import bid, place, rules

LIMITS = {
    "format": 2,
    "max_order_usd": "1000",
    "max_position_usd": "1000",
    "max_daily_orders": 100,
    "max_daily_notional_usd": "1000",
}
TOTAL = LIMITS | {"max_daily_notional_usd": "9000", "max_position_total_usd": "1500"}


@pytest.fixture
def trading(venue, tmp_path):
    return Trading(venue, tmp_path, **LIMITS)


def test_a_market_maker_who_requotes_all_day_is_clean(trading):
    with trading.guarded():
        bot = trading.bot()
        for _ in range(20):
            bot.cancel("BTC", *place(bot, bid(0.002)))
        place(bot, bid(0.009, 100_000))
    for report in (trading.audit(trading.export()), trading.audit(None)):
        assert (report["findings"], report["venue"]["orders"]) == ([], 21)


def test_a_thiefs_fills_and_open_orders_add_up(trading):
    thief = trading.thief()
    place(thief, bid(0.006, 100_000))
    thief.order("BTC", False, 0.006, 99_000, GTC, reduce_only=True)
    trading.advance(1000)
    place(thief, bid(0.004))
    assert rules(trading.audit(None)) == []
    thief.cancel("BTC", *place(thief, bid(0.001)))
    place(thief, bid(0.001))
    (message,) = messages(trading.audit(None), "limit-passed")
    assert message.startswith("daily-notional-spent")
    assert "at least 1050.00 USD; the limit is 1000 USD" in message


@pytest.mark.parametrize("since_today", [False, True])
def test_midnight_frees_what_filled_and_not_what_is_open(trading, since_today):
    thief = trading.thief()
    (oid,) = place(thief, bid(0.01))
    trading.venue.control(fill=[{"user": trading.address, "oid": oid, "size": "0.006"}])
    trading.advance(DAY_MS)
    since = ("--since", trading.now_ms()) * since_today
    thief.order("BTC", False, 0.006, 99_000, GTC, reduce_only=True)
    place(thief, bid(0.007))
    trading.advance(1000)
    assert rules(trading.audit(None, *since)) == []
    place(thief, bid(0.0002))
    assert rules(trading.audit(None, *since)) == ["daily-notional-spent"]


@pytest.mark.parametrize(
    ("price", "wait_ms", "found"),
    [(100_000, 1000, True), (100_000, 2 * MINUTE_MS, False), (95_000, HOUR_MS, True)],
    ids=["a new position", "a position with no recent price", "a resting order"],
)
def test_a_thief_who_passes_the_total_of_positions(venue, tmp_path, price, wait_ms, found):
    trading = Trading(venue, tmp_path, **TOTAL)
    place(thief := trading.thief(), bid(0.009, price))
    trading.advance(wait_ms)
    place(thief, bid(0.175, 4000, coin="ETH"))
    assert rules(trading.audit(None)) == ["total-position-too-large"] * found


def test_a_guardian_that_fills_the_total_with_quotes_on_both_sides_is_clean(venue, tmp_path):
    trading = Trading(venue, tmp_path, **TOTAL)
    with trading.guarded():
        trading.order(size="0.009", price="100000")
        trading.order(size="0.008", price="110000", side="sell")
    with trading.guarded():
        assert trading.order(403, market="ETH", size="0.175", price="4000")["error"]["rule"] == (
            "total-position-too-large"
        )
        trading.order(market="ETH", size="0.15", price="4000")
    assert trading.audit(trading.export())["findings"] == []


@pytest.mark.parametrize("keeps_cloid", [True, False])
def test_a_positions_stop_is_recognised_and_the_owners_twin_is_not(trading, keeps_cloid):
    trading.venue.control(stopFacts={"keepsCloid": keeps_cloid})
    trigger = {"trigger": {"isMarket": True, "triggerPx": 95_000, "tpsl": "sl"}}
    stop = bid(0, 90_000, is_buy=False) | {"order_type": trigger, "reduce_only": True}
    with trading.guarded():
        place(bot := trading.bot(), bid(0.001, 100_000))
        assert bot.bulk_orders([stop], grouping="positionTpsl")["status"] == "ok"
    trading.advance(5 * MINUTE_MS)
    trading.wallet().bulk_orders([stop], grouping="positionTpsl")
    owners = max(row["oid"] for row in trading.venue.info("openOrders", user=trading.address))
    trading.venue.control(marks={"BTC": "94900"})
    report = trading.audit(trading.export())
    assert [found["oid"] for found in report["findings"]] == [owners]
    assert report["venue"]["fills"] == 2
