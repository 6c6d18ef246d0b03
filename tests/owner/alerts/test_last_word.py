"""What the owner hears, from a real guardian and a watcher whose clock is moved by hand."""

import asyncio
import re
from decimal import Decimal
from types import SimpleNamespace

import msgspec
import pytest

from account.attention import conditions
from account.conditions import TABLE, Code
from account.standing import Standing
from agentkey.home import FROZEN
from agentkey.policy import POLICY
from guardian.control import ask_guardian
from mandate.narrowing import Source
from mandate.terms import DAY_MS
from mandate.use import Use
from owner.alerts import presence
from owner.alerts.delivery import Transport
from owner.alerts.destinations import add_destination
from owner.alerts.watcher import Watcher
from tests.support.trading import CLOSE, ETH, LONG, SOL, Trading, eventually, order, place, stop


class Phone:
    def __init__(self, bot):
        self.bot, self.seconds, self.sent = bot, 0, []
        add_destination(bot.home, "json://127.0.0.1:1/unused", 0, is_heartbeat=False)
        bot.start()
        eventually(lambda: bot.api("/health")["can_trade"])
        self.start()
        assert self.titles_after(0) == ["The guardian has started"]

    def start(self):
        host = SimpleNamespace(elapsed=lambda: self.seconds, wall_ms=self._wall_ms)
        self.watcher = Watcher(self.bot.home, host, self._ask, Transport(self._send, None))

    def after(self, seconds):
        """What is sent now, and when this much more time has passed."""

        async def check():
            for step in (0, seconds):
                self.seconds += step
                await self.watcher.check()
                await asyncio.sleep(0)  # The destination's task sends it.

        self.sent = []
        ask_guardian(self.bot.home, {"command": "status"})  # It stores its journal first.
        asyncio.run(check())
        return self.sent

    def titles_after(self, seconds):
        return [alert.title for alert in self.after(seconds)]

    def _wall_ms(self):
        return self.bot.now_ms() + self.seconds * 1000

    async def _ask(self, request):
        return ask_guardian(self.bot.home, request)

    async def _send(self, _, alert):
        self.sent.append(alert)
        return True


@pytest.fixture
def phone(venue, tmp_path):
    bot = Trading(venue, tmp_path)
    yield Phone(bot)
    bot.stop()


def test_a_refused_exit_is_urgent_until_one_passes_and_a_slip_is_quiet(phone):
    bot = phone.bot
    assert bot.tries(LONG) == "filled"
    ask_guardian(bot.home, {"command": "survey"})  # It reads the position.
    assert bot.tries(CLOSE, expires=bot.now_ms() - 60_000) == "request-expired"
    assert phone.after(7) == []
    (failed,) = phone.after(1)
    assert (failed.level, failed.title) == ("urgent", "100.00 USD open: an exit has failed")
    assert bot.tries(CLOSE) == "filled"
    assert phone.titles_after(0) == ["Exits pass again, or nothing is left to close"]

    bot.api("/v1/orders", {"market": "BTC", "side": "buy", "usd": "0.01"}, key="slip")
    assert bot.tries(place(order(size="1"))) == "order-too-large"
    assert [(each.level, each.code) for each in phone.after(0)] == [
        ("quiet", "refused"),
        ("warning", "refused"),
    ]


def test_a_stop_that_closes_only_a_part_is_urgent(phone):
    bot = phone.bot
    assert bot.tries(LONG) == "filled"
    bot.send(place(stop("99000", "95000", "0.0004")))
    bot.venue.control(marks={"BTC": "98900"})
    (told,) = eventually(lambda: phone.after(8))
    assert told.level == "urgent" and "0.0006 BTC is still open" in told.text


def test_each_change_says_what_changed_and_a_clients_reason_is_passed_on(phone):
    bot = phone.bot
    bot.advance(2000)
    ask_guardian(bot.home, {"command": "survey"})  # It learns the venue's time.
    texts = []
    for usd in (60, 70, 80):
        bot.home.write(POLICY, f"max-order = {usd}".encode())
        texts += [alert.text.partition(": ")[2] for alert in phone.after(0)]
    changes = ("none to 60 USD", "60 USD to 70 USD", "70 USD to 80 USD")
    assert texts == [f"max-order from {each}." for each in changes]

    bot.api("/v1/freeze", {"reason": "the data <b>looks</b> wrong, @owner"})
    (frozen,) = phone.after(0)
    assert frozen.level == "urgent" and "looks\u2039/b\u203a wrong, \uff20owner" in frozen.body()


def test_a_freeze_that_is_over_never_arrives_and_an_old_event_says_when_it_was(phone):
    home = phone.bot.home
    home.freeze()
    ask_guardian(home, {"command": "status"})
    home.remove(FROZEN)
    ask_guardian(home, {"command": "status"})
    phone.bot.advance(90_000)
    eventually(lambda: phone.bot.api("/v1/state").get("can_trade"))
    (told,) = phone.after(0)
    assert told.title == "Trading is no longer frozen" and told.text.startswith("Earlier, at 20")


def test_a_sleep_is_one_alert(phone):
    assert phone.bot.tries(LONG) == "filled"
    eventually(lambda: phone.bot.api("/v1/state")["positions"])
    assert phone.after(0) == []
    phone.bot.advance(3 * 3_600_000)
    phone.bot.venue.control(marks={"BTC": "95000"})
    eventually(lambda: phone.bot.api("/v1/state").get("profit_usd") == "-5.045")
    (told,) = (alert for alert in phone.after(4) if alert.code != "summary")
    assert told.title == "95.00 USD open: the guardian is back after 3 h 0 min"
    assert "to -5.04 USD" in told.text


def test_a_counted_theft_is_sent_when_the_guardian_dies(phone):
    bot = phone.bot
    for asset, price, size in ((SOL, "100", "1"), (ETH, "3900", "0.01")):
        bot.directly(place(order(price, size, asset=asset)))
    eventually(lambda: sum("outside" in getattr(e, "event", "") for e in bot.entries()) == 2)
    asyncio.run(phone.watcher.finish(was_stopped=False))
    thefts = [alert.text for alert in phone.sent if alert.code == "outside-activity"]
    assert sorted(" SOL " in text for text in thefts) == [False, True]
    assert phone.sent[-1].title == "The guardian has died"


def test_the_term_and_the_limits_by_the_standing(phone):
    assert phone.bot.tries(LONG) == "filled"
    reply = ask_guardian(phone.bot.home, {"command": "survey"})
    now = msgspec.convert(reply["standing"], Standing)

    def holding(**changes):
        return list(conditions(msgspec.structs.replace(now, **changes), is_guarded=True))

    stages = {}
    for days in range(30, -2, -1):
        for found in holding(expires_ms=now.at_ms + days * DAY_MS):
            stages.setdefault((found.code, found.stage.split()[-1]), (days, found.message))
    assert [days for days, _ in stages.values()] == [14, 3, 1, 0]
    assert ["No backstop" in text for _, text in stages.values()] == [False, False, True, True]

    spent = now.uses["max_daily_orders"]._replace(limit=1)
    near = {"uses": {"max_daily_orders": spent._replace(used=1)}}
    assert [found.code for found in holding(**near)] == ["limit-near"]
    stopped = holding(**near, stoppages={"daily-orders-spent": "spent"})
    assert [found.code for found in stopped] == ["daily-orders-spent"]


def test_a_final_loss_is_given_only_once_it_is_known_and_then_only_once(phone):
    reply = ask_guardian(phone.bot.home, {"command": "survey"})
    reached = {
        "uses": {"max_loss_usd": Use(Decimal(20), Source.MANDATE, Decimal(20))},
        "stoppages": {"loss-limit-reached": "reached"},
        "profit_usd": Decimal(-21),
    }
    now, outbox = msgspec.convert(reply["standing"], Standing), phone.watcher._outbox
    told = []
    for is_known in (False, True, False, True):
        standing = msgspec.structs.replace(now, is_loss_known=is_known, **reached)
        (found,) = conditions(standing, is_guarded=True)
        told += [found.message] * outbox.is_new(found)
        outbox.begin(found)
    unsure, final = told
    assert "final loss is not known yet" in unsure and "final loss is 21.00 USD" in final


def test_every_urgent_condition_of_the_account_can_be_acted_on_without_a_shell():
    assert list(TABLE) == list(Code)
    for code, row in TABLE.items():
        assert "mandate " not in row.remedy
        assert row.remedy or row.level != "problem" or code is Code.COMPUTER_UNSAFE


def test_a_refused_stop_is_urgent_only_while_no_stop_loss_covers_the_position(phone):
    bot = phone.bot
    assert bot.tries(LONG) == "filled"
    ask_guardian(bot.home, {"command": "survey"})
    slip = {"market": "BTC", "stop_loss": "950"}
    assert "error" in bot.api("/v1/stops", slip, key="bare")
    assert phone.titles_after(8) == ["100.00 USD open: an exit has failed"]
    assert bot.tries(CLOSE, expires=bot.now_ms() - 60_000) == "request-expired"
    assert len(phone.after(8)) == 1
    assert bot.api("/v1/stops", slip | {"stop_loss": "95000"}, key="good")["status"] == "done"
    (ended,) = phone.after(0)
    assert ended.title.startswith("Exits pass again") and "exit-failed" not in ended.body()
    assert "error" in bot.api("/v1/stops", slip, key="covered")
    assert phone.after(8) == []


def test_a_stop_that_is_refused_after_the_close_out_is_no_failed_exit(venue, tmp_path):
    limits = {"max_loss_usd": "20", "closes_at_max_loss": True, "max_daily_loss_usd": "3"}
    phone = Phone(bot := Trading(venue, tmp_path, format=2, **limits))
    try:
        assert bot.tries(LONG) == "filled"
        venue.control(marks={"BTC": "70000"})
        eventually(lambda: any(getattr(e, "event", "") == "close-out-done" for e in bot.entries()))
        assert [alert.code for alert in phone.after(8)] == ["loss-limit-reached"]
        assert bot.tries(place(stop("60000", "57000"))) == "loss-limit-reached"
        assert phone.after(8) == [] and not phone.watcher._state.failed_exits
    finally:
        bot.stop()


def test_an_alert_names_every_backstop_that_its_loss_counts(venue, tmp_path):
    limits = {"max_loss_usd": "20", "closes_at_max_loss": True}
    phone = Phone(bot := Trading(venue, tmp_path, format=2, **limits))

    def gone_with(stops):
        def standing():
            reply = ask_guardian(bot.home, {"command": "survey"})
            return msgspec.convert(reply["standing"], Standing)

        eventually(lambda: len(standing().backstops) == stops)
        return presence.gone("died", standing())

    try:
        assert "no-guardian" not in phone.sent[0].body()
        assert bot.tries(place()) == "resting"
        assert gone_with(1).title == "99.00 USD in resting orders: the guardian has died"
        assert bot.tries(place(order("4000", "0.02", asset=ETH, tif="Ioc"))) == "filled"
        told = gone_with(2)
    finally:
        bot.stop()
    assert told.title.startswith("80.00 USD open and 99.00 USD in resting orders")
    assert re.search(r"venue: BTC at \d+ for resting buys; ETH at [\d.]+\. If every", told.message)
