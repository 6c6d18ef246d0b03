"""Turns a plain order into the venue's, on its tick and lot, never larger or dearer than asked."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal, localcontext
from typing import Any, NamedTuple

from msgspec import UNSET

from account.catalog import Perp
from guardian.front.v1.schemas import OrderRequest, StopsRequest
from guardian.front.v1.slips import is_absurd, probably_meant
from mandate.actions import Action, parse_action
from mandate.errors import MandateError
from mandate.refusal import LEAST_ORDER_USD, cents
from mandate.situation import order_value
from mandate.terms import plain

MARKET_OPENING_PERCENT = Decimal(1)  # How far through the mark a market order may fill.
MARKET_EXIT_PERCENT = Decimal(5)
TRIGGER_EXIT_PERCENT = Decimal(10)  # What the venue itself allows a market trigger.
# The mark moves between a refusal and the next order, so the least amount named leaves it room.
_DRIFT = Decimal("0.002")
_CENT = Decimal("0.01")
_KINDS = (("take_profit", "tp"), ("stop_loss", "sl"))


class Least(NamedTuple):
    """The smallest amount that the venue takes, in either unit."""

    usd: Decimal
    size: Decimal


class TooSmall(MandateError):
    def __init__(self, code: str, message: str, least: Least) -> None:
        super().__init__(code, message, "send a larger amount")
        self.least = least


def build_order(asked: OrderRequest, perp: Perp, mark: Decimal, max_slippage: Decimal) -> Action:
    is_buy, price = asked.side == "buy", _price(asked, perp, mark, max_slippage)
    tif = "Ioc" if asked.price is UNSET else "Alo" if asked.post_only else "Gtc"
    lot = Decimal(1).scaleb(-perp.size_decimals)
    with localcontext(prec=250, rounding=ROUND_FLOOR):  # More digits than an amount may have.
        unit_value = order_value(is_buy, price, Decimal(1), None, mark)
        size = (Decimal(asked.size or 0) or Decimal(asked.usd or 0) / unit_value).quantize(lot)
    if size >= 10**15:
        message = f"that is too many lots of {plain(lot)}"
        raise MandateError("cannot-size", message, "send another amount")
    if not size:
        least = least_order(asked, perp, mark, max_slippage)
        raise TooSmall("cannot-size", f"that is under one lot of {plain(lot)}", least)
    if price * size < LEAST_ORDER_USD and not asked.reduce_only:
        raise under_minimum(price * size, least_order(asked, perp, mark, max_slippage))
    entry = _wire(perp, is_buy, price, size, asked.reduce_only, {"limit": {"tif": tif}})
    exits = _attached(asked, perp, min(price, mark) if is_buy else max(price, mark), size)
    grouping = "normalTpsl" if exits else "na"
    return parse_action({"type": "order", "orders": [entry, *exits], "grouping": grouping})


def build_stops(asked: StopsRequest, perp: Perp, mark: Decimal, is_long: bool) -> Action:
    """Size 0 means the whole position when the stop fires, so later fills are covered too."""
    stops = []
    for name, tpsl in reversed(_KINDS):  # If the venue has room for one order, the stop-loss.
        if (text := getattr(asked, name)) is not UNSET:
            trigger, price = _stop_prices(perp, name, Decimal(text), not is_long, "mark", mark)
            stops.append(_wire(perp, not is_long, price, Decimal(0), True, _trigger(trigger, tpsl)))
    return parse_action({"type": "order", "orders": stops, "grouping": "positionTpsl"})


def least_order(asked: OrderRequest, perp: Perp, mark: Decimal, max_slippage: Decimal) -> Least:
    """For an order like `asked`, whatever its own amount."""
    is_buy, lot = asked.side == "buy", Decimal(1).scaleb(-perp.size_decimals)
    low, high = mark * (1 - _DRIFT), mark * (1 + _DRIFT)
    with localcontext(rounding=ROUND_CEILING):
        size = (LEAST_ORDER_USD / _price(asked, perp, low, max_slippage)).quantize(lot)
        usd = order_value(is_buy, _price(asked, perp, high, max_slippage), size, None, high)
        return Least(usd.quantize(_CENT), size)


def under_minimum(usd: Decimal, least: Least) -> TooSmall:
    worth = cents(usd.quantize(_CENT, ROUND_FLOOR))
    message = (
        f"rounded down to the lot, the order is worth {worth} USD at its limit price;"
        f" the venue's minimum is {LEAST_ORDER_USD} USD"
    )
    return TooSmall("under-minimum", message, least)


def _price(asked: OrderRequest, perp: Perp, mark: Decimal, max_slippage: Decimal) -> Decimal:
    is_buy = asked.side == "buy"
    if asked.price is not UNSET:
        price = perp.on_tick(Decimal(asked.price), is_buy)
    else:
        opening = min(MARKET_OPENING_PERCENT, max_slippage)
        price = perp.through(mark, MARKET_EXIT_PERCENT if asked.reduce_only else opening, is_buy)
    if not price:
        raise MandateError("cannot-size", "the price is under one tick", "send a higher price")
    if price >= 10**15:
        raise MandateError("cannot-size", "the price has too many digits", "send a lower price")
    return price


def _attached(asked: OrderRequest, perp: Perp, entry: Decimal, size: Decimal) -> list[object]:
    exits: list[object] = []
    closing_buy = asked.side == "sell"
    for name, tpsl in _KINDS:
        if (text := getattr(asked, name)) is UNSET:
            continue
        if asked.reduce_only:
            message = f"`{name}` belongs to an opening, not to a reduce-only order"
            raise MandateError("bad-trigger", message, "leave one of them out")
        trigger, price = _stop_prices(perp, name, Decimal(text), closing_buy, "entry", entry)
        exits.append(_wire(perp, closing_buy, price, size, True, _trigger(trigger, tpsl)))
    return exits


def _stop_prices(
    perp: Perp, name: str, asked: Decimal, is_buy: bool, what: str, reference: Decimal
) -> tuple[Decimal, Decimal]:
    """The trigger and the limit price. A stop-loss is rounded towards the market, never away."""
    trigger, above = perp.on_tick(asked, is_buy), (name == "stop_loss") == is_buy
    price = perp.through(trigger, TRIGGER_EXIT_PERCENT, is_buy)
    if is_absurd(name, asked, reference):
        message = (
            f"`{name}` is {plain(asked)[:20]}, which is nowhere near the {what}, {plain(reference)}"
        )
        raise MandateError("bad-trigger", message, probably_meant(perp, asked, reference, above))
    if trigger <= reference if above else trigger >= reference:
        rounded = "" if trigger == asked else f" (it rounds to {plain(trigger)})"
        message = (
            f"`{name}` must be {'above' if above else 'below'} the {what}, {plain(reference)},"
            f" or it would fire at once on a {'short' if is_buy else 'long'} position{rounded}"
        )
        raise MandateError("bad-trigger", message, "check the side and the price")
    if not 0 < min(price, trigger) <= max(price, trigger) < 10**15:
        raise MandateError("bad-trigger", f"`{name}` is beyond the venue's prices", "check it")
    return trigger, price


def _trigger(price: Decimal, tpsl: str) -> dict[str, Any]:
    return {"trigger": {"isMarket": True, "triggerPx": plain(price), "tpsl": tpsl}}


def _wire(
    perp: Perp, is_buy: bool, price: Decimal, size: Decimal, reduce_only: bool, kind: Any
) -> dict[str, Any]:
    numbers = {"p": plain(price), "s": plain(size)}
    return {"a": perp.asset, "b": is_buy, **numbers, "r": reduce_only, "t": kind}
