"""Fits what would pass to the JSON API's fields, and to the venue's lot and minimum."""

import re
from decimal import Decimal

from msgspec import UNSET
from msgspec.structs import replace

from guardian.http.v1.schemas import OrderRequest
from guardian.http.v1.sizing import Least, least_order
from guardian.journal.entries import RequestEntry
from mandate.refusal import NOTHING, Refused, Remedy, Step, WouldPass
from mandate.rules import cents
from mandate.terms import plain
from venue.catalog import Perp

_WIRE_FORMAT = re.compile(r" \(in the venue's format:[^)]*\)")


def larger(least: Least) -> Step:
    text = f"an order worth {cents(least.usd)} USD at least, or a size of {plain(least.size)}"
    return Step(Remedy.LARGER_ORDER, text, least.usd)


def steps_of(way: WouldPass) -> list[Step]:
    first = way.text.removesuffix("".join(f", and {step.text}" for step in way.also))
    return [Step(way.remedy, first, way.value), *way.also]


def joined(steps: list[Step]) -> WouldPass:
    text = ", and ".join(step.text for step in steps)
    return WouldPass(steps[0].remedy, text, steps[0].value, tuple(steps[1:]))


def fitted(
    refused: Refused, entry: RequestEntry, asked: OrderRequest, perp: Perp, slippage: Decimal
) -> Refused:
    """Reads the mark and the position from the entry, so that a retry gets the same answer."""
    market = entry.situation.markets.get(perp.asset)
    if market is None or market.mark is None:
        return refused
    steps = [replace(s, text=_WIRE_FORMAT.sub("", s.text)) for s in steps_of(refused.would_pass)]
    values = {step.remedy: step.value for step in steps}
    if price := values.get(Remedy.NEARER_PRICE):
        asked = replace(asked, price=plain(price))
    if Remedy.REDUCE_ONLY in values:
        if asked.stop_loss is not UNSET or asked.take_profit is not UNSET:
            text = f"{steps[0].text}, without `stop_loss` or `take_profit`"
            steps[0] = replace(steps[0], text=text)
        asked = replace(asked, reduce_only=True)
    if not values.keys() & {Remedy.SMALLER_ORDER, Remedy.NEARER_PRICE, Remedy.REDUCE_ONLY}:
        return replace(refused, would_pass=joined(steps))
    least = least_order(asked, perp, market.mark, slippage)
    if room := values.get(Remedy.SMALLER_ORDER):
        if room < least.usd:
            return replace(refused, would_pass=NOTHING)
    elif Decimal(asked.usd or "inf") < least.usd or Decimal(asked.size or "inf") < least.size:
        steps.append(larger(least))  # At its new price, the order would be under the minimum.
    return replace(refused, would_pass=joined(steps))
