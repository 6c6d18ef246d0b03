"""What the API gives. These types make the answers' half of `/openapi.json`."""

from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from guardian.front.v1.schemas import Mode, Side
from mandate.narrowing import Source
from mandate.refusal import Rule, WouldPass

OrderKind = Literal["limit", "stop_loss", "take_profit", "trigger", "unknown"]
Cause = Literal[
    "order",
    "stop_loss",
    "take_profit",
    "backstop",
    "close_out",
    "flatten",
    "liquidation",
    "other_client",
    "outside",
]
LossAtStop = Annotated[
    Decimal | None,
    Meta(
        description="From the entry to the stop-loss, before fees and slippage. It is negative if"
        " the stop keeps a gain, and null unless a stop-loss covers all of it."
    ),
]
Warnings = Annotated[list[str], Meta(description="Read these before you go on.")]
Outcome = Annotated[Literal["done", "partial"], Meta(description="If partial, see `warnings`.")]
AwaitsFill = Annotated[
    bool, Meta(description="Whether it is a stop that cannot fire until its opening is filled.")
]
Cancelled = Annotated[list[int | str], Meta(description="The oid or cloid of each.")]


class Problem(msgspec.Struct, kw_only=True):
    code: str
    message: str
    hint: str
    sent: Annotated[bool, Meta(description="Whether anything may have reached the venue.")]
    rule: Rule | None = None
    limit: Decimal | None = None
    source: Source | None = None
    used: Decimal | None = None
    asked: Decimal | None = None
    would_pass: WouldPass | None = None


class Failure(msgspec.Struct):
    error: Problem


class Reason(msgspec.Struct):
    code: str
    message: str


class Health(msgspec.Struct):
    can_trade: Annotated[bool, Meta(description="Whether an opening could pass now.")]
    reasons: list[Reason]
    warning: str | None
    now: str


class LimitInForce(msgspec.Struct):
    value: str
    source: Source


class Headroom(msgspec.Struct, kw_only=True):
    orders: int
    notional_usd: Decimal
    position_usd: Annotated[Decimal, Meta(description="What the largest position may grow by.")]
    loss_usd: Annotated[Decimal | None, Meta(description="Null with no limit or no reading.")]
    resets_at: str
    term_loss_usd: Annotated[
        Decimal | None,
        Meta(description="What is left of `max-loss`, which never resets. Null likewise."),
    ]
    loss_limit_opening_usd: Annotated[
        Decimal | None, Meta(description="A larger opening is refused as `loss-limit-too-near`.")
    ]


class MarketView(msgspec.Struct, kw_only=True):
    """A reading that is not fresh is null."""

    mark: Decimal | None
    leverage: int | None
    mode: Mode | None
    size_decimals: int
    equity_usd: Annotated[Decimal, Meta(description="The balance that backs an order here.")]
    max_buy_usd: Annotated[Decimal, Meta(description="The largest market buy within every limit.")]
    max_sell_usd: Decimal


class PositionView(msgspec.Struct, kw_only=True):
    market: str
    side: Literal["long", "short"]
    size: Decimal
    entry_price: Decimal | None
    unrealized_pnl_usd: Decimal
    liquidation_price: Decimal | None
    stop_price: Annotated[Decimal | None, Meta(description="Of the stop-loss that fires first.")]
    loss_at_stop_usd: LossAtStop
    backstop_price: Annotated[
        Decimal | None,
        Meta(description="Where the owner's loss limit closes it. You cannot move it."),
    ]
    loss_at_backstop_usd: Decimal | None
    warnings: Warnings


class ClosedPosition(msgspec.Struct, kw_only=True):
    market: str
    side: Literal["long", "short"]
    at: str
    price: Annotated[Decimal, Meta(description="Of its last fill.")]
    cause: Cause
    closed_by: Annotated[str, Meta(description="The cause in words.")]


class OpenOrder(msgspec.Struct, kw_only=True):
    status: Annotated[str, Meta(description="The venue's word: open, filled, canceled, ...")]
    market: str
    kind: Annotated[OrderKind, Meta(description="`trigger` and `unknown` may be stop-losses.")]
    client: Annotated[str | None, Meta(description="Null unless it went through this guardian.")]
    side: Side
    trigger_price: Decimal | None
    price: Annotated[Decimal, Meta(description="The worst price at which it may fill.")]
    size: Annotated[Decimal, Meta(description="What is left of it.")]
    whole_position: Annotated[bool, Meta(description="Whether its size follows the position's.")]
    awaits_fill: AwaitsFill
    reduce_only: bool
    oid: int
    cloid: str | None


Resting = Annotated[list[OpenOrder], Meta(description="All that rests in this market afterwards.")]


class OrderView(OpenOrder, kw_only=True):
    filled_size: Annotated[Decimal, Meta(description="Of an exit, only the fills that are known.")]
    average_price: Annotated[Decimal | None, Meta(description="Null until its fills are known.")]


class State(msgspec.Struct, kw_only=True):
    now: str
    client: str
    account: str
    network: str
    can_trade: bool
    reasons: list[Reason]
    warning: str | None
    expires_at: str
    days_left: int
    limits: dict[str, LimitInForce]
    headroom: Headroom
    requests_per_minute: int | None
    equity_usd: Annotated[Decimal, Meta(description="On the first dex of the caller's markets.")]
    profit_usd: Annotated[
        Decimal | None,
        Meta(description="What `max-loss` counts, over the counted markets. Null with no reading."),
    ]
    positions: list[PositionView]
    closed_positions: Annotated[list[ClosedPosition], Meta(description="The last in each market.")]
    open_orders: list[OpenOrder]
    markets: dict[str, MarketView]


class Attached(msgspec.Struct, kw_only=True):
    kind: Literal["take_profit", "stop_loss"]
    trigger_price: Decimal | None
    size: Annotated[Decimal | None, Meta(description="Null for the whole position.")]
    awaits_fill: AwaitsFill = False
    cloid: str | None
    error: Annotated[str | None, Meta(description="Set if this one was not placed.")]


class OrderResult(msgspec.Struct, kw_only=True):
    status: Literal["preview", "filled", "resting", "accepted"]
    sent: bool
    market: str
    side: Side
    filled_size: str | None = None
    average_price: Annotated[str | None, Meta(description="The price that was paid.")] = None
    loss_at_stop_usd: LossAtStop = None
    size: Decimal
    price: Annotated[Decimal, Meta(description="The worst price at which it may fill.")]
    counted_usd: Annotated[Decimal, Meta(description="What it takes from today's headroom.")]
    oid: int | None
    cloid: str | None
    attached: list[Attached]
    warnings: Warnings = []


class CloseResult(OrderResult, kw_only=True):
    closed_pnl_usd: Annotated[
        Decimal | None, Meta(description="What it made, before fees. If null, the fills say.")
    ]
    resting: Resting


class StopsResult(msgspec.Struct, kw_only=True):
    status: Outcome
    sent: bool = True
    market: str
    stops: list[Attached]
    loss_at_stop_usd: LossAtStop
    cancelled: Cancelled
    resting: Resting
    warnings: Warnings


class CancelResult(msgspec.Struct, kw_only=True):
    status: Outcome
    sent: bool
    cancelled: Cancelled
    warnings: Warnings


class Frozen(msgspec.Struct):
    status: Literal["frozen"]
    client: str
    warnings: Warnings


class Candle(msgspec.Struct):
    at: Annotated[str, Meta(description="When it began.")]
    open: Decimal
    high: Decimal
    low: Decimal
    close: Decimal
    volume: Annotated[Decimal, Meta(description="In coins.")]


class Market(msgspec.Struct, kw_only=True):
    market: str
    now: str
    allowed: Annotated[bool, Meta(description="Whether it is among the caller's markets.")]
    mark: Decimal
    bid: Decimal | None
    ask: Decimal | None
    funding_percent_per_hour: Annotated[Decimal | None, Meta(description="Longs pay if above 0.")]
    change_24h_percent: Decimal | None
    lot: Annotated[Decimal, Meta(description="Sizes are rounded down to a multiple of this.")]
    least_order_usd: Annotated[Decimal, Meta(description="For a market order, on either side.")]
    least_order_size: Decimal
    candles: Annotated[list[Candle], Meta(description="Oldest first. The last is under way.")]
    warnings: Warnings


class FillView(msgspec.Struct, kw_only=True):
    at: str
    market: str
    cause: Cause
    side: Side
    size: Decimal
    price: Decimal
    fee_usd: Decimal
    closed_pnl_usd: Annotated[Decimal, Meta(description="Before the fee.")]
    oid: int
    cloid: str | None


class FillsPage(msgspec.Struct):
    fills: Annotated[list[FillView], Meta(description="Newest first.")]
    more: Annotated[bool, Meta(description="Whether older fills in these hours may be left out.")]


class Done(msgspec.Struct):
    status: Literal["done"] = "done"
    sent: bool = True


class CancelledOne(Done):
    warnings: Warnings = []


class JournalItem(msgspec.Struct):
    seq: int
    at: str
    idempotency_key: str | None
    request: Any
    refused: str | None
    answer: Any


class JournalPage(msgspec.Struct):
    entries: Annotated[list[JournalItem], Meta(description="Newest first.")]
