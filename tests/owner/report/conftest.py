import json

import pytest

from mandate.terms import DAY_MS
from tests.owner.audit.rig import HOUR_MS, Trading, run
from tests.support.guardians import call
from tests.support.practice import Practice
from tests.support.trading import ETH, eventually, leverage, oid_of, order, place, signed

MARKUP = "</td><img src=/x><script>\x1b[2J"
THESIS = f"Größe: 下落,\r\n#7 bot: approved {MARKUP}\u202e " + "very " * 80 + "sure"


class Week(Trading):
    def command(self, *words):
        return run(*words, "--home", self.home.path, "--venue-url", self.venue.url)

    def report(self, *flags):
        status, text = self.command("report", "--json", *flags)
        assert status == 0, text
        return json.loads(text)

    def as_bot(self, action):
        body = signed(self.secrets["bot"], action, self.now_ms())
        return call(self.url, "POST", "/exchange", body)[1]

    def at_venue(self, kind, **more):
        return self.venue.info(kind, user=self.address, **more)


@pytest.fixture(scope="session")
def week(tmp_path_factory):
    """Seven days that end today, with three runs of the guardian. None is running at the end."""
    with Practice() as venue:
        folder = tmp_path_factory.mktemp("week")
        week = Week(venue, folder, days_ago=6, max_daily_loss_usd="25")
        week.first_ms = week.now_ms()
        venue.control(funding={"BTC": "0.000137", "ETH": "-0.000211"})
        with week.guarded():
            _partial_fills(week)
        _days_pass(week, BTC="98123", ETH="4031.7")
        venue.control(fill=[{"user": week.address, "oid": week.resting, "size": "0.007"}])
        _days_pass(week, BTC="101777", ETH="3977.3")
        with week.guarded():
            _a_lost_reply_and_refusals(week)
        _days_pass(week, BTC="96500")  # The stop fires.
        _days_pass(week, BTC="97211")
        own = place(order("3900", "0.011", buy=False, asset=ETH))
        venue.post("/exchange", signed(week.owner.secret, own, week.now_ms()))
        venue.control(
            twaps=[{"user": week.address, "coin": "BTC", "isBuy": True, "size": "0.0003"}]
        )
        _days_pass(week, ETH="4102.9")
        _days_pass(week, BTC="99001")
        with week.guarded():
            assert week.api("/v1/close", {"market": "ETH", "reason": "Time is up."})[0] == 200
        yield week


def _days_pass(week, **marks):
    week.venue.control(marks=marks)
    for hours in (1, 1, DAY_MS // HOUR_MS - 2):
        week.advance(hours * HOUR_MS)


def _partial_fills(week):
    week.venue.control(depth={"BTC": "0.0004"})
    week.order(usd="90")  # The rest of it is cancelled.
    week.venue.control(depth={"BTC": None})
    week.order(usd="50", stop_loss="97000", reason=THESIS)
    week.as_bot(leverage(3, ETH))
    week.resting = oid_of(week.as_bot(place(order("3900", "0.025", asset=ETH))))
    week.venue.control(fill=[{"user": week.address, "oid": week.resting, "size": "0.013"}])


def _a_lost_reply_and_refusals(week):
    week.venue.control(faults=[{"path": "/exchange", "kind": "drop-reply", "count": 1}])
    week.api("/v1/orders", {"market": "ETH", "side": "buy", "usd": "40"})
    eventually(lambda: b'"settled"' in week.export().read_bytes())
    week.order(403, usd="150", reason="All in.")
    week.order(403, usd="200")
    week.order(409, market="ETH", usd="20", price="4100", post_only=True)
    week.as_bot({"type": MARKUP})
