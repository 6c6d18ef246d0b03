"""Each rule at its limit, and just past it."""

import decimal
import functools
import json
from decimal import Decimal as D

import msgspec
import pytest

from mandate import (
    Approved,
    Exposure,
    Fee,
    Leverage,
    MarketReading,
    Markets,
    Narrowing,
    RestingOrder,
    Rule,
    Situation,
    Usage,
    Walls,
    judge,
    parse_action,
    verify,
)
from mandate.cover import Cover, StopRoom
from mandate.errors import MandateError
from mandate.narrowing import Layers
from mandate.use import uses
from mandate.verdict import RULES_VERSION
from tests.support.owner import Owner

NOW_MS, DAY_MS = 1797292800000, 86_400_000
OWNER, OTHER = Owner(b"\1" * 32), Owner(b"\2" * 32).address
CLOID = "0x" + "ab" * 16
FEE = Fee(builder=OTHER, max_percent=D("0.05"))


@functools.cache
def mandate(**changes):
    terms = OWNER.terms(OTHER, nonce=NOW_MS, days=2, **changes)
    return verify(json.dumps(OWNER.document(terms)), OWNER.address)


def btc(position="0", buys="0", sells="0", **changes):
    exposure = Exposure(position_size=D(position), open_buys_usd=D(buys), open_sells_usd=D(sells))
    reading = {"name": "BTC", "usdc_collateral": True, "mark": D(100_000), "exposure": exposure}
    return MarketReading(**reading | {"leverage": Leverage(3, True), "size_decimals": 5} | changes)


def order(side="buy", price="100000", size="0.001", *, exit=False, trigger=None, **more):
    kind = {"limit": {"tif": "Gtc"}}
    if trigger:
        kind = {"trigger": {"isMarket": True, "triggerPx": trigger[1], "tpsl": trigger[0]}}
    return {"a": 0, "b": side == "buy", "p": price, "s": size, "r": exit, "t": kind} | more


def place(*orders, **more):
    return {"type": "order", "orders": list(orders or [order()]), "grouping": "na"} | more


def modify(*orders, **more):
    return {"type": "batchModify", "modifies": [{"oid": 7, "order": o} for o in orders]} | more


def leverage(value, cross=True):
    return {"type": "updateLeverage", "asset": 0, "isCross": cross, "leverage": value}


def situation(market=None, **changes):
    facts = {
        "now_ms": NOW_MS,
        "frozen": False,
        "unreadable": None,
        "policy": Narrowing(),
        "client_policy": Narrowing(),
        "usage": Usage(0, D(0)),
        "client_usage": Usage(0, D(0)),
        "loss_usd": None,
        "taken_cloids": frozenset(),
        "exit_markets": Markets(),
        "markets": {0: market or btc()},
        "clock_error_ms": 0,
        "request_nonce": None,
        "request_expires_ms": None,
        "own_cloids": frozenset(),
        "count_is_lost": False,
        "client_frozen": False,
        "walls": Walls(),
        "foreign_orders": (),
        "own_markets": None,
    }
    return Situation(**facts | changes)


def verdict(wire, market=None, terms=None, vault=None, version=RULES_VERSION, **changes):
    signed, facts = mandate(**terms or {}), situation(market, **changes)
    return judge(parse_action(wire), vault, signed, facts, version=version)


def rule(*arguments, **changes):
    found = verdict(*arguments, **changes)
    return None if isinstance(found, Approved) else found.rule


CANCEL = {"type": "cancel", "cancels": [{"a": 0, "o": 7}]}
CLOSE = place(order("sell", "95000", "5", exit=True))
HALF = order(size="0.0005")
RESTING = (RestingOrder(oid=7, cloid=CLOID, is_buy=True, counted_usd=D(50)),)
ANCHOR = "0x6d6e6474" + "ab" * 12
ANCHORED = place(order(c=ANCHOR))
WITH_FEE, WITH_LOSS = {"fee": FEE}, {"max_daily_loss_usd": "50"}


def paying(tenths_bp, builder=OTHER):
    return place(builder={"b": builder, "f": tenths_bp})


def case(wire=None, **facts):
    return {"wire": wire or place(), **facts}


def case2(wire=None, terms=(), **facts):
    """Under format 2, with whole readings of an account that has done nothing."""
    readings = ("term_loss_usd", "other_positions_usd", "filled_or_open_usd")
    return case(wire, terms={"format": 2, **dict(terms)}, **dict.fromkeys(readings, D(0)) | facts)


def total(wire=None, others="0", **facts):
    return case2(wire, {"max_position_total_usd": "600"}, other_positions_usd=D(others), **facts)


MAX_LOSS, OWN_TOTAL = {"max_loss_usd": "60"}, Narrowing(max_daily_notional_usd=D(100))
WITH_ETH_EXIT = place(order(), order("sell", exit=True, a=1))
ANY = {"walls": Walls(own_exits=False)}
ONLY_BTC, ONLY_ETH = (Markets.of([name]) for name in ("BTC", "ETH"))
STOP = {"walls": Walls(stop_within_percent=D(5))}


def bracket(*orders):
    return place(*orders, grouping="normalTpsl")


def stopped(at="95000", price="90000", size="0.001", entry=None, side="sell", **more):
    stop = order(side, price, size, exit=True, trigger=("sl", at)) | more
    return case(bracket(entry or order(), stop), **STOP)


def trigger(tpsl, at, is_market=True):
    return {"trigger": {"isMarket": is_market, "triggerPx": at, "tpsl": tpsl}}


def with_room(usd, wire=None):
    """Under a limit that closes out, with this much left for the stops in BTC to lose."""
    covers = {0: (Cover(False, D(100_000)), Cover(True, D(100_000)))}
    room = StopRoom(room_usd=D(usd), covers=covers)
    return case2(wire, MAX_LOSS | {"closes_at_max_loss": True}, stop_room=room)


V3 = {"version": 3}
SHORT, DIP = order("sell"), order(price="80000")
BREAKOUT = order(price="110000", size="0.0005", trigger=("sl", "110000"))
THE_STOP = stopped()["wire"]["orders"][1]
EDGES = {
    Rule.NOT_OWN_EXIT: [
        *(
            (case(wire), case(wire, foreign_orders=(7,)))
            for wire in (CANCEL, modify(order()), modify(order("sell", exit=True)))
        ),
        # For a client that may touch any order, only the guardian's own stops are foreign.
        (case(CANCEL, **ANY), case(CANCEL, foreign_orders=(7,), **ANY)),
        *(
            (case(wire, own_markets=ONLY_BTC), case(wire, own_markets=ONLY_ETH))
            for wire in (CLOSE, leverage(3))
        ),
        (case(CANCEL, own_markets=ONLY_ETH), case(CLOSE, own_markets=ONLY_ETH)),
        (case(CLOSE, own_markets=ONLY_ETH, **ANY), case(CLOSE, own_markets=Markets())),
    ],
    Rule.STOP_REQUIRED: [
        (stopped(), case(**STOP)),
        (stopped(), stopped("94999.9")),
        (stopped("99999.9"), stopped("100000")),
        (stopped(size="0.002"), stopped(size="0.00099")),
        (stopped(), stopped(size="0")),
        (stopped(price="95000"), stopped(price="95000.1")),
        (stopped(), stopped(side="buy", price="99000")),
        (stopped(), stopped(t=trigger("tp", "95000"))),
        tuple(stopped(price=p, t=trigger("sl", "95000", False)) for p in ("94050", "94050.1")),
        tuple(stopped(price="95000", t=trigger("sl", "95000", False)) | v for v in (V3, {})),
        (stopped(), stopped(r=False)),
        (stopped(), stopped(a=1) | {"markets": {0: btc(), 1: btc(name="ETH")}}),
        tuple(stopped(at, "115000", entry=SHORT, side="buy") for at in ("105000", "105000.1")),
        tuple(stopped(at, "70000", entry=DIP) for at in ("76000", "75999.9")),
        tuple(stopped(at, entry=BREAKOUT) for at in ("104500", "104499.9")),
        # A market order is priced through the mark, and is measured from the mark.
        tuple(stopped(at, entry=order(price="105000", size="0.0009")) for at in ("95000", "94999")),
        (stopped(), case(place(order(), THE_STOP), **STOP)),
        (stopped(), case(bracket(order(), THE_STOP, order()), **STOP)),
        (stopped(), case(bracket(order(), *[THE_STOP | {"s": "0.0005"}] * 2), **STOP)),
        (case(modify(THE_STOP), **STOP), case(modify(order(), THE_STOP), **STOP)),
        (case(CLOSE, **STOP), case(modify(order()), **STOP)),
    ],
    Rule.LOSS_LIMIT_TOO_NEAR: [
        # 1% of 100 USD, and 0.15% of 100 on the way in and of 99 on the way out.
        (with_room("1.2985"), with_room("1.2984")),
        (with_room("0", CLOSE), with_room("0")),
    ],
    Rule.LOSS_LIMIT_REACHED: [
        (
            case2(None, MAX_LOSS, term_loss_usd=D("59.99")),
            case2(None, MAX_LOSS, term_loss_usd=D(60)),
        ),
        (case2(CLOSE, MAX_LOSS, term_loss_usd=D(99)), case2(None, MAX_LOSS, term_loss_usd=D(99))),
        (case2(count_is_lost=True), case2(None, MAX_LOSS, count_is_lost=True, term_loss_usd=None)),
        *(
            (
                case(term_loss_usd=D(9)),
                case(term_loss_usd=D(9), **{n: Narrowing(max_loss_usd=D(9))}),
            )
            for n in ("policy", "client_policy")
        ),
    ],
    Rule.TOTAL_POSITION_TOO_LARGE: [
        (total(others="500"), total(others="500.01")),
        (
            total(others="200", market=btc("0.002", buys="100", sells="250")),
            total(others="200", market=btc("0.002", buys="100.01", sells="250")),
        ),
        (  # The smaller side adds nothing, and yet nothing opens past the limit.
            total(others="300", market=btc("-0.003")),
            total(others="300.01", market=btc("-0.003")),
        ),
        (  # It adds the part by which it becomes the larger side.
            total(others="450", market=btc(buys="50", sells="120")),
            total(others="450.01", market=btc(buys="50", sells="120")),
        ),
        (total(place(order(), order("sell")), "500"), total(place(order(), HALF), "500")),
        (
            total(place(HALF, HALF | {"a": 1}), "500", markets={0: btc(), 1: btc(name="ETH")}),
            total(place(HALF, order(a=1)), "500", markets={0: btc(), 1: btc(name="ETH")}),
        ),
        (  # A position counts until its exit has filled.
            total(WITH_ETH_EXIT, markets={0: btc(), 1: btc("0.005", name="ETH")}),
            total(WITH_ETH_EXIT, markets={0: btc(), 1: btc("0.0051", name="ETH")}),
        ),
        (
            total(modify(order()), "500", market=btc(buys="50", modified=RESTING)),
            total(modify(order(), a=True), "500", market=btc(buys="50", modified=RESTING)),
        ),
        (
            case(other_positions_usd=D(1)),
            case(other_positions_usd=D(1), policy=Narrowing(max_position_total_usd=D(100))),
        ),
    ],
    Rule.BAD_NONCE: [
        (case(request_nonce=NOW_MS + DAY_MS - 1), case(request_nonce=NOW_MS + DAY_MS)),
        (
            case(CANCEL, request_nonce=NOW_MS - 2 * DAY_MS + 1),
            case(CANCEL, request_nonce=NOW_MS - 2 * DAY_MS),
        ),
    ],
    Rule.REQUEST_EXPIRED: [(case(request_expires_ms=NOW_MS + 1), case(request_expires_ms=NOW_MS))],
    Rule.RESERVED_CLOID: [
        (case(ANCHORED, own_cloids={ANCHOR}), case(ANCHORED, own_cloids=set())),
        (case(place(order(c=CLOID)), own_cloids=set()), case(ANCHORED, own_cloids={CLOID})),
    ],
    Rule.MANDATE_EXPIRED: [
        (case(now_ms=NOW_MS + 2 * DAY_MS - 1), case(now_ms=NOW_MS + 2 * DAY_MS)),
        (case(now_ms=NOW_MS - 300_000), case(now_ms=NOW_MS - 300_001)),
        (case(leverage(3), now_ms=2**50), case(leverage(2), now_ms=2**50)),
    ],
    Rule.FROZEN: [(case(leverage(3), frozen=True), case(frozen=True))],
    Rule.WRONG_ACCOUNT: [
        (case(), case(vault=OTHER)),
        (case(CANCEL), case(CANCEL, vault=OTHER)),
        (case(terms={"account": OTHER}, vault=OTHER.lower()), case(terms={"account": OTHER})),
    ],
    Rule.MARKET_NOT_ALLOWED: [
        (case(market=btc(name="ETH")), case(market=btc(name="SOL"))),
        (case(), case(market=btc(usdc_collateral=False))),
        (case(), case(markets={})),
        (
            case(market=btc(name="SOL"), terms={"markets": "all perps"}),
            case(market=btc(name="xyz:TSLA"), terms={"markets": "all perps"}),
        ),
        (
            case(CLOSE, policy=Narrowing(markets=Markets.of(["ETH"]))),
            case(policy=Narrowing(markets=Markets.of(["ETH"]))),
        ),
        (
            case(CANCEL, market=btc(name="SOL"), exit_markets=Markets.of(["SOL"])),
            case(CANCEL, market=btc(name="SOL")),
        ),
    ],
    Rule.FEE_NOT_ALLOWED: [
        (case(paying(50), terms=WITH_FEE), case(paying(51), terms=WITH_FEE)),
        (case(terms=WITH_FEE), case(paying(1, OWNER.address), terms=WITH_FEE)),
        (case(paying(0)), case(paying(1))),
        (case(version=2), case(paying(0), version=2)),
    ],
    Rule.DUPLICATE_ORDER: [
        (case(place(order(c=CLOID))), case(place(order(c=CLOID)), taken_cloids={CLOID})),
        (case(place(HALF, HALF)), case(place(HALF | {"c": CLOID}, HALF | {"c": CLOID}))),
        (
            case(modify(order(c=CLOID)), market=btc(modified=RESTING), taken_cloids={CLOID}),
            case(modify(order(c=CLOID)), taken_cloids={CLOID}),
        ),
    ],
    Rule.PRICE_TOO_FAR: [
        (case(place(order("buy", "106000", "0.0001"))), case(place(order("buy", "106000.1")))),
        (case(place(order("sell", "94000"))), case(place(order("sell", "93999.9")))),
        (case(place(order("buy", "1", "1"))), case(place(order("sell", "1", "1")))),
        (
            case(place(order("sell", "75000", exit=True)), **V3),
            case(place(order("sell", "74999.9", exit=True)), **V3),
        ),
        (  # A stop-loss 30% away waits for its trigger; a take-profit there would fire now.
            case(place(order("sell", "63000", exit=True, trigger=("sl", "70000"))), **V3),
            case(place(order("sell", "63000", exit=True, trigger=("tp", "70000"))), **V3),
        ),
        (
            case(place(order("buy", "137800", "0.0001", trigger=("sl", "130000")))),
            case(place(order("buy", "137801", "0.0001", trigger=("sl", "130000")))),
        ),
    ],
    Rule.ORDER_TOO_LARGE: [
        (case(), case(place(order(price="100000.01")))),
        (case(place(order("sell", "95000"))), case(place(order("sell", "95000", "0.00101")))),
        (case(place(order("sell", "200000", "0.0005"))), case(place(order("sell", "200000")))),
        (
            case(place(order("buy", "50000", "0.002"))),
            case(place(order("buy", "50000", "0.002", trigger=("tp", "50000")))),
        ),
        (case(modify(order())), case(modify(order(size="0.00101")), market=btc(modified=RESTING))),
        (
            case(policy=Narrowing(max_order_usd=D(1000))),
            case(place(order(size="0.002")), policy=Narrowing(max_order_usd=D(1000))),
        ),
    ],
    Rule.LEVERAGE_TOO_HIGH: [
        (case(), case(market=btc(leverage=Leverage(4, False)))),
        (
            case(CLOSE, market=btc(leverage=Leverage(20, True))),
            case(market=btc(leverage=Leverage(20, True))),
        ),
        (case(leverage(3, cross=False)), case(leverage(4))),
        (
            case(leverage(20), market=btc(leverage=None, last_known_leverage=Leverage(20, True))),
            case(leverage(20, cross=False), market=btc(leverage=Leverage(20, True))),
        ),
    ],
    Rule.POSITION_TOO_LARGE: [
        (case(market=btc("0.003", buys="100")), case(market=btc("0.003", buys="100.01"))),
        (case(market=btc("-1", buys="400", sells="900")), case(market=btc("-1", buys="401"))),
        (  # The long does not offset sells, which stay behind when it is closed.
            case(place(order("sell")), market=btc("0.004", sells="400")),
            case(place(order("sell")), market=btc("0.004", sells="400.01")),
        ),
        (
            case(place(order(), order("sell")), market=btc("0.004")),
            case(place(order(), HALF), market=btc("0.004")),
        ),
        (
            case(modify(order()), market=btc(buys="450", modified=RESTING)),
            case(modify(order(), a=True), market=btc(buys="450", modified=RESTING)),
        ),
        (  # One old order makes room once.
            case(modify(HALF, HALF), market=btc(buys="450", modified=RESTING)),
            case(modify(HALF, order()), market=btc(buys="450", modified=RESTING)),
        ),
    ],
    Rule.DAILY_ORDERS_SPENT: [
        (case(usage=Usage(19, D(0))), case(usage=Usage(20, D(0)))),
        (
            case(place(HALF, order("sell", exit=True)), usage=Usage(19, D(0))),
            case(place(HALF, HALF), usage=Usage(19, D(0))),
        ),
    ],
    Rule.DAILY_NOTIONAL_SPENT: [
        (
            case2(filled_or_open_usd=D(400), usage=Usage(1, D(9999))),
            case2(filled_or_open_usd=D("400.01")),
        ),
        (case(filled_or_open_usd=D(9999)), case(filled_or_open_usd=D(0), usage=Usage(1, D(500)))),
        (
            case2(client_policy=OWN_TOTAL, filled_or_open_usd=D(9), client_filled_or_open_usd=D(0)),
            case2(client_policy=OWN_TOTAL, filled_or_open_usd=D(9), client_filled_or_open_usd=D(1)),
        ),
        (case(usage=Usage(1, D(400))), case(usage=Usage(1, D("400.01")))),
        (
            case(place(HALF, HALF), usage=Usage(1, D(400))),
            case(place(order(), HALF), usage=Usage(1, D(400))),
        ),
        (
            case(usage=Usage(1, D(400)), client_policy=Narrowing(max_daily_notional_usd=D(100))),
            case(
                client_usage=Usage(1, D(1)), client_policy=Narrowing(max_daily_notional_usd=D(100))
            ),
        ),
    ],
    Rule.DAILY_LOSS_REACHED: [
        (case2(None, WITH_LOSS, loss_usd=D("49.99")), case2(None, WITH_LOSS, loss_usd=D(50))),
        (case(terms=WITH_LOSS, loss_usd=D("49.99")), case(terms=WITH_LOSS, loss_usd=D(50))),
        (case(loss_usd=D(9)), case(loss_usd=D(9), policy=Narrowing(max_daily_loss_usd=D(9)))),
    ],
    Rule.STALE_DATA: [
        *(
            (case(CLOSE, market=btc(**{n: None})), case(market=btc(**{n: None})))
            for n in ("mark", "leverage", "exposure")
        ),
        (case(loss_usd=None), case(terms=WITH_LOSS, loss_usd=None)),
        (case(), case(markets={0: None})),
        (case2(term_loss_usd=None), case2(None, MAX_LOSS, term_loss_usd=None)),
        (case2(CLOSE, filled_or_open_usd=None), case2(filled_or_open_usd=None)),
        (case2(), case2(client_policy=OWN_TOTAL)),
        (case2(other_positions_usd=None), total() | {"other_positions_usd": None}),
        (
            case2(WITH_ETH_EXIT, markets={0: btc(), 1: btc(name="ETH", exposure=None)}),
            total(WITH_ETH_EXIT, markets={0: btc(), 1: btc(name="ETH", exposure=None)}),
        ),
    ],
    Rule.STATE_UNREADABLE: [
        (case(CLOSE, unreadable="the ledger"), case(unreadable="the ledger")),
        (case(leverage(3), unreadable=""), case(leverage(2), unreadable="")),
    ],
}


@pytest.mark.parametrize("broken", Rule)
def test_at_the_limit_and_just_past_it(broken):
    found = [(rule(**within), rule(**past)) for within, past in EDGES[broken]]
    assert found and found == [(None, broken)] * len(found)


@pytest.mark.parametrize(
    "exit", [CANCEL, CLOSE, leverage(20), modify(order("sell", "1", "9", exit=True)) | {"a": True}]
)
def test_nothing_traps_an_exit(exit):
    blind = btc(mark=None, leverage=None, exposure=None, last_known_leverage=Leverage(20, True))
    worst = {"frozen": True, "unreadable": "all", "now_ms": 2**50, "usage": Usage(99, D(9999))}
    approved = verdict(exit, blind, WITH_LOSS, **worst, loss_usd=D(10**6))
    assert (approved.is_exit, approved.action) == (True, parse_action(exit))


def test_a_builder_that_is_not_allowed_is_dropped_from_an_exit():
    paid = CLOSE | {"builder": {"b": OTHER, "f": 10}}
    assert verdict(paid).action == parse_action(CLOSE)
    assert verdict(paid, terms=WITH_FEE).action == parse_action(paid)


@pytest.mark.parametrize("terms", [None, WITH_FEE])
def test_a_builder_at_no_fee_is_dropped(terms):
    assert verdict(paying(0), terms=terms).action == parse_action(place())
    assert verdict(paying(0), terms=WITH_FEE, version=2).action == parse_action(paying(0))


def closing(side, price, tpsl, at, is_market=True):
    return order(side, price, "0.02", exit=True, t=trigger(tpsl, at, is_market))


def after_a_dip(child, **entry):
    return bracket(order("buy", "2600", "0.02", **entry), child)


@pytest.mark.parametrize(
    ("wire", "passes"),
    [
        (place(closing("buy", "4200", "tp", "3000")), True),
        (place(closing("buy", "5000", "tp", "3000")), True),
        (place(closing("buy", "5000.1", "tp", "3000")), False),
        (place(closing("buy", "4200", "tp", "3000", is_market=False)), False),
        (place(closing("sell", "3800", "tp", "6000")), True),
        (place(closing("sell", "2999.9", "tp", "6000")), False),
        (after_a_dip(closing("sell", "2900", "tp", "2900", is_market=False)), True),
        (after_a_dip(closing("sell", "2174.9", "tp", "2900", is_market=False)), False),
        (after_a_dip(closing("sell", "1950", "tp", "2900")), True),
        (after_a_dip(closing("sell", "1949.9", "tp", "2900")), False),
        (bracket(order("sell", "6000", "0.01"), closing("buy", "5700", "tp", "5400")), True),
        # Each of these would sell now, at 4,000 less up to 27.5%.
        (place(order("buy", "2600", "0.02"), closing("sell", "2900", "tp", "2900")), False),
        (after_a_dip(closing("sell", "2900", "tp", "2900"), trigger=("sl", "2600")), False),
        (after_a_dip(order("sell", "2900", exit=True)), False),
    ],
)
def test_earlier_rules_refused_an_exit_for_its_price(wire, passes):
    market = btc(mark=D(4000))
    assert rule(wire, market) is None
    assert rule(wire, market, version=3) == (None if passes else Rule.PRICE_TOO_FAR)
    assert rule(wire, market, version=2) == Rule.PRICE_TOO_FAR


def test_a_confined_client_is_not_told_to_close_what_it_may_not():
    facts = {
        "wire": place(order("sell")),
        "market": btc("1"),
        "own_markets": ONLY_ETH,
        "frozen": True,
    }
    assert verdict(**facts, **ANY).would_pass.remedy == "reduce-only"
    assert verdict(**facts).would_pass.remedy == "nothing"


def test_only_the_openings_of_a_batch_are_valued():
    stop = order("sell", "80000", exit=True, trigger=("sl", "85000"))
    assert verdict(place(order(), stop, grouping="normalTpsl")).openings_usd == (D(100), None)


def test_the_first_rule_broken_anywhere_in_the_batch_is_named():
    assert rule(place(order(size="1"), order(price="200000"))) == Rule.PRICE_TOO_FAR


def test_what_would_pass_covers_every_broken_rule():
    policy, nearly = Narrowing(max_order_usd=D(60), max_position_usd=D(90)), btc(buys="50")
    way = verdict(place(order(price="150000")), market=nearly, policy=policy).would_pass
    steps = {step.remedy: step.value for step in (way, *way.also)}
    assert steps == {"nearer-price": 106_000, "smaller-order": 40}
    followed = place(order(price="106000", size="0.00037"))
    assert isinstance(verdict(followed, market=nearly, policy=policy), Approved)

    # Waiting comes first, and tomorrow's room is no more than the limit.
    policy = Narrowing(max_daily_notional_usd=D(70))
    way = verdict(place(), policy=policy, usage=Usage(1, D(70))).would_pass
    assert (way.remedy, [step.value for step in way.also]) == ("later", [70])
    assert verdict(place(order(size="1")), unreadable="x").would_pass.remedy == "nothing"


def test_a_refusal_prints_money_to_the_cent():
    refused = verdict(place(), policy=Narrowing(max_daily_loss_usd=D(10)), loss_usd=D("14.976518"))
    assert "down 14.98 USD" in refused.message and refused.used == D("14.976518")


def test_a_refusal_says_whose_limit_and_what_would_pass():
    refused = verdict(
        place(),
        policy=Narrowing(max_daily_notional_usd=D(300)),
        client_policy=Narrowing(max_daily_notional_usd=D(200)),
        usage=Usage(3, D("250.005")),
    )
    assert msgspec.to_builtins(refused) | {"message": ""} == {
        "rule": "daily-notional-spent",
        "message": "",
        "source": "policy",
        "limit": "300",
        "used": "250.005",
        "asked": "100.000",
        "would_pass": {
            "remedy": "smaller-order",
            "text": "an order worth 49.99 USD at most",
            "value": "49.99",
        },
    }
    assert str(refused).startswith("daily-notional-spent: ")


@pytest.mark.parametrize(
    ("facts", "remedy", "value"),
    [
        (case(usage=Usage(20, D(0))), "later", NOW_MS + DAY_MS),
        (case(usage=Usage(20, D(0)), now_ms=NOW_MS + DAY_MS), "nothing", None),
        (case(market=btc(leverage=Leverage(20, True))), "lower-leverage", 3),
        (case(place(order(price="110000"))), "nearer-price", 106000),
        (total(others="480", market=btc(buys="50", sells="90")), "smaller-order", 70),
        (total(others="301", market=btc(sells="300")), "nothing", None),
        (case2(None, MAX_LOSS, term_loss_usd=D(60)), "nothing", None),
        (case2(None, WITH_LOSS, loss_usd=D(50)), "later", NOW_MS + DAY_MS),
        (case(market=btc("-0.001"), frozen=True), "reduce-only", None),
        (case(market=btc("-0.0009"), frozen=True), "nothing", None),
    ],
)
def test_remedies(facts, remedy, value):
    would_pass = verdict(**facts).would_pass
    assert (would_pass.remedy, would_pass.value) == (remedy, value)


def test_the_callers_decimal_context_rounds_no_limit_away():
    mandate()
    with decimal.localcontext(prec=3):
        assert rule(place(order(price="100001"))) == Rule.ORDER_TOO_LARGE


def test_a_repeated_leverage_needs_sending_only_within_the_limit():
    at_20x = btc(leverage=Leverage(20, True))
    assert verdict(leverage(20), at_20x).needs_sending is False
    assert verdict(leverage(3)).needs_sending is True
    assert verdict(leverage(20), at_20x, version=1).needs_sending is True


def test_an_opening_expires_with_the_request_or_the_term_if_either_is_sooner():
    end_ms = NOW_MS + 2 * DAY_MS
    assert verdict(place()).expires_ms == NOW_MS + 10_000
    assert verdict(place(), request_expires_ms=NOW_MS + 5).expires_ms == NOW_MS + 5
    assert verdict(place(), now_ms=end_ms - 1).expires_ms == end_ms
    assert verdict(CLOSE, now_ms=end_ms - 1, version=2).expires_ms == end_ms + 9_999


@pytest.mark.parametrize("version", [0, RULES_VERSION + 1])
def test_rules_of_an_unknown_version_are_not_guessed(version):
    with pytest.raises(MandateError, match="unknown"):
        verdict(place(), version=version)


@pytest.mark.parametrize(
    ("facts", "left"),
    [
        ({"filled_or_open_usd": D(120), "term_loss_usd": D(15)}, (380, 45)),
        ({"filled_or_open_usd": D(501), "term_loss_usd": D(61)}, (0, 0)),
        ({"term_loss_usd": D(0), "count_is_lost": True}, (None, 0)),
        ({}, (None, None)),
    ],
)
def test_the_headroom_under_format_2(facts, left):
    layers = Layers(mandate(format=2, **MAX_LOSS).terms, Narrowing(), Narrowing())
    used = uses(layers, situation(usage=Usage(1, D(7)), **facts))
    names = ("max_daily_notional_usd", "max_loss_usd")
    assert tuple(used[name].left if name in used else None for name in names) == left
