"""After any history, every tool gives the same figure for each limit and for the profit."""

import json
import random
from decimal import Decimal

import pytest

from journal.entries import RequestEntry
from mandate.limits import LIMITS
from mandate.narrowing import Narrowing, layers_of
from mandate.terms import iso_time, plain
from mandate.use import uses
from owner.context import at_venue
from owner.rehearse.reading import read_record
from owner.rehearse.replay import walk
from owner.rehearse.tightest import most_needed
from owner.rehearse.timeline import Timeline
from tests.owner.alerts.test_last_word import Phone
from tests.owner.audit.rig import HOUR_MS, run
from tests.support.trading import BTC, ETH, Trading, cancel, eventually, order, place

TERMS = {
    "format": 2,
    "closes_at_max_loss": True,
    "max_loss_usd": "900",
    "max_daily_loss_usd": "700",
    "max_order_usd": "600",
    "max_position_usd": "9000",
    "max_position_total_usd": "15000",
    "max_daily_notional_usd": "20000",
    "max_daily_orders": 100,
}
MARKETS = {"BTC": (BTC, Decimal("0.001"), 10), "ETH": (ETH, Decimal("0.02"), 1)}  # Lot and tick.
LOSSES = ("max_loss_usd", "max_daily_loss_usd")
POSITIONS = ("max_position_usd", "max_position_total_usd")
DAILY = ("max_daily_orders", "max_daily_notional_usd")


class Story:
    def __init__(self, bot, seed):
        self.bot, self.dice = bot, random.Random(seed)
        self.marks = {"BTC": Decimal(100_000), "ETH": Decimal(4000)}
        bot.venue.control(funding={"BTC": "0.0004", "ETH": "-0.0003"})

    def step(self):
        acts = [self.trade, self.quote, self.quote, self.move, self.move, self.cancel, self.close]
        self.dice.choice([*acts, self.sleep])(self.dice.choice(list(MARKETS)))
        eventually(self.is_settled)

    def send(self, coin, percent, *, buy, **more):
        asset, lot, tick = MARKETS[coin]
        price = self.marks[coin] * (100 + (percent if buy else -percent)) / 100 // tick * tick
        size = plain(lot * self.dice.randint(1, 5))
        return self.bot.tries(place(order(plain(price), size, buy=buy, asset=asset, **more)))

    def trade(self, coin):
        assert self.send(coin, 1, buy=self.dice.random() < 0.6, tif="Ioc") == "filled"

    def quote(self, coin):
        away = -self.dice.randint(1, 3)
        assert self.send(coin, away, buy=self.dice.random() < 0.5) == "resting"

    def move(self, coin):
        """A trade follows, since only fills leave a price in the venue's record of an account."""
        tick = MARKETS[coin][2]
        self.marks[coin] = self.marks[coin] * self.dice.randint(975, 1025) / 1000 // tick * tick
        self.bot.venue.control(marks={coin: plain(self.marks[coin])})
        eventually(self.is_settled)
        self.trade(coin)

    def cancel(self, coin):
        if quotes := self.quotes(coin):
            assert self.bot.tries(cancel(quotes[0]["oid"], MARKETS[coin][0])) == "success"

    def close(self, coin):
        if size := self.sizes().get(coin):
            assert self.send(coin, 1, buy=size < 0, tif="Ioc", exit=True) == "filled"

    def sleep(self, coin):
        """Funding is paid while no guardian runs."""
        self.bot.stop()
        self.bot.advance(HOUR_MS)
        self.bot.start()

    def quotes(self, coin):
        listed = self.bot.at_venue("frontendOpenOrders")
        return [each for each in listed if each["coin"] == coin and not each["reduceOnly"]]

    def sizes(self):
        held = (each["position"] for each in self.state()["assetPositions"])
        return {position["coin"]: Decimal(position["szi"]) for position in held}

    def state(self):
        return self.bot.at_venue("clearinghouseState")

    def truth(self):
        """By the venue's own books."""
        sizes, larger = self.sizes(), []
        for coin, mark in self.marks.items():
            held = sizes.get(coin, 0) * mark
            sides = {"B": max(held, 0), "A": max(-held, 0)}
            for quote in self.quotes(coin):
                sides[quote["side"]] += Decimal(quote["sz"]) * Decimal(quote["limitPx"])
            larger.append(max(sides.values()))
        profit = Decimal(self.state()["marginSummary"]["accountValue"]) - 100_000
        return {"profit": profit, POSITIONS[0]: max(larger), POSITIONS[1]: sum(larger)}

    def is_settled(self):
        state, truth = self.bot.api("/v1/state"), self.truth()
        return (
            state.get("can_trade")
            and all(Decimal(state["markets"][c]["mark"] or 0) == px for c, px in self.marks.items())
            and agree(by_state(self.bot, state), truth)
            and agree(by_verdict(self.bot), truth)
        )


def agree(one, other):
    """To the cent, which is what people are shown."""
    shared = one.keys() & other.keys()
    return all(abs(Decimal(one[name]) - other[name]) <= Decimal("0.01") for name in shared)


def used(bot, situation):
    found = uses(layers_of(bot.terms, Narrowing(), Narrowing()), situation)
    return {name: use.used for name, use in found.items() if name != "max_leverage"}


def by_verdict(bot):
    too_large = order("100000", "1"), order("4000", "25", asset=ETH)
    assert bot.tries(place(*too_large)) == "order-too-large"
    return used(bot, [e for e in bot.entries(RequestEntry) if e.refused][-1].situation)


def by_state(bot, state):
    names = "term_loss_usd", "loss_usd", "orders", "notional_usd", "position_usd"
    room = [state["headroom"][name] for name in names]
    left = dict(zip((*LOSSES, *DAILY, POSITIONS[0]), room, strict=True))
    found = {name: getattr(bot.terms.limits, name) - Decimal(usd) for name, usd in left.items()}
    return found | {"profit": Decimal(state["profit_usd"])}


def ask(bot, command):
    status, text = run(command, "--json", "--home", bot.home.path)
    assert status == 0, text
    return json.loads(text)


def by_status(bot):
    status = ask(bot, "status")
    shown = {name: status["limits"][LIMITS[name].flag] for name in (*LOSSES, *POSITIONS, *DAILY)}
    found = {name: each["used"].removesuffix(" USD") for name, each in shown.items()}
    return found | {"profit": status["profitUsd"]}


def by_alert(bot, phone):
    bot.home.freeze()
    [alert] = [each for each in phone.after(0) if each.code == "frozen"]
    text = repr(alert).replace(",", "")
    found = {"profit": text.partition("the profit is ")[2].split()[0]}
    for name, words in zip(LOSSES, ("the loss limit", "the daily loss limit"), strict=True):
        left = text.partition(f" USD of {words}")[0].split()[-1]
        found[name] = getattr(bot.terms.limits, name) - Decimal(left)
    return found


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 60))]
)
def test_every_tool_gives_the_same_figures(venue, tmp_path, monkeypatch, seed):
    monkeypatch.setattr("owner.status.findings._START_SECONDS", 0)  # Alerts have no process here.
    story = Story(bot := Trading(venue, tmp_path, **TERMS), seed)
    try:
        phone = Phone(bot)
        story.trade("BTC")
        eventually(story.is_settled)
        for _ in range(12):
            story.step()
        expected = by_verdict(bot) | story.truth()
        found = {"state": by_state(bot, bot.api("/v1/state")), "status": by_status(bot)}
        found["verdict"] = by_verdict(bot)
        timeline = Timeline(at_venue(venue.url, read_record, bot.terms.account, 0))
        found["alert"] = by_alert(bot, phone)
    finally:
        bot.stop()
    # The freeze and the stop have cancelled the quotes, so only these figures are still the same.
    stopped = by_status(bot)
    found["status, stopped"] = {name: stopped[name] for name in ("profit", DAILY[0], *LOSSES)}

    *_, past = walk(timeline, bot.terms, lambda *_: True)
    marks = {timeline.record.catalog.by_name[coin]: mark for coin, mark in story.marks.items()}
    found["rehearsal"] = used(bot, past.situation(marks)) | {"profit": past.profit.profit_usd}
    report, today = ask(bot, "report"), iso_time(bot.now_ms())[:10]
    peaks = {name: report["limits"][LIMITS[name].flag] for name in expected if name != "profit"}
    found["report"] = {name: peaks[name]["days"][today]["used"] for name in LOSSES}
    found["report"]["profit"] = report["total_usd"]

    assert expected.keys() == {"profit", *LOSSES, *POSITIONS, *DAILY}
    assert {tool: each for tool, each in found.items() if not agree(each, expected)} == {}, expected
    # Of the other limits the report gives the highest use, which the rehearsal's advice rests on.
    highest = {name: peaks[name]["nearest"]["used"] for name in (*POSITIONS, *DAILY)}
    assert agree(highest, most_needed(timeline, bot.terms.limits)), highest
