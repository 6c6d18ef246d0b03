"""Hands a call's action to the same pipeline, verdict and journal as `/exchange`."""

from collections.abc import Callable
from decimal import Decimal

import msgspec

from guardian.front.v1.call import REPLAYED, Call
from guardian.request import Record, Request
from mandate.actions import Action
from mandate.errors import MandateError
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


def mark_for_sizing(
    call: Call, market: str, otherwise: Decimal = Decimal(0), *, closes: bool = False
) -> Decimal:
    """An opening sized at an old mark is refused by the verdict. An exit must go out regardless."""
    account = call.access.account
    if mark := (closes and account.exit_mark(market)) or account.last_mark(market) or otherwise:
        return mark
    raise MandateError(Rule.STALE_DATA, f"no mark for {market}", "try again later")
