"""What the venue's answer says of each order or cancel in an action."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

from account.shapes import Answer, itemise


class Status(msgspec.Struct, frozen=True):
    # "taken" is a word with no order id, such as `waitingForTrigger`, or a cancel's `success`.
    kind: Literal["error", "resting", "filled", "taken", "unknown"]
    text: str = ""  # The error, or that word.
    oid: int | None = None
    size: Decimal = Decimal(0)  # What has filled.
    price: Decimal | None = None  # The average price of that.


def statuses_of(answer: Answer, count: int) -> list[Status]:
    """One for each of `count` items."""
    return [_decode(status) for status in itemise(answer, count)]


def _decode(status: Any) -> Status:
    match status:
        case {"error": error}:
            return Status("error", str(error))
        case {"resting": {"oid": int(oid)}}:
            return Status("resting", oid=oid)
        case {"filled": {"oid": int(oid), "totalSz": str(text)}} if _is_number(text):
            price = str(status["filled"].get("avgPx"))
            average = Decimal(price) if _is_number(price) else None
            return Status("filled", oid=oid, size=Decimal(text), price=average)
        case str(word):
            return Status("taken", word)
    return Status("unknown")


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
