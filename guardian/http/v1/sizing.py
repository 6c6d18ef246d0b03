"""Turns a plain order into the venue's, on its tick and lot, never larger or dearer than asked."""

from decimal import ROUND_FLOOR, Decimal, localcontext
from typing import Any

from msgspec import UNSET

from guardian.http.v1.schemas import OrderRequest
from mandate.actions import Action, parse_action
from mandate.errors import MandateError
from mandate.rules import EXIT_SLIPPAGE_PERCENT
from mandate.situation import order_value
from mandate.terms import plain
from venue.catalog import Perp

MARKET_OPENING_PERCENT = Decimal(1)  # How far through the mark a market order may fill.
MARKET_EXIT_PERCENT = Decimal(5)
TRIGGER_EXIT_PERCENT = Decimal(10)  # What the venue itself allows a market trigger.


def build_order(asked: OrderRequest, perp: Perp, mark: Decimal, max_slippage: Decimal) -> Action:
    is_buy = asked.side == "buy"
    if asked.price is not UNSET:
        price, tif = perp.on_tick(Decimal(asked.price), is_buy), "Alo" if asked.post_only else "Gtc"
    else:
        opening = min(MARKET_OPENING_PERCENT, max_slippage)
        percent = MARKET_EXIT_PERCENT if asked.reduce_only else opening
        price, tif = perp.through(mark, percent, is_buy), "Ioc"
    if not price:
        raise MandateError("cannot-size", "the price is under one tick", "send a higher price")
    size = _size(asked, perp, order_value(is_buy, price, Decimal(1), None, mark))
    entry = _wire(perp, is_buy, price, size, asked.reduce_only, {"limit": {"tif": tif}})
    exits = _attached(asked, perp, min(price, mark) if is_buy else max(price, mark), size, mark)
    grouping = "normalTpsl" if exits else "na"
    return parse_action({"type": "order", "orders": [entry, *exits], "grouping": grouping})


def _size(asked: OrderRequest, perp: Perp, unit_value: Decimal) -> Decimal:
    lot = Decimal(1).scaleb(-perp.size_decimals)
    with localcontext(prec=60, rounding=ROUND_FLOOR):
        exact = Decimal(asked.size or 0) or Decimal(asked.usd or 0) / unit_value
        size = exact.quantize(lot)
    if not 0 < size < 10**15:
        message = f"that is {'too many lots' if size else 'under one lot'} of {plain(lot)}"
        raise MandateError("cannot-size", message, "send another amount")
    return size


def _attached(
    asked: OrderRequest, perp: Perp, entry: Decimal, size: Decimal, mark: Decimal
) -> list[object]:
    exits: list[object] = []
    closing_buy = asked.side == "sell"
    for name, tpsl in (("take_profit", "tp"), ("stop_loss", "sl")):
        if (text := getattr(asked, name)) is UNSET:
            continue
        if asked.reduce_only:
            message = f"`{name}` belongs to an opening, not to a reduce-only order"
            raise MandateError("bad-trigger", message, "leave one of them out")
        trigger, above = perp.on_tick(Decimal(text), closing_buy), (tpsl == "sl") == closing_buy
        price = perp.through(trigger, TRIGGER_EXIT_PERCENT, closing_buy)
        if not price or (trigger <= entry if above else trigger >= entry):  # It would fire at once.
            message = f"`{name}` must be {'above' if above else 'below'} the entry, {plain(entry)}"
            raise MandateError("bad-trigger", message, "check the side and the price")
        # With an entry far from the mark, the take-profit may be past the mark already. It is then
        # judged against the mark.
        if tpsl == "tp":
            edge = perp.through(mark, EXIT_SLIPPAGE_PERCENT, closing_buy)
            price = sorted((price, edge, trigger))[1]
        kind = {"trigger": {"isMarket": True, "triggerPx": plain(trigger), "tpsl": tpsl}}
        exits.append(_wire(perp, closing_buy, price, size, True, kind))
    return exits


def _wire(
    perp: Perp, is_buy: bool, price: Decimal, size: Decimal, reduce_only: bool, kind: Any
) -> dict[str, Any]:
    numbers = {"p": plain(price), "s": plain(size)}
    return {"a": perp.asset, "b": is_buy, **numbers, "r": reduce_only, "t": kind}
