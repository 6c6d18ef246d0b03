"""A preview agrees with the real request, and what a refusal names passes at the venue."""

from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from account.catalog import Perp
from guardian.front.v1.schemas import OrderRequest, StopsRequest, convert
from guardian.front.v1.sizing import build_order, build_stops
from mandate.errors import MandateError
from tests.guardian.front.v1.rig import BUY, running
from tests.support.owner import ROOMY

MARKS = {"BTC": 100_000, "ETH": 3977.1}
USD = st.sampled_from([0.3, 9.99, 10, 10.3, 25, 49, 400]) | st.floats(0.01, 300)
LIMIT = st.sampled_from(["10.05", "10.5", "11.3", "30", "55", "500"])
POLICIES = st.fixed_dictionaries(
    {},
    optional={
        "max-order": LIMIT,
        "max-position": LIMIT,
        "max-position-total": LIMIT,
        "max-slippage": st.sampled_from(["0.2%", "2%"]),
        "max-leverage": st.just("2"),
        "stop-within": st.just("3%"),
    },
)


@st.composite
def orders(draw):
    """Its numbers are printed as a program prints what it computed."""
    market, side = draw(st.sampled_from(list(MARKS))), draw(st.sampled_from(["buy", "sell"]))
    mark, usd, sign = MARKS[market], draw(USD), 1 if side == "buy" else -1
    order = {"market": market, "side": side}
    order |= {"usd": str(usd)} if draw(st.booleans()) else {"size": str(usd / mark)}
    if through := draw(st.none() | st.floats(-0.1, 0.4)):
        order["price"] = str(mark * (1 + sign * through))
    if away := draw(st.none() | st.floats(0.11, 0.3)):
        order["stop_loss"] = str(mark * (1 - sign * away))
    return order


def followed(rig, order, way):
    """Does all that `would_pass` names, and no more."""
    order = dict(order)
    for step in (way, *way.get("also", ())):
        match step["remedy"]:
            case "smaller-order" | "larger-order":
                order.pop("size", None)
                order["usd"] = step["value"]
            case "nearer-price":
                order["price"] = step["value"]
            case "with-stop":
                order["stop_loss"] = step["value"]
            case "lower-leverage":
                body = {"market": order["market"], "leverage": int(step["value"])}
                rig.ok("POST", "/v1/leverage", body)
            case remedy:
                assert remedy == "reduce-only", way
                order["reduce_only"] = True
    if "without `stop_loss`" in way["text"]:
        order.pop("stop_loss", None)
    return order


def _gist(reply):
    status, answer = reply
    names = ("price", "size", "counted_usd")
    return status, answer.get("error") or [answer[name] for name in names]


@pytest.mark.parametrize("examples", [60, pytest.param(1500, marks=pytest.mark.soak)])
def test_a_preview_agrees_and_what_would_pass_passes(tmp_path, examples):
    limits = ROOMY | {"max_daily_orders": 100_000, "max_daily_notional_usd": "100000000"}
    with running(tmp_path, limits, {"marks": {"ETH": "3977.1"}}) as rig:
        seen = Counter()

        @settings(max_examples=examples, deadline=None, derandomize=True)
        @given(orders(), POLICIES, st.sampled_from([None, "buy", "sell"]))
        @example(BUY | {"usd": "10.1", "price": "125500"}, {"max-order": "10.05"}, None)
        def check(order, policy, held):
            rig.set_policy('max-order = "1000"\n')
            rig.ok("POST", "/v1/cancel")
            for market in MARKS:
                rig.call("POST", "/v1/close", {"market": market})
                rig.ok("POST", "/v1/leverage", {"market": market, "leverage": 3})
            if held:
                rig.placed(BUY | {"side": held, "usd": "30"})
            rig.set_policy("[clients.llm]\n" + "".join(f'{k} = "{v}"\n' for k, v in policy.items()))
            rig.state()  # Until a reading shows a fill, the fill counts at its limit price.
            rig.preview(order)
            preview, real = rig.preview(order), rig.order(order)
            assert _gist(preview) == _gist(real)
            if real[0] != 200 and (way := real[1]["error"]["would_pass"])["remedy"] != "nothing":
                status, answer = rig.order(followed(rig, order, way))
                assert status == 200, (order, policy, held, way, answer)
                seen.update(step["remedy"] for step in (way, *way.get("also", ())))
                seen["several"] += "also" in way

        check()
    print(seen)
    assert (+seen).keys() >= {"smaller-order", "larger-order", "nearer-price", "several"}


def test_the_least_amount_is_named_unless_a_limit_forbids_it(shared_rig):
    status, answer = shared_rig.preview(BUY | {"usd": "10"})
    error = answer["error"]
    assert (status, error["code"], error["would_pass"]["value"]) == (409, "under-minimum", "10.13")
    shared_rig.set_policy('max-order = "10.05"\n')
    for usd in ("10", "50"):
        error = shared_rig.preview(BUY | {"usd": usd})[1]["error"]
        assert (error["code"], error["would_pass"]["remedy"]) == ("order-too-large", "nothing")


LONG_NUMBERS = st.floats(1e-6, 1e6).map(str) | st.from_regex(
    r"[1-9][0-9]{0,5}\.[09]{20,90}", fullmatch=True
)


@given(st.integers(0, 5), st.booleans(), LONG_NUMBERS, LONG_NUMBERS, LONG_NUMBERS)
def test_rounding_never_raises_a_size_or_loosens_a_stop(decimals, is_long, size, one, other):
    stop, mark = sorted((one, other), key=Decimal, reverse=not is_long)
    facts = {"max_leverage": 3, "usdc_collateral": True, "delisted": False}
    perp = Perp(asset=0, name="X", size_decimals=decimals, **facts)
    fields = {"market": "X", "stop_loss": stop}
    side = "buy" if is_long else "sell"
    opening = convert(fields | {"side": side, "size": size}, OrderRequest, "")
    try:
        (moved,) = build_stops(
            convert(fields, StopsRequest, ""), perp, Decimal(mark), is_long
        ).orders
        entry, attached = build_order(opening, perp, Decimal(mark), Decimal(1)).orders
    except MandateError as error:
        assert error.code in ("bad-trigger", "cannot-size", "under-minimum")
        return
    assert attached.size == entry.size <= Decimal(size)
    for trigger in (moved.trigger_price, attached.trigger_price):
        low, high = sorted((Decimal(stop), Decimal(mark)))
        assert low <= trigger <= high and trigger != Decimal(mark)
