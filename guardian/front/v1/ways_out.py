"""Answers an order that cannot pass, after checking the verdict's steps on the order itself.

The verdict knows nothing of the lot or of the venue's minimum, and at another price an amount is
rounded differently. So following one step can call for another.
"""

from collections.abc import Awaitable, Callable

from msgspec import UNSET
from msgspec.structs import replace

from guardian.front.v1.results import ApiError, from_error, from_refusal
from guardian.front.v1.schemas import OrderRequest
from guardian.front.v1.sizing import TooSmall
from journal.entries import RequestEntry
from mandate.actions import orders_of
from mandate.errors import MandateError
from mandate.prices import entry_price
from mandate.refusal import NOTHING, Refused, Remedy, Step, WouldPass, cents
from mandate.terms import plain
from mandate.way_out import joined, steps_of

Preview = Callable[[OrderRequest], Awaitable[RequestEntry]]
_ROUNDS = 4
_FIELDS = {
    Remedy.SMALLER_ORDER: "usd",
    Remedy.LARGER_ORDER: "usd",
    Remedy.NEARER_PRICE: "price",
    Remedy.WITH_STOP: "stop_loss",
}
_BEYOND_THE_ORDER = {Remedy.LATER, Remedy.LOWER_LEVERAGE}  # A preview cannot do these first.


async def refusal(
    refused: Refused, entry: RequestEntry, asked: OrderRequest, preview: Preview | None
) -> ApiError:
    """A repeat has no `preview`, since its answer must not depend on what has happened since."""
    steps = _steps(entry, asked)
    way = await _checked(steps, asked, preview) if preview else joined(steps)
    return from_refusal(replace(refused, would_pass=way))


async def too_small(small: TooSmall, asked: OrderRequest, preview: Preview) -> ApiError:
    way = await _checked([_larger(small)], asked, preview)
    if way.remedy is Remedy.NOTHING:  # The caller needs to know what else is wrong.
        enough = replace(asked, size=UNSET, usd=plain(small.least.usd))
        if refused := (await preview(enough)).refused:
            why = f"{small.message}; at {cents(small.least.usd)} USD, {refused.message}"
            return from_refusal(replace(refused, message=why, would_pass=way))
    return from_error(small, way=way)


async def _checked(first: list[Step], asked: OrderRequest, preview: Preview) -> WouldPass:
    steps = {_slot(step): step for step in first}
    for _ in range(_ROUNDS):
        if Remedy.NOTHING in steps:
            break
        order = _followed(asked, list(steps.values()))
        more = [] if order == asked else await _still_needed(order, preview)
        if all(step.remedy in _BEYOND_THE_ORDER and step.remedy in steps for step in more):
            return joined(list(steps.values()))
        if more[0].remedy is Remedy.REDUCE_ONLY:  # An exit needs no stop, leverage or waiting.
            steps = {slot: step for slot, step in steps.items() if slot in ("usd", "price")}
        steps |= {_slot(step): step for step in more}
    return NOTHING


async def _still_needed(order: OrderRequest, preview: Preview) -> list[Step]:
    try:
        return _steps(await preview(order), order)
    except TooSmall as small:
        return [_larger(small)]
    except MandateError:
        return [NOTHING]


def _followed(order: OrderRequest, steps: list[Step]) -> OrderRequest:
    for step in steps:
        if (field := _FIELDS.get(step.remedy)) and step.value:
            unset = {"size": UNSET} if field == "usd" else {}
            order = replace(order, **{field: plain(step.value)}, **unset)
    if any(step.remedy is Remedy.REDUCE_ONLY for step in steps):
        return replace(order, reduce_only=True, stop_loss=UNSET, take_profit=UNSET)
    return order


def _slot(step: Step) -> str:
    """A later step replaces an earlier one that changes the same thing."""
    return _FIELDS.get(step.remedy, step.remedy)


def _larger(small: TooSmall) -> Step:
    usd, size = small.least
    text = f"an order worth {cents(usd)} USD at least, or a size of {plain(size)}"
    return Step(Remedy.LARGER_ORDER, text, usd)


def _steps(entry: RequestEntry, asked: OrderRequest) -> list[Step]:
    """Two steps need words of their own, since this API spells stops unlike the venue."""
    order, steps = orders_of(entry.action)[0], []
    market = entry.situation.markets.get(order.asset)
    for step in steps_of(entry.refused.would_pass) if entry.refused else ():
        text = step.text
        if step.remedy is Remedy.WITH_STOP and step.value and market and market.mark:
            ends = f"{plain(entry_price(order, market.mark))} and {plain(step.value)}"
            text = f"a new order with a stop-loss between {ends}"
        elif step.remedy is Remedy.REDUCE_ONLY and (asked.stop_loss or asked.take_profit):
            text = "the same order as reduce-only, without `stop_loss` or `take_profit`"
        steps.append(replace(step, text=text))
    return steps
