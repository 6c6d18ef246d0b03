"""How an account is stored. These types are the format, and `account` may rename its own fields.

A field with a default is one that version 1 lacks.
"""

from decimal import Decimal
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from account.shapes import Fill
from mandate.situation import Usage

T = TypeVar("T")
_ZERO = Decimal(0)


class Order(Struct, kw_only=True):
    coin: str
    is_buy: bool
    price: Decimal
    size: Decimal
    trigger_price: Decimal | None
    reduce_only: bool
    cloid: str | None
    since_ms: int
    tpsl: Literal["tp", "sl"] | None = None
    oid: int | None
    client: str | None
    place: tuple[int, int] | None
    expires_ms: int | None
    is_attached: bool = False
    may_share_cloid: bool = False
    is_recalled: bool = False
    left: Decimal
    most: Decimal
    filled: Decimal
    shown: Decimal
    progress: list[tuple[int, Decimal]]
    ended_ms: int | None
    status: str | None
    expected_price: Decimal | None = None
    answered_price: Decimal | None = None
    heard: Decimal
    heard_usd: Decimal
    heard_ms: int


class Reading(Struct):
    at_ms: int
    size: Decimal
    cost_usd: Decimal
    mark: Decimal
    low: Decimal
    high: Decimal


class Explained(Struct):
    at_ms: int
    size: Decimal | None
    cost_usd: Decimal
    mark: Decimal | None
    later_fills: list[Fill]  # As the venue gave them.
    doubted_ms: int | None
    unexplained: list[Reading] = []


class Gap(Struct):
    coin: str
    from_ms: int
    to_ms: int
    size: Decimal
    loss_usd: Decimal
    doubt_usd: Decimal = _ZERO


class Trades(Struct):
    size: Decimal
    cash_usd: Decimal
    doubt_usd: Decimal


class Fills(Struct, kw_only=True):
    counted_from_ms: int | None
    read_to_ms: dict[str, int]
    counted: dict[str, int]
    loss_by_day: dict[int, Decimal]
    realised_usd: dict[str, Decimal]
    doubt_usd: dict[str, Decimal] = {}
    first_reading_ms: dict[str, int]
    last_reading_ms: dict[str, int]
    markets: dict[str, Explained]
    gaps: list[Gap]
    trades_by_day: dict[int, dict[str, Trades]] = {}
    midnight_prices: dict[int, dict[str, Decimal]] = {}


class Markets(Struct):
    names: frozenset[str]
    whole_dexes: frozenset[str]


class Baseline(Struct):
    markets: Markets
    at_ms: int
    result_usd: Decimal
    doubt_usd: Decimal = _ZERO


class Profit(Struct, kw_only=True):
    agent: str
    fresh_nonce: int = 0
    lost_ms: int = 0
    restored_ms: int = 0
    baselines: list[Baseline]
    carried_usd: Decimal = _ZERO
    forgone_usd: Decimal = _ZERO
    funding_usd: Decimal
    funding_by_day: dict[int, Decimal] = {}
    funding_read_ms: int
    funding_counted: dict[str, int]
    profit_usd: Decimal
    day_profit_usd: Decimal = _ZERO
    worst_loss_usd: Decimal
    worst_daily_loss_usd: Decimal
    day: int
    worst_by_day: dict[int, tuple[Decimal, Decimal]] = {}
    earlier_day: tuple[int, Decimal] = (0, _ZERO)
    given_day: int | None = None
    day_start_usd: Decimal
    close_out: Literal["under-way", "done"] | None
    fired_ms: int = 0
    closed_at_usd: Decimal = _ZERO
    told: dict[str, str] = {}


class Count(Struct):
    seq: int | None
    orders: list[Order]
    fills: Fills
    filled_usd: dict[int, dict[str, Decimal]]
    profit: Profit
    newest_names: dict[str, list[int | str]] = {}
    stop_fills: dict[str, Fill] = {}


class Holdings(Struct):
    since_ms: int
    read_ms: dict[str, int]
    openers: dict[str, set[str]]
    owners: dict[str, Decimal]


class Perp(Struct):
    asset: int
    name: str
    size_decimals: int
    max_leverage: int
    usdc_collateral: bool
    delisted: bool


class Catalog(Struct):
    dexes: list[str]
    perps: dict[int, Perp]


class Handover(Struct, tag_field="format", tag="agent-mandate-count/1"):
    """The count that goes with a key to another computer."""

    account: str
    read_ms: int
    saved: Count
    usage: dict[int, dict[str, Usage]] = {}  # The openings of that day, by client.


def convert(value: object, kind: type[T]) -> T:
    """From a live value to its stored form, or back, field by field."""
    return msgspec.convert(value, kind, from_attributes=True)
