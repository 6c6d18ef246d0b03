from dataclasses import replace
from decimal import Decimal

import msgspec
import pytest

from agentkey.policy import parse_policy
from mandate.narrowing import Layers, Narrowing
from mandate.permission import (
    ACCOUNT,
    Bounds,
    Holdings,
    Leave,
    Opening,
    bounds_of,
    narrowed_since,
    to_cancel,
    widest_of,
)
from tests.support.owner import Owner

OWNER = Owner()
TERMS = OWNER.terms(OWNER.address, format=2, max_loss_usd="60", max_daily_loss_usd="30")
FINE = Leave(
    limits=Layers(TERMS, Narrowing(), Narrowing()),
    is_removed=False,
    is_frozen=False,
    term_has_ended=False,
    loss_usd=Decimal("59.99"),
    daily_loss_usd=None,
    count_is_lost=False,
)


def bid(usd, **changes):
    usual = {"client": "bot", "market": "BTC", "is_buy": True, "leverage": 3, "stop_percent": None}
    return Opening(left_usd=Decimal(usd), **usual | {"through_percent": Decimal(0)} | changes)


def bounds(text):
    policy = parse_policy(f"version = 1\n{text}")
    names = (ACCOUNT, *policy.clients)
    layers = (Layers(TERMS, policy.account, policy.of_client(n), policy.walls_of(n)) for n in names)
    return bounds_of(dict(zip(names, layers, strict=True)))


def going(openings, policy="", held=(), filled=(), leave=FINE):
    """The reason for each opening that goes when this policy replaces none, by its index."""
    holdings = Holdings(
        positions_usd=None if held is None else {m: Decimal(usd) for m, usd in dict(held).items()},
        filled_usd={client: Decimal(usd) for client, usd in dict(filled).items()},
    )
    narrowed = narrowed_since(bounds(""), bounds(policy))
    found = to_cancel(openings, {"bot": leave, "llm": FINE}, narrowed, holdings)
    return {openings.index(opening): reason for opening, reason in found.items()}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"is_frozen": True}, "frozen"),
        ({"is_removed": True}, "unknown-client"),
        ({"term_has_ended": True}, "mandate-expired"),
        ({"loss_usd": Decimal(60)}, "loss-limit-reached"),
        ({"count_is_lost": True}, "loss-limit-reached"),
        ({"daily_loss_usd": Decimal(30)}, "daily-loss-reached"),
    ],
)
def test_a_client_that_may_open_nothing_loses_its_own_openings(change, reason):
    assert going([bid(50), bid(50, client="llm")], leave=replace(FINE, **change)) == {0: reason}


def test_a_market_that_is_no_longer_allowed():
    assert going([bid(50), bid(50, market="SOL")]) == {1: "market-not-allowed"}


def test_only_a_limit_that_was_narrowed_is_applied():
    assert going([bid(101)], held={"BTC": 900}) == {}
    assert going([bid(101)], "max-leverage = 3\nmax-daily-notional = 400", {"BTC": 900}) == {}


@pytest.mark.parametrize(
    ("policy", "fits", "breaks", "reason"),
    [
        ("max-order = 50", bid(50), bid("50.01"), "order-too-large"),
        ("[clients.bot]\nmax-order = 50", bid(60, client="llm"), bid(60), "order-too-large"),
        ("max-leverage = 2", bid(50, leverage=2), bid(50), "leverage-too-high"),
        ("max-slippage = 1", bid(50), bid(50, through_percent=2), "price-too-far"),
        ("[clients.bot]\nstop-within = 5", bid(50, stop_percent=5), bid(50), "stop-required"),
    ],
)
def test_an_opening_that_breaks_a_narrower_limit_by_itself(policy, fits, breaks, reason):
    assert going([breaks, fits], policy) == {0: reason}


def test_those_that_do_not_fit_alone_go_first_and_then_the_newest():
    openings = [bid(100), bid(40), bid(40), bid(40), bid(90, is_buy=False), bid(90, market="ETH")]
    found = going(openings, "max-position = 200", held={"BTC": 120})
    assert found == dict.fromkeys((0, 3), "position-too-large")


def test_the_total_counts_the_larger_side_of_each_market():
    openings = [bid(60), bid(50, is_buy=False), bid(40, market="ETH"), bid(10, market="ETH")]
    found = going(openings, "max-position-total = 130", held={"BTC": -40})
    assert found == {3: "total-position-too-large"}


def test_a_daily_total_counts_the_fills_and_openings_of_whoever_it_limits():
    openings, filled = [bid(50), bid(50), bid(50, client="llm")], {"bot": 50, "llm": 100}
    assert going(openings, "max-daily-notional = 250", filled=filled) == {2: "daily-notional-spent"}
    assert set(going(openings, "[clients.bot]\nmax-daily-notional = 100", filled=filled)) == {1}


def test_unknown_positions_break_only_the_limits_on_positions():
    assert going([bid(50)], "max-position = 400", held=None) == {0: "position-too-large"}
    assert going([bid(50)], "max-order = 60", held=None) == {}


def test_a_limit_that_was_wide_for_a_moment_counts_as_narrowed():
    narrow = bounds("max-order = 50\n[clients.bot]\nmax-position = 70")
    widest = widest_of(widest_of(narrow, bounds("")), narrow)
    assert narrowed_since(widest, narrow) == {
        "": {"max_order_usd": 50},
        "bot": {"max_position_usd": 70},
    }
    assert narrowed_since(narrow, bounds("")) == {}


def test_the_ledgers_fact_of_format_1_opens():
    stored = b'{"":{"max_leverage":"3","max_order_usd":"50"},"bot":{"stop_within_percent":"5"}}'
    widest, now = msgspec.json.decode(stored, type=Bounds), {"": {"max_order_usd": Decimal(40)}}
    assert (narrowed_since(widest, widest), narrowed_since(widest, now)) == ({}, now)
