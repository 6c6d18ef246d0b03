"""What the venue's answer says of each order or cancel in an action."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

from account.shapes import Answer


class Status(msgspec.Struct, frozen=True):
    # "taken" is a word with no order id, such as `waitingForTrigger`, or a cancel's `success`.
    kind: Literal["error", "resting", "filled", "taken", "unknown"]
    text: str = ""  # The error, or that word.
    oid: int | None = None
    size: Decimal = Decimal(0)  # What has filled.
    price: Decimal | None = None  # The average price of that.
    raw: Any = None  # As the venue gave it, to show or pass on. None if it gave none.

    @property
    def error(self) -> str | None:
        return (self.text or "an error with no text") if self.kind == "error" else None


def statuses_of(answer: Answer, count: int | None = None) -> list[Status]:
    """One for each of `count` items. Without a count, all that the answer has, and one at least."""
    listed = [{"error": answer.response}] if answer.status == "err" else answer.statuses()
    found, count = list(map(_decode, listed)), max(len(listed), 1) if count is None else count
    # When early validation rejects a batch, the venue gives one error for all of it.
    if len(found) == 1 and found[0].error:
        return found * count
    return found if len(found) == count else [Status("unknown")] * count


def _decode(raw: Any) -> Status:
    match raw:
        case {"error": error}:
            return Status("error", str(error), raw=raw)
        case {"resting": {"oid": int(oid)}}:
            return Status("resting", oid=oid, raw=raw)
        case {"filled": {"oid": int(oid), "totalSz": str(text)}} if _is_number(text):
            price = str(raw["filled"].get("avgPx"))
            average = Decimal(price) if _is_number(price) else None
            return Status("filled", oid=oid, size=Decimal(text), price=average, raw=raw)
        case str(word):
            return Status("taken", word, raw=raw)
    return Status("unknown", raw=raw)


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
