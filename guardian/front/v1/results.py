"""Turns a recorded request into the API's answer, so that a retry gets the same answer."""

from decimal import ROUND_CEILING, Decimal
from typing import Any

from msgspec.structs import replace

from account.protection import loss_usd
from account.statuses import Status, statuses_of
from guardian.front.v1.answers import Attached, OrderResult, Problem
from guardian.request import NEVER_ARRIVED
from journal.entries import RequestEntry
from journal.records import Record
from mandate.actions import Order, assets_of, orders_of
from mandate.errors import MandateError, printable
from mandate.prices import entry_price
from mandate.refusal import NOT_HELD, Refused, Remedy, Rule, WouldPass
from mandate.terms import plain
from venue.errors import VenueUnreachable

HTTP_STATUS = {  # Any other code has 409.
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
_AFTER_REJECTION = {  # By a part of the venue's words.
    NOT_HELD: "there is no position on that side; read the state",
    "Insufficient margin": "nothing changed; only this market's own `equity_usd` backs an order",
}


class ApiError(MandateError):
    """An error that says more than its code, message and hint."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.code, f"{problem.code}: {problem.message}", problem.hint)
        self.problem = problem


def from_error(
    error: MandateError, *, sent: bool = False, way: WouldPass | None = None
) -> ApiError:
    problem = Problem(
        code=error.code,
        message=error.message,
        hint="try again later" if isinstance(error, VenueUnreachable) else error.hint,
        sent=sent or error.code == "outcome-unknown",
        rule=Rule(error.code) if error.code in set(Rule) else None,
    )
    if way:
        also = tuple(replace(step, value=tidy(step.value)) for step in way.also)
        problem.would_pass = replace(way, value=tidy(way.value), also=also)
        problem.hint = f"what would pass: {way.text}"
    return ApiError(problem)


def from_refusal(refused: Refused) -> ApiError:
    error = from_error(MandateError(refused.rule.value, refused.message), way=refused.would_pass)
    problem = error.problem
    problem.limit, problem.source = tidy(refused.limit), refused.source
    problem.used, problem.asked = tidy(refused.used), tidy(refused.asked)
    if refused.would_pass.remedy is not Remedy.NOTHING:  # The same key would get this refusal.
        problem.hint += ", with a new Idempotency-Key"
    return error


def rejection(status: Status, hint: str = "nothing changed; read the state again") -> ApiError:
    hint = next((then for said, then in _AFTER_REJECTION.items() if said in status.text), hint)
    message = f"the venue says: {error_text(status)}"
    return from_error(MandateError("venue-rejected", message, hint), sent=True)


def error_text(status: Status | None) -> str | None:
    return printable(status.error) if status and status.error else None


def tidy(number: Any) -> Any:
    return None if number is None else Decimal(plain(Decimal(number)))


def in_cents(usd: Decimal | None, rounding: str | None = None) -> Any:
    return None if usd is None else tidy(usd.quantize(Decimal("0.01"), rounding) + 0)


def as_loss(usd: Decimal | None) -> Any:
    """Rounded up, so that no loss reads as smaller than it is."""
    return in_cents(usd, ROUND_CEILING)


def accepted(record: Record) -> Status:
    """The venue's status for the first item. Raises unless that was accepted."""
    if (status := each_status(record)[0]).error:
        raise rejection(status)
    return status


def each_status(record: Record) -> list[Status]:
    """The venue's status for each item. Raises if the venue is not known to have answered."""
    if record.request.refused:
        raise from_refusal(record.request.refused)
    answer, outcome = record.reply(), record.answer.outcome if record.answer else "unknown"
    if outcome == "unknown":
        hint = "send the same request with the same Idempotency-Key; never a new key"
        if record.request.approved and record.request.approved.is_exit:
            hint = "this opens nothing: read the state, and if needed send it with a new key"
        raise from_error(MandateError("outcome-unknown", "the venue's answer was lost", hint))
    if (outcome == "not-sent" and answer.status == "err") or answer.response == NEVER_ARRIVED:
        code, _, message = str(answer.response).partition(": ")
        error = MandateError(code, message, "try again later, as a new request")
        raise from_error(error, sent=outcome != "not-sent")
    return statuses_of(answer, len(assets_of(record.request.action)))


def order_result(entry: RequestEntry, statuses: list[Status] | None) -> OrderResult:
    """Without `statuses`, a preview. Raises if the venue rejected the order."""
    order, *exits = orders_of(entry.action)
    market, first = entry.situation.markets[order.asset], statuses[0] if statuses else None
    if first and first.error:
        if "minimum value" in first.error and order.reduce_only:
            raise rejection(first, "nothing changed; close a larger part, or all of it")
        raise rejection(first)
    result = OrderResult(
        status="accepted" if first else "preview",
        sent=bool(first),
        market=market.name if market else "",
        side="buy" if order.is_buy else "sell",
        size=order.size,
        price=order.price,
        counted_usd=tidy(entry.usage().notional_usd),
        oid=first.oid if first else None,
        cloid=order.cloid if first else None,
        attached=[stop_view(o, statuses[i] if statuses else None) for i, o in enumerate(exits, 1)],
    )
    if first and first.kind == "resting":
        result.status = "resting"
        for stop in result.attached:
            stop.awaits_fill = not stop.error
    elif first and first.kind == "filled":
        result.status, result.filled_size = "filled", f"{first.size:f}"
        result.average_price = f"{first.price:f}" if first.price else None
        if first.size < order.size:
            filled = plain(first.size)
            result.warnings.append(f"only {filled} of {order.size} filled; read the state")
    return result


def entry_price_of(entry: RequestEntry, result: OrderResult) -> Decimal:
    """What was paid, or else where the mark will be when the order fills."""
    order = orders_of(entry.action)[0]
    market = entry.situation.markets[order.asset]
    mark = (market and market.mark) or order.price
    return Decimal(result.average_price or entry_price(order, mark))


def loss_at_stop(entry: RequestEntry, result: OrderResult) -> Any:
    stops = (each for each in result.attached if each.kind == "stop_loss" and not each.error)
    if (trigger := next((each.trigger_price for each in stops), None)) is None:
        return None
    size = Decimal(result.filled_size or 0) if result.status == "filled" else result.size
    size *= 1 if result.side == "buy" else -1
    return as_loss(loss_usd(size, entry_price_of(entry, result), trigger))


def stop_view(order: Order, status: Status | None) -> Attached:
    """Without a `status`, it is only previewed."""
    takes_profit = order.kind.trigger and order.kind.trigger.tpsl == "tp"
    return Attached(
        kind="take_profit" if takes_profit else "stop_loss",
        trigger_price=order.trigger_price,
        size=order.size or None,
        cloid=order.cloid if status else None,
        error=error_text(status),
    )
