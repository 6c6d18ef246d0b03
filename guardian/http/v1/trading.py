"""The routes that act. Each goes through the same pipeline, verdict and journal as `/exchange`."""

import asyncio
from collections.abc import Callable
from decimal import Decimal

import msgspec
from msgspec import UNSET

from guardian.account.state import FETCH_SECONDS, Kind
from guardian.http.v1.answers import Done, OrderResult
from guardian.http.v1.call import Call
from guardian.http.v1.results import from_refusal, order_result, statuses_of
from guardian.http.v1.schemas import (
    CloseRequest,
    LeverageRequest,
    OrderRequest,
    Side,
)
from guardian.http.v1.sizing import build_order
from guardian.http.v1.views import order_name, venue_order
from guardian.request import Record, Request
from mandate.actions import Action, ByCloid, ByOid, Cancel, CancelByCloid, UpdateLeverage
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.refusal import Rule
from mandate.terms import plain
from venue.catalog import Perp

_EXIT_FETCH_SECONDS = 1  # An exit goes out after this long, on what is known by then.


async def place(call: Call) -> OrderResult:
    asked: OrderRequest = call.body
    await _fetch_mark(
        call, asked.market, _EXIT_FETCH_SECONDS if asked.reduce_only else FETCH_SECONDS
    )
    request = _request(call, lambda: _build(call, asked))
    if call.query.preview == "true":
        entry = await call.access.preview(request)
        if entry.refused:
            raise from_refusal(entry.refused)
        return order_result(entry, None)
    record = await _submit(call, request)
    return order_result(record.request, statuses_of(record))


async def close(call: Call) -> OrderResult:
    asked: CloseRequest = call.body

    def build() -> Action:
        name = _perp(call, asked.market).name
        if not (size := call.access.account.likely_size(name)):
            # A caller that is told "no position" stops trying to close, so that answer needs a
            # fresh reading.
            if not current:
                hint = "try again, or send a reduce-only order with a size"
                raise MandateError(Rule.STALE_DATA, "no fresh reading of the position", hint)
            raise MandateError("no-position", f"there is no position in {name}", "nothing to do")
        side: Side = "sell" if size > 0 else "buy"
        return _build(
            call, OrderRequest(name, side, size=plain(abs(size) * asked.share), reduce_only=True)
        )

    current = False
    if perp := _find(call, asked.market):
        positions = call.access.fetch_positions(
            dex_of(perp.name), call.access.account.clock.elapsed(), _EXIT_FETCH_SECONDS
        )
        current, _ = await asyncio.gather(
            positions, _fetch_mark(call, perp.name, _EXIT_FETCH_SECONDS)
        )
    record = await _submit(call, _request(call, build))
    return order_result(record.request, statuses_of(record))


async def cancel(call: Call) -> Done:
    # The venue is asked last: a flood of queries may have spent the share that pays for that.
    orders, name = call.access.account.orders, order_name(call)
    known = orders.find(name) or next((o for o in orders.doubted if o.cloid == name), None)
    order = known or (await venue_order(call)).order

    def build() -> Action:
        asset = _perp(call, order.coin).asset
        if order.oid is None:  # The venue's answer gives an attached exit no oid.
            return CancelByCloid((ByCloid(asset, str(name)),))
        return Cancel((ByOid(asset, order.oid),))

    statuses_of(await _submit(call, _request(call, build)))
    return Done()


async def set_leverage(call: Call) -> Done:
    asked: LeverageRequest = call.body
    leverages, perp = call.access.account.leverages, _find(call, asked.market)
    if perp and asked.mode is UNSET and perp.name not in leverages:
        await call.access.fetch([(Kind.LEVERAGE, perp.name)], FETCH_SECONDS)

    def build() -> Action:
        perp = _perp(call, asked.market)
        if asked.mode is not UNSET:
            return UpdateLeverage(perp.asset, asked.mode == "cross", asked.leverage)
        if perp.name not in leverages:
            raise MandateError(Rule.STALE_DATA, "the margin mode is unknown", "give `mode`")
        return UpdateLeverage(perp.asset, leverages[perp.name].is_cross, asked.leverage)

    statuses_of(record := await _submit(call, _request(call, build)))
    return Done(sent=record.answer is None or record.answer.outcome != "not-sent")


def _request(call: Call, build: Callable[[], Action]) -> Request:
    terms = call.access.terms()
    return Request(
        client=call.client,
        asked=msgspec.json.encode({"route": call.route, "body": call.body}),
        build=build,
        vault_address=None if terms.account == terms.owner else terms.account,
        idempotency_key=call.key and call.ledger_key(call.key),
    )


async def _submit(call: Call, request: Request) -> Record:
    record = await call.access.submit(request)
    if bytes(record.request.request) != request.asked:
        message = "this Idempotency-Key was used for another request"
        raise MandateError("key-reused", message, "a new request takes a new key")
    return record


def _build(call: Call, asked: OrderRequest) -> Action:
    perp, account = _perp(call, asked.market), call.access.account
    # An opening sized at an old mark is refused by the verdict. An exit has to go out regardless.
    mark = account.last_mark(perp.name) or Decimal(asked.price or 0)
    if not mark:
        raise MandateError(Rule.STALE_DATA, f"no mark for {perp.name}", "try again later")
    slippage, _ = call.access.limits(call.client).narrowest["max_slippage_percent"]
    return build_order(asked, perp, mark, slippage)


async def _fetch_mark(call: Call, market: str, seconds: float) -> None:
    if (perp := _find(call, market)) and call.access.account.mark(perp.name) is None:
        await call.access.fetch([(Kind.MARK, dex_of(perp.name))], seconds)


def _find(call: Call, market: str) -> Perp | None:
    catalog = call.access.account.catalog
    return catalog.by_name.get(market) if catalog else None


def _perp(call: Call, market: str) -> Perp:
    if perp := _find(call, market):
        return perp
    if call.access.account.catalog is None:
        raise MandateError(Rule.STALE_DATA, "no list of markets yet", "try again later")
    hint = "use a name from /v1/state, exactly as it is spelled there"
    raise MandateError(Rule.MARKET_NOT_ALLOWED, f"{market} is not among the markets", hint)
