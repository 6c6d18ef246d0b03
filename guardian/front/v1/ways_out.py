"""Checks what a refusal says would pass, by previewing the order as it would be sent next.

The verdict knows nothing of the lot or of the venue's minimum, and at another price an amount is
rounded differently. So following one remedy can call for another.
"""

import re
from collections.abc import Awaitable, Callable

from msgspec import UNSET
from msgspec.structs import replace

from guardian.front.v1.schemas import OrderRequest
from guardian.front.v1.sizing import TooSmall
from journal.entries import RequestEntry
from mandate.errors import MandateError
from mandate.refusal import NOTHING, Remedy, Step, WouldPass, cents
from mandate.terms import plain

Preview = Callable[[OrderRequest], Awaitable[RequestEntry]]
_ROUNDS = 4
_WIRE_FORMAT = re.compile(r" \(in the venue's format:[^)]*\)")
_FIELDS = {
    Remedy.SMALLER_ORDER: "usd",
    Remedy.LARGER_ORDER: "usd",
    Remedy.NEARER_PRICE: "price",
    Remedy.WITH_STOP: "stop_loss",
}
_BEYOND_THE_ORDER = {Remedy.LATER, Remedy.LOWER_LEVERAGE}  # A preview cannot do these first.


def larger(small: TooSmall) -> WouldPass:
    usd, size = small.least
    text = f"an order worth {cents(usd)} USD at least, or a size of {plain(size)}"
    return WouldPass(Remedy.LARGER_ORDER, text, usd)


def in_api_terms(way: WouldPass, asked: OrderRequest) -> WouldPass:
    return _joined(_steps(way, asked))


async def checked(way: WouldPass, asked: OrderRequest, preview: Preview) -> WouldPass:
    steps = {_slot(step): step for step in _steps(way, asked)}
    for _ in range(_ROUNDS):
        if Remedy.NOTHING in steps:
            break
        if (order := _followed(asked, list(steps.values()))) == asked:
            return _joined(list(steps.values()))
        more = await _still_needed(order, preview)
        if all(step.remedy in _BEYOND_THE_ORDER and step.remedy in steps for step in more):
            return _joined(list(steps.values()))
        if more[0].remedy is Remedy.REDUCE_ONLY:  # An exit needs no stop, leverage or waiting.
            steps = {slot: step for slot, step in steps.items() if slot in ("usd", "price")}
        steps |= {_slot(step): step for step in more}
    return NOTHING


async def _still_needed(order: OrderRequest, preview: Preview) -> list[Step]:
    try:
        refused = (await preview(order)).refused
    except TooSmall as small:
        return _steps(larger(small), order)
    except MandateError:
        return [NOTHING]
    return _steps(refused.would_pass, order) if refused else []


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


def _steps(way: WouldPass, order: OrderRequest) -> list[Step]:
    text = way.text.removesuffix("".join(f", and {step.text}" for step in way.also))
    if way.remedy is Remedy.REDUCE_ONLY and (order.stop_loss or order.take_profit):
        text += ", without `stop_loss` or `take_profit`"
    steps = (Step(way.remedy, text, way.value), *way.also)
    return [replace(step, text=_WIRE_FORMAT.sub("", step.text)) for step in steps]


def _joined(steps: list[Step]) -> WouldPass:
    text = ", and ".join(step.text for step in steps)
    return WouldPass(steps[0].remedy, text, steps[0].value, tuple(steps[1:]))
