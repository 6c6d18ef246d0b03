"""Hands a call's action to the same pipeline, verdict and journal as `/exchange`."""

import asyncio
from collections.abc import Callable
from decimal import Decimal

import msgspec

from guardian.http.v1.call import REPLAYED, Call
from guardian.request import Record, Request
from mandate.actions import Action
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.refusal import Rule

EXIT_FETCH_SECONDS = 1  # An exit goes out after this long, on what is known by then.


def request_of(call: Call, build: Callable[[], Action]) -> Request:
    terms = call.access.terms()
    return Request(
        client=call.client,
        asked=msgspec.json.encode({"route": call.route, "body": call.body}),
        build=build,
        vault_address=None if terms.account == terms.owner else terms.account,
        idempotency_key=call.key and call.ledger_key(call.key),
    )


def was_judged(call: Call) -> bool:
    return bool(call.key and call.access.record_of(call.ledger_key(call.key)))


async def submit(call: Call, build: Callable[[], Action]) -> Record:
    is_built, is_known = False, was_judged(call)

    def build_and_note() -> Action:
        nonlocal is_built
        is_built = True
        return build()

    record = await call.access.submit(request := request_of(call, build_and_note))
    if bytes(record.request.request) != request.asked:
        message = "this Idempotency-Key was used for another request"
        raise MandateError("key-reused", message, "a new request takes a new key")
    if is_known or not is_built:  # A repeat that waited for the first request is never built.
        call.reply_headers[REPLAYED] = "true"
    return record


async def read_position(call: Call, market: str) -> Callable[[], Decimal]:
    """Reads afresh. The result gives the size, negative if short, or raises if there is none."""
    account, is_current = call.access.account, False
    if perp := call.find_perp(market):
        is_current, _ = await asyncio.gather(
            call.access.fetch_positions_for_exit(dex_of(perp.name), EXIT_FETCH_SECONDS),
            call.fetch_mark(perp.name, EXIT_FETCH_SECONDS),
        )

    def size() -> Decimal:
        if held := account.likely_size(call.perp(market).name):
            return held
        # A caller that is told "no position" stops trying to exit, so that answer needs a fresh
        # reading.
        if not is_current:
            hint = "try again, or send a reduce-only order with a size"
            raise MandateError(Rule.STALE_DATA, "no fresh reading of the position", hint)
        hint = "nothing to do"
        own = (order for order in account.orders.unended() if order.client == call.client)
        if any(order.coin == market and not order.reduce_only for order in own):
            hint = "an opening of yours still rests there; cancel it if it is unwanted"
        raise MandateError("no-position", f"there is no position in {market}", hint)

    return size


def possible_positions(call: Call, market: str) -> list[Decimal]:
    """The largest long and short that orders may have built unseen. Empty if a reading is fresh."""
    account = call.access.account
    if account.has_fresh_position(market):
        return []
    sizes = (account.most_held(market, is_long=True), -account.most_held(market, is_long=False))
    return [size for size in sizes if size]


def mark_for_sizing(call: Call, market: str, otherwise: Decimal = Decimal(0)) -> Decimal:
    """An opening sized at an old mark is refused by the verdict. An exit must go out regardless."""
    if mark := call.access.account.last_mark(market) or otherwise:
        return mark
    raise MandateError(Rule.STALE_DATA, f"no mark for {market}", "try again later")
