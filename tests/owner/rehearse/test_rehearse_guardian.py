"""A rehearsal beside a real guardian that is sent the same orders."""

import json
import shlex

from tests.owner.audit.rig import HOUR_MS, Trading, run
from tests.support.guardians import call
from tests.support.trading import ETH, SOL, cancel, modify, order, outcome, place, signed

WIDE = {
    "markets": "BTC, ETH, SOL",
    "max_order_usd": "1000",
    "max_position_usd": "5000",
    "max_slippage_percent": "9",
    "max_daily_orders": 100,
    "max_daily_notional_usd": "10000",
}
TIGHT = {
    "markets": "BTC, ETH",
    "max_order_usd": "300",
    "max_position_usd": "450",
    "max_slippage_percent": "6",
    "max_daily_orders": 6,
    "max_daily_notional_usd": "1000",
    "max_daily_loss_usd": "20",
    "max_position_total_usd": "650",
    "max_loss_usd": "35",
}


class Script:
    """The same two days of orders, whatever becomes of them. Each order's cloid is its number."""

    def __init__(self, trading):
        self.trading, self.count, self.refused = trading, 0, {}

    def send(self, action):
        trading = self.trading
        body = signed(trading.secrets["bot"], action, trading.now_ms())
        for _ in range(100):  # The guardian may still be reading what the last order did.
            answer = call(trading.url, "POST", "/exchange", body)[1]
            if outcome(answer) != "stale-data":
                break
            body = signed(trading.secrets["bot"], action, trading.now_ms() + 1)
        return answer

    def order(self, *arguments, replaces=None, **more):
        self.count += 1
        new = order(*arguments, c=(cloid := f"0x{self.count:032x}"), **more)
        answer = self.send(modify(replaces, new) if replaces else place(new))
        if answer["status"] == "err":
            self.refused[cloid] = outcome(answer)
        return cloid

    def cancel(self, cloid):
        found = self.trading.venue.info("orderStatus", user=self.trading.address, oid=cloid)
        if "order" in found:
            self.send(cancel(found["order"]["order"]["oid"]))

    def play(self):
        trading = self.trading
        with trading.guarded():
            self.order("90000", "0.004")  # Too large.
            self.order("100", "0.2", asset=SOL)
            self.order("108000", "0.0002", tif="Ioc")  # Too far through the mark.
            quote = self.order("80000", "0.003")
            self.order("80500", "0.003", replaces=quote)  # It needs room beside the old order.
            self.cancel(quote)
            self.cancel(f"0x{self.count:032x}")
        with trading.guarded():  # A restart leaves no doubt that the guardian has heard it all.
            self.order("100000", "0.003", tif="Ioc")
            self.order("100000", "0.002", tif="Ioc")  # The position.
            self.order("3500", "0.08", asset=ETH)
            self.order("3500", "0.04", asset=ETH)  # The total of positions.
            self.order("110000", "0.0025", buy=False)
            self.order("5000", "0.04", asset=ETH, buy=False)
            for _ in range(4):
                self.order("5000", "0.003", asset=ETH, buy=False)  # The day's orders.
        for mark, size in (("92000", "0.001"), ("85000", "0.001")):
            trading.advance(24 * HOUR_MS)
            with trading.guarded():
                trading.venue.control(marks={"BTC": mark})
                self.order(mark, size, buy=False, exit=True, tif="Ioc")
            with trading.guarded():
                self.order("5000", "0.003", asset=ETH, buy=False)  # The two loss limits.
        return self


def rehearse(trading, *flags, home=None):
    where = ("--home", home or trading.folder / "none", "--venue-url", trading.venue.url)
    who = () if home else ("--owner", trading.address, "--network", "testnet")
    status, text = run("rehearse", "--json", *where, *who, *flags)
    assert status == 0, text
    return json.loads(text)


def flags_of(limits):
    names = {name: name.removesuffix("_usd").removesuffix("_percent") for name in limits}
    return [
        word for name in limits for word in (f"--{names[name]}".replace("_", "-"), limits[name])
    ]


def play(venue, folder, **terms):
    venue.control(marks={"BTC": "100000"})
    return Script(Trading(venue, folder, days_ago=2, **terms)).play()


def test_it_gives_a_guardians_own_verdicts(venue, tmp_path):
    free = play(venue, tmp_path / "free", format=2, **WIDE)
    assert free.refused == {}
    rows = venue.info("historicalOrders", user=free.trading.address)
    cloids = {row["order"]["oid"]: row["order"]["cloid"] for row in rows}
    own = rehearse(free.trading, home=free.trading.home.path)
    assert (own["format"], own["refused"], own["history"]["orders"]) == (2, 0, free.count)

    result = rehearse(free.trading, *flags_of(TIGHT), "--at-max-loss", "stop")
    found = {cloids[oid]: rule for rule, r in result["refusals"].items() for oid in r["oids"]}
    again = rehearse(free.trading, *shlex.split(result["tightest"]["flags"]))
    assert (again["format"], again["refused"], again["daily_loss_trips"]) == (2, 0, [])

    held = play(venue, tmp_path / "held", format=2, **TIGHT)
    assert found == held.refused
    expected = {"order-too-large", "market-not-allowed", "price-too-far", "position-too-large"}
    expected |= {"daily-orders-spent", "daily-notional-spent", "daily-loss-reached"}
    expected |= {"total-position-too-large", "loss-limit-reached"}
    assert set(found.values()) >= expected
    assert rehearse(held.trading, home=held.trading.home.path)["refused"] == 0
