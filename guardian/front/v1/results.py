"""Turns a recorded request into the API's answer, so that a retry gets the same answer."""

from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from account.shapes import is_error, itemise
from guardian.front.v1.answers import Attached, OrderResult, Problem
from guardian.request import NEVER_ARRIVED, Record
from journal.entries import RequestEntry
from mandate.actions import Order, assets_of, orders_of
from mandate.errors import MandateError, printable
from mandate.refusal import Refused, Remedy, Rule, WouldPass
from mandate.terms import plain
from venue.errors import VenueUnreachable

_STATUS = {
    **{rule.value: 403 for rule in Rule},
    "malformed": 400,
    "unauthorized": 401,
    "foreign-origin": 403,
    "not-found": 404,
    "wrong-method": 405,
    "too-large": 413,
    "rate-limited": 429,
    "venue-unreachable": 502,
    "outcome-unknown": 504,
}
STATUSES = sorted({*_STATUS.values(), 409})
_NEEDS_A_FULL_FILL = "the order filled only in part, so this was not placed; set it on the position"


class ApiError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(f"{problem.code}: {problem.message}")
        self.problem = problem
        self.status = _STATUS.get(problem.code, 409)


def from_error(error: MandateError, *, sent: bool = False) -> ApiError:
    rule = Rule(error.code) if error.code in set(Rule) else None
    hint = "try again later" if isinstance(error, VenueUnreachable) else error.hint
    sent = sent or error.code == "outcome-unknown"
    return ApiError(
        Problem(code=error.code, message=error.message, hint=hint, sent=sent, rule=rule)
    )


def from_refusal(refused: Refused) -> ApiError:
    way = refused.would_pass
    # A retry with the same Idempotency-Key would always get this same refusal.
    again = "" if way.remedy is Remedy.NOTHING else ", with a new Idempotency-Key"
    problem = Problem(
        code=refused.rule.value,
        message=refused.message,
        hint=f"what would pass: {way.text}{again}",
        sent=False,
        rule=refused.rule,
        limit=tidy(refused.limit),
        source=refused.source,
        used=tidy(refused.used),
        asked=tidy(refused.asked),
        would_pass=_tidy_way(way),
    )
    return ApiError(problem)


def with_way_out(error: ApiError, way: WouldPass) -> ApiError:
    error.problem.hint, error.problem.would_pass = f"what would pass: {way.text}", _tidy_way(way)
    return error


def rejection(status: Any, hint: str = "nothing changed; read the state again") -> ApiError:
    message = f"the venue says: {error_text(status)}"
    return from_error(MandateError("venue-rejected", message, hint), sent=True)


def error_text(status: Any) -> str | None:
    return printable(str(status["error"])) if is_error(status) else None


def _tidy_way(way: WouldPass) -> WouldPass:
    also = tuple(replace(step, value=tidy(step.value)) for step in way.also)
    return replace(way, value=tidy(way.value), also=also)


def tidy(number: Any) -> Any:
    return None if number is None else Decimal(plain(Decimal(number)))


def statuses_of(record: Record) -> list[Any]:
    """The venue's status for each item. Raises unless the first was accepted."""
    if is_error((statuses := each_status(record))[0]):
        raise rejection(statuses[0])
    return statuses


def each_status(record: Record) -> list[Any]:
    """The venue's status for each item. Raises if the venue is not known to have answered."""
    if record.request.refused:
        raise from_refusal(record.request.refused)
    answer, outcome = record.reply(), record.answer.outcome if record.answer else "unknown"
    if outcome == "unknown":
        hint = "send the same request with the same Idempotency-Key; never a new key"
        if record.request.approved and record.request.approved.is_exit:
            hint = "this opens nothing: read the state, and if needed send it with a new key"
        error = MandateError("outcome-unknown", "the venue's answer was lost", hint)
        raise from_error(error)
    if (outcome == "not-sent" and answer.status == "err") or answer.response == NEVER_ARRIVED:
        code, _, message = str(answer.response).partition(": ")
        error = MandateError(code, message, "try again later, with a new Idempotency-Key")
        raise from_error(error, sent=outcome != "not-sent")
    return itemise(answer, len(assets_of(record.request.action)))


def order_result(entry: RequestEntry, statuses: list[Any] | None) -> OrderResult:
    """Without `statuses`, a preview."""
    order, *exits = orders_of(entry.action)
    market = entry.situation.markets[order.asset]
    result = OrderResult(
        status="accepted" if statuses else "preview",
        sent=bool(statuses),
        market=market.name if market else "",
        side="buy" if order.is_buy else "sell",
        price=order.price,
        size=order.size,
        counted_usd=tidy(entry.usage().notional_usd),
        oid=None,
        cloid=order.cloid if statuses else None,
        filled_size=None,
        average_price=None,
        attached=[],
    )
    match statuses:
        case [{"resting": {"oid": int(oid)}}, *_]:
            result.status, result.oid = "resting", oid
        case [{"filled": {"oid": int(oid), "totalSz": str(size), "avgPx": str(price)}}, *_]:
            result.status, result.oid = "filled", oid
            result.filled_size, result.average_price = size, price
    for index, child in enumerate(exits, 1):
        stop = stop_view(child, statuses[index] if statuses else None)
        result.attached.append(stop if statuses else replace(stop, cloid=None))
    if (filled := Decimal(result.filled_size or order.size)) < order.size:
        result.warnings.append(f"only {plain(filled)} of {order.size} filled; read the state")
        for stop in result.attached:
            stop.error = stop.error or _NEEDS_A_FULL_FILL
    return result


def stop_view(order: Order, status: Any) -> Attached:
    takes_profit = order.kind.trigger and order.kind.trigger.tpsl == "tp"
    return Attached(
        "take_profit" if takes_profit else "stop_loss",
        order.trigger_price,
        order.cloid,
        error_text(status),
    )
