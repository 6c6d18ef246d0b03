"""What the API takes. These types validate requests, and make `/openapi.json` and the MCP tools.

The MCP server imports this module, so it must import nothing that opens the home.
"""

import re
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from mandate.errors import MandateError, printable

MAX_REASON_CHARACTERS = 500
# A program prints a computed number with all its digits, and a small one with an exponent.
_AMOUNT = (
    r"^([1-9][0-9]{0,11}(\.[0-9]{0,99})?|0?\.0{0,99}[1-9][0-9]{0,99})"
    r"([eE](-[0-9]{1,2}|\+?0?[0-9]))?$"
)
_PERCENT = r"^(100(\.0{0,99})?|[1-9][0-9]?(\.[0-9]{0,99})?|0?\.0{0,99}[1-9][0-9]{0,99})$"
_MARKET = r"^[A-Za-z0-9:._-]{1,40}$"
_ORDER_ID = r"^([0-9]{1,18}|0x[0-9a-fA-F]{32})$"
_KEY = r"^[!-~]{1,128}$"
_IN_WORDS = {
    _AMOUNT: 'a decimal above zero, as a string such as "50" or "0.25", with no unit or comma',
    _PERCENT: 'a number above 0 and up to 100, such as "50", with no % sign',
    _MARKET: 'the name of a market, such as "BTC" or "xyz:TSLA"',
    _ORDER_ID: "an oid, which is a whole number, or a cloid, which is 0x and 32 hex digits",
    _KEY: "1 to 128 ASCII characters with no space",
}


def _about(description: str) -> Meta:
    return Meta(description=description)


Amount = Annotated[str, Meta(pattern=_AMOUNT)]
MarketName = Annotated[
    str,
    Meta(pattern=_MARKET, examples=["BTC"], description="The market, spelled as the state has it."),
]
OrderId = Annotated[str, Meta(pattern=_ORDER_ID, description="An oid or a cloid.")]
IdempotencyKey = Annotated[str, Meta(pattern=_KEY)]
Note = Annotated[
    str,
    Meta(
        max_length=MAX_REASON_CHARACTERS,
        description="Why you do this, in a sentence or two. The owner reads it in the journal.",
    ),
]
Side = Literal["buy", "sell"]
Mode = Literal["cross", "isolated"]
Interval = Literal["1m", "5m", "15m", "1h", "4h", "1d"]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            # Python's `$` lets a line break through.
            if name != "reason" and type(value) is str and value[-1:] == "\n":
                raise ValueError(f"`{name}` ends in a line break")


# A new field must default to UNSET. A retry is recognised by its body as journaled, and any other
# default would make a retry across an upgrade look like another request.
class OrderRequest(_Strict, frozen=True):
    """An order at the market, or with `price` a limit order that rests until cancelled."""

    market: MarketName
    side: Side
    size: Annotated[
        Amount | UnsetType,
        _about("In coins, as a decimal string. Give this or `usd`. It is rounded down to the lot."),
    ] = UNSET
    usd: Annotated[
        Amount | UnsetType,
        _about("The order's whole value in USD, not its margin. Give this or `size`."),
    ] = UNSET
    price: Annotated[
        Amount | UnsetType, _about("The limit price. Leave it out to trade at the market.")
    ] = UNSET
    reduce_only: Annotated[
        bool, _about("True if the order may only shrink a position. It is then an exit.")
    ] = False
    take_profit: Annotated[
        Amount | UnsetType, _about("The mark price at which this order's fill is closed in profit.")
    ] = UNSET
    stop_loss: Annotated[
        Amount | UnsetType, _about("The mark price at which this order's fill is closed at a loss.")
    ] = UNSET
    post_only: Annotated[
        bool | UnsetType,
        _about("True to have the venue reject the order if it would fill at once. Needs `price`."),
    ] = UNSET
    reason: Note | UnsetType = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.size is UNSET) == (self.usd is UNSET):
            raise ValueError("give either `size` or `usd`")
        if self.post_only and self.price is UNSET:
            raise ValueError("`post_only` needs a `price`")


class StopsRequest(_Strict, frozen=True):
    """Sets or moves your stops on the whole open position. One that you leave out stays."""

    market: MarketName
    stop_loss: Annotated[
        Amount | UnsetType,
        _about("The mark price that closes at a loss: under the mark if long, over it if short."),
    ] = UNSET
    take_profit: Annotated[
        Amount | UnsetType,
        _about("The mark price that closes in profit: over the mark if long, under it if short."),
    ] = UNSET
    reason: Note | UnsetType = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop_loss is UNSET and self.take_profit is UNSET:
            raise ValueError("give `stop_loss`, `take_profit` or both")


class CancelRequest(_Strict, frozen=True):
    """Cancels your resting openings, in one market or in all. Stops and other exits stay."""

    market: MarketName | UnsetType = UNSET


class CloseRequest(_Strict, frozen=True):
    """Closes a position at the market, or with `percent` a part of it."""

    market: MarketName
    percent: Annotated[
        Annotated[str, Meta(pattern=_PERCENT, examples=["50"])]
        | Annotated[float, Meta(gt=0, le=100)]
        | UnsetType,
        _about("How much of the position to close, above 0 and up to 100. The default is 100."),
    ] = UNSET
    reason: Note | UnsetType = UNSET

    @property
    def share(self) -> Decimal:
        return Decimal(str(self.percent or 100)).scaleb(-2, Context(rounding=ROUND_FLOOR))


class LeverageRequest(_Strict, frozen=True):
    """Without `mode`, the market keeps its margin mode."""

    market: MarketName
    leverage: Annotated[int, Meta(ge=1, le=1000, description="A whole number: 3 means 3x.")]
    mode: Annotated[Mode | UnsetType, _about("The margin mode. Leave it out to keep it.")] = UNSET


class FreezeRequest(_Strict, frozen=True):
    """Stops your own openings until the owner lifts the freeze. Your exits still pass."""

    reason: Note | UnsetType = UNSET


class NoQuery(_Strict, frozen=True):
    pass


class OrderQuery(_Strict, frozen=True):
    preview: Literal["true", "false"] = "false"


class MarketQuery(_Strict, frozen=True):
    candles: Annotated[
        int, Meta(ge=0, le=200, description="How many of the latest candles to include.")
    ] = 0
    interval: Annotated[Interval, _about("The length of one candle.")] = "1h"


class FillsQuery(_Strict, frozen=True):
    market: MarketName | UnsetType = UNSET
    limit: Annotated[int, Meta(ge=1, le=200, description="The most fills to list.")] = 50
    hours: Annotated[int, Meta(ge=1, le=720, description="How many hours to look back.")] = 24


class JournalQuery(_Strict, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    key: IdempotencyKey | UnsetType = UNSET


class KeyHeader(_Strict, frozen=True):
    key: IdempotencyKey = msgspec.field(name="Idempotency-Key")


class OrderPath(_Strict, frozen=True):
    id: OrderId


class MarketPath(_Strict, frozen=True):
    market: MarketName


T = TypeVar("T", bound=msgspec.Struct)


def convert(value: object, kind: type[T], what: str, *, strict: bool = True) -> T:
    """Validates `value`, or raises `malformed` with what the wrong field may be, in words."""
    try:
        return msgspec.convert(value, kind, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        fault = str(error)
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    fields, at = schema["properties"], re.search(r" - at `\$\.([\w-]+)`$", fault)
    if fault.startswith("Object contains unknown field"):
        hint = f"the fields are {', '.join(fields)}" if fields else "it takes no field"
        raise MandateError("malformed", f"{what}: {printable(fault, 240)}", hint)
    fault = f"`{at[1]}` must be {_in_words(fields[at[1]])}" if at else printable(fault, 240)
    hint = "correct that"
    if at and at[1] not in schema["required"]:
        hint = f"correct it, or leave `{at[1]}` out if you do not mean it; never invent a value"
    raise MandateError("malformed", f"{what}: {fault}", hint)


def _in_words(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return "one of " + ", ".join(f'"{choice}"' for choice in schema["enum"])
    if "pattern" in schema:
        return _IN_WORDS[schema["pattern"]]
    if "maxLength" in schema:
        return f"a text of {schema['maxLength']} characters at most"
    if "maximum" in schema:
        return f"a whole number from {schema['minimum']} to {schema['maximum']}, without quotes"
    return "true or false, without quotes"
