from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from account.catalog import Perp
from guardian.front.v1.schemas import OrderRequest
from guardian.front.v1.sizing import build_order
from mandate.errors import MandateError
from tests.guardian.front.v1.rig import BUY, failure, running

prices = st.decimals("0.001", "500000", places=7)


@given(
    side=st.sampled_from(["buy", "sell"]),
    decimals=st.integers(0, 5),
    mark=prices,
    price=st.none() | prices,
    amount=st.decimals("0.00001", "1000000", places=8),
    unit=st.sampled_from(["usd", "size"]),
)
def test_an_order_is_on_tick_and_lot_and_never_larger_or_dearer(
    side, decimals, mark, price, amount, unit
):
    perp = Perp(
        asset=0,
        name="X",
        size_decimals=decimals,
        max_leverage=3,
        usdc_collateral=True,
        delisted=False,
    )
    fields = {unit: f"{amount:f}"} | ({"price": f"{price:f}"} if price else {})
    try:
        (order,) = build_order(OrderRequest("X", side, **fields), perp, mark, Decimal(6)).orders
    except MandateError as error:
        assert error.code in ("cannot-size", "under-minimum")
        return
    lot, digits = Decimal(10) ** -decimals, order.price.normalize().as_tuple()
    assert order.size % lot == 0
    assert digits.exponent >= 0 or (len(digits.digits) <= 5 and -digits.exponent <= 6 - decimals)
    if side == "buy":
        assert order.price <= (price or mark * Decimal("1.01"))
    else:
        assert order.price >= (price or mark * Decimal("0.99"))
    each = 1 if unit == "size" else order.price if side == "buy" else max(order.price, mark)
    assert order.size * each <= amount < (order.size + lot) * each


@pytest.mark.parametrize(
    ("side", "price", "rounded", "size", "counted"),
    [
        ("buy", None, "4016.8", "0.0248", "99.61664"),  # 1% over the mark of 3977.1.
        ("sell", None, "3937.4", "0.0251", "99.82521"),  # A sell is worth the mark at least.
        ("buy", "3125.09", "3125", "0.032", "100"),
        ("sell", "4999.91", "5000", "0.02", "100"),
        ("sell", "3900", "3900", "0.0251", "99.82521"),
    ],
)
def test_exactly_the_limit_passes_and_one_lot_more_does_not(
    tmp_path, side, price, rounded, size, counted
):
    order = {"market": "ETH", "side": side} | ({"price": price} if price else {})
    with running(tmp_path, control={"marks": {"ETH": "3977.1"}}) as rig:
        placed = rig.placed(order | {"usd": "100"})
        assert (placed["price"], placed["size"], placed["counted_usd"]) == (rounded, size, counted)
        more = order | {"size": str(Decimal(size) + Decimal("0.0001"))}
        assert failure(rig.order(more)) == (403, "order-too-large", False)


def test_exactly_the_headroom_passes(rig):
    rig.owner.amend(rig.home, max_daily_notional_usd="120")
    rig.placed()
    left = rig.state()["headroom"]["notional_usd"]
    assert left == "70.51"
    assert rig.placed(BUY | {"usd": left})["counted_usd"] == "69.69"


def test_a_market_order_keeps_inside_a_narrow_slippage_limit(rig):
    rig.owner.amend(rig.home, max_slippage_percent="0.25")
    assert rig.placed()["price"] == "100250"
    assert rig.placed(BUY | {"side": "sell"})["price"] == "99750"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"usd": "0.5"}, "cannot-size"),
        ({"price": "0.01"}, "cannot-size"),
        ({"stop_loss": "100001"}, "bad-trigger"),
        ({"take_profit": "99999"}, "bad-trigger"),
        ({"side": "sell", "stop_loss": "99999"}, "bad-trigger"),
        ({"side": "sell", "take_profit": "100001"}, "bad-trigger"),
        ({"reduce_only": True, "stop_loss": "90000"}, "bad-trigger"),
    ],
)
def test_what_cannot_be_built_is_refused(shared_rig, changes, code):
    assert failure(shared_rig.order(BUY | changes)) == (409, code, False)
