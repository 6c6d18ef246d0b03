"""A real guardian against a model that is too simple to be wrong."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agentkey.policy import edit_policy
from mandate.terms import DAY_MS, plain
from tests.support.practice import Practice
from tests.support.trading import Trading, cancel, eventually, modify, oid_of, order, outcome, place

MARK, ORDER, POSITION, ORDERS, NOTIONAL = 100_000, 100, 200, 7, 450
lots = st.sampled_from([Decimal(text) for text in ("0.0002", "0.0005", "0.001", "0.00102")])


@dataclass
class Order:
    is_buy: bool
    size: Decimal
    rests: bool

    @property
    def price(self):
        return MARK + self.rests * (-2000 if self.is_buy else 2000)

    @property
    def usd(self):
        return self.price * self.size

    def wire(self):
        tif = "Gtc" if self.rests else "Ioc"
        return order(str(self.price), plain(self.size), buy=self.is_buy, tif=tif)


class Guarded(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        limits = {"max_position_usd": str(POSITION), "max_daily_notional_usd": str(NOTIONAL)}
        venue = self.stack.enter_context(Practice())
        self.bot = Trading(venue, folder, max_daily_orders=ORDERS, **limits).start()
        self.stack.callback(self.bot.stop)
        self.position, self.resting, self.today, self.history = 0, {}, [], []
        self.max_order = ORDER

    def teardown(self):
        self.stack.close()

    def expected(self, new):
        held = max(self.position if new.is_buy else -self.position, 0) * MARK
        others = self.resting.values()  # A modify frees nothing, since the old order may fill.
        held += sum(old.usd for old in others if old.is_buy == new.is_buy)
        broken = {
            "order-too-large": new.usd > self.max_order,
            "position-too-large": held + new.usd > POSITION,
            "daily-orders-spent": len(self.today) >= ORDERS,
            "daily-notional-spent": sum(self.today) + new.usd > NOTIONAL,
            "resting" if new.rests else "filled": True,
        }
        return next(name for name, holds in broken.items() if holds)

    def send(self, action, new, replaced=None):
        request = self.bot.request(action)
        answer = self.bot.post(request)
        self.history.append((request, answer))
        word = outcome(answer)
        assert word == self.expected(new)
        if word == "resting":
            self.resting.pop(replaced, None)
            self.resting[oid_of(answer)] = new
        elif word == "filled":
            self.position += new.size if new.is_buy else -new.size
        if word in ("resting", "filled"):
            self.today.append(new.usd)

    @rule(orders=st.lists(st.builds(Order, st.booleans(), lots, st.booleans()), min_size=2))
    def open(self, orders):
        for new in orders:
            self.send(place(new.wire()), new)

    @precondition(lambda self: self.resting)
    @rule(size=lots)
    def change(self, size):
        oid, old = next(iter(self.resting.items()))
        new = Order(old.is_buy, size, rests=True)
        self.send(modify(oid, new.wire()), new, oid)

    @precondition(lambda self: self.resting)
    @rule(by_the_owner=st.booleans())
    def cancel_one(self, by_the_owner):
        oid, _ = self.resting.popitem()
        sender = self.bot.directly if by_the_owner else self.bot.send
        assert outcome(sender(cancel(oid))) == "success"

    @precondition(lambda self: self.position)
    @rule()
    def close(self):
        exit = order(str(MARK), "1", buy=self.position < 0, exit=True, tif="Ioc")
        assert self.bot.tries(place(exit)) == "filled"
        self.position = 0

    @precondition(lambda self: self.history)
    @rule(data=st.data())
    def repeat(self, data):
        request, answer = self.history[data.draw(st.integers(0, 999)) % len(self.history)]
        assert self.bot.post(request) == answer

    @rule(usd=st.sampled_from([50, 100, 500]))
    def narrow(self, usd):
        edit_policy(self.bot.home, "bot", {"max_order_usd": Decimal(usd)})
        self.max_order = min(usd, ORDER)
        # The guardian cancels what the narrower policy no longer allows.
        self.resting = {oid: old for oid, old in self.resting.items() if old.usd <= self.max_order}
        eventually(lambda: len(self.bot.at_venue()) <= len(self.resting), 10)

    @rule(next_day=st.booleans())
    def restart(self, next_day):
        self.bot.stop()
        if next_day:
            self.bot.advance(DAY_MS)
            self.today = []
        self.bot.start()

    @invariant()
    def the_venue_agrees(self):
        assert {each["oid"] for each in self.bot.at_venue()} == self.resting.keys()
        held = self.bot.at_venue("clearinghouseState")["assetPositions"]
        assert sum(Decimal(each["position"]["szi"]) for each in held) == self.position


@pytest.mark.parametrize("examples", [6, pytest.param(100, marks=pytest.mark.soak)])
def test_the_guardian_does_what_the_model_does(examples):
    chosen = settings(max_examples=examples, stateful_step_count=30)
    run_state_machine_as_test(Guarded, settings=chosen)
