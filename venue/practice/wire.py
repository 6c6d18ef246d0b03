"""How the venue formats values, and its two kinds of error."""

from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct

Json = dict[str, Any]
Uint = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Number = Annotated[str, Meta(pattern=r"^[0-9]{1,15}(\.[0-9]{1,18})?\Z")]
HexAddress = Annotated[str, Meta(pattern=r"^(0x)?[0-9a-fA-F]{40}\Z")]
Cloid = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{32}\Z")]

ZERO = Decimal(0)
NOBODY = "0x" + "0" * 40
NO_HASH = "0x" + "0" * 64
MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,12}(\.[0-9]{1,8})?\Z")]
Chance = Annotated[float, Meta(ge=0, le=1)]
Delay = Annotated[int, Meta(ge=0, le=HOUR_MS)]
Interval = Annotated[int, Meta(ge=10, le=HOUR_MS)]


class Setting(Struct, forbid_unknown_fields=True, rename="camel"):
    """A part of a request to `/practice`."""


class Refused(Exception):
    """HTTP 200 with the venue's own error text."""


class WrongShape(Exception):
    """HTTP 422."""


def address(text: str) -> str:
    return "0x" + text[-40:].lower()


def shortest(number: str) -> str:
    """The one spelling of a price or size that the venue hashes."""
    whole, _, fraction = number.partition(".")
    return f"{int(whole)}.{fraction}".rstrip("0").rstrip(".")


def show(value: Decimal) -> str:
    """As `/info` prints a decimal: `100.0`, `0.5`."""
    text = f"{value:z.8f}".rstrip("0")
    return text + "0" if text.endswith(".") else text


def to_micros(usd: Decimal) -> Decimal:
    return Decimal(f"{usd:.6f}")
