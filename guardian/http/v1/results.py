"""Turns a recorded request into the API's answer, so that a retry gets the same answer."""

from decimal import Decimal
from typing import Any

from guardian.http.v1.answers import Attached, OrderResult, Problem
from guardian.journal.entries import RequestEntry
from guardian.request import NEVER_ARRIVED, Record
from mandate.actions import assets_of, orders_of
from mandate.errors import MandateError, printable
from mandate.refusal import Refused, Remedy, Rule, WouldPass
from mandate.terms import plain
from venue.errors import VenueUnreachable
from venue.shapes import is_error, itemise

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


class ApiError(Exception):
    def __init__(self, problem: Problem) -> None:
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
        would_pass=WouldPass(way.remedy, way.text, tidy(way.value)),
    )
    return ApiError(problem)


def tidy(number: Any) -> Any:
    return None if number is None else Decimal(plain(Decimal(number)))


def statuses_of(record: Record) -> list[Any]:
    """The venue's status for each item. Raises unless the first was accepted."""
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
    statuses = itemise(answer, len(assets_of(record.request.action)))
    if is_error(statuses[0]):
        message = f"the venue says: {printable(str(statuses[0]['error']))}"
        error = MandateError("venue-rejected", message, "nothing changed; read the state again")
        raise from_error(error, sent=True)
    return statuses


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
        status: Any = statuses[index] if statuses else None
        takes_profit = child.kind.trigger and child.kind.trigger.tpsl == "tp"
        result.attached.append(
            Attached(
                "take_profit" if takes_profit else "stop_loss",
                child.trigger_price,
                child.cloid if statuses else None,
                printable(str(status["error"])) if is_error(status) else None,
            )
        )
    return result
