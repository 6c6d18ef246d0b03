"""The parts of the venue's answers that we read. Other fields are ignored."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec

UnixMs = Annotated[int, msgspec.Meta(ge=0, lt=10**14)]
_ARRIVALS = ("deposit", "rewardsClaim", "spotGenesis", "vaultLeaderCommission")


class _Shape(msgspec.Struct, frozen=True, rename="camel"):
    def __post_init__(self) -> None:
        for value in msgspec.structs.astuple(self):
            if isinstance(value, Decimal) and not (value.is_finite() and value.adjusted() < 24):
                raise ValueError("a number is out of range")


class Agent(_Shape, frozen=True):
    name: str
    address: str
    valid_until: UnixMs | None = None


class Role(_Shape, frozen=True):
    role: str
    data: dict[str, Any] = {}


class Dex(_Shape, frozen=True):
    name: str


class Listing(_Shape, frozen=True):
    name: str
    sz_decimals: Annotated[int, msgspec.Meta(ge=0, le=12)]
    max_leverage: int
    is_delisted: bool = False
    only_isolated: bool = False


class Meta(_Shape, frozen=True):
    universe: list[Listing]
    collateral_token: int | None = None


class AssetContext(_Shape, frozen=True):
    mark_px: Decimal | None = None
    funding: Decimal | None = None  # The rate for one hour.
    prev_day_px: Decimal | None = None


class Level(_Shape, frozen=True):
    px: Decimal


class ExchangeStatus(_Shape, frozen=True):
    time: UnixMs


class Book(_Shape, frozen=True):
    levels: tuple[list[Level], list[Level]]  # Bids and asks, the best first.
    time: UnixMs = 0


class VenueCandle(_Shape, frozen=True):
    t: UnixMs
    o: Decimal
    h: Decimal
    low: Decimal = msgspec.field(name="l")
    c: Decimal
    v: Decimal


class LeverageSetting(_Shape, frozen=True):
    type: Literal["cross", "isolated"]
    value: int


class AssetData(_Shape, frozen=True):
    coin: str
    leverage: LeverageSetting
    mark_px: Decimal | None = None  # The feed's documented shape has none.


class Position(_Shape, frozen=True):
    coin: str
    szi: Decimal
    leverage: LeverageSetting
    unrealized_pnl: Decimal
    position_value: Decimal
    entry_px: Decimal | None = None
    liquidation_px: Decimal | None = None

    @property
    def mark(self) -> Decimal:
        return self.position_value / abs(self.szi)

    @property
    def cost_usd(self) -> Decimal:
        """What the position cost at its entry price. It is negative for a short."""
        return self.position_value.copy_sign(self.szi) - self.unrealized_pnl


class AssetPosition(_Shape, frozen=True):
    position: Position


class MarginSummary(_Shape, frozen=True):
    account_value: Decimal


class AccountState(_Shape, frozen=True):
    asset_positions: list[AssetPosition]
    margin_summary: MarginSummary
    time: UnixMs | None = None  # The feed's documented shape has none.

    @property
    def positions(self) -> dict[str, Position]:
        return {
            held.position.coin: held.position for held in self.asset_positions if held.position.szi
        }


class SpotBalance(_Shape, frozen=True):
    coin: str
    total: Decimal


class SpotState(_Shape, frozen=True):
    balances: list[SpotBalance]


class VenueOrder(_Shape, frozen=True):
    coin: str
    side: Literal["A", "B"]
    limit_px: Decimal
    sz: Decimal  # What is left of it.
    oid: int
    timestamp: UnixMs
    orig_sz: Decimal | None = None
    cloid: str | None = None
    reduce_only: bool = False
    is_trigger: bool = False
    trigger_px: Decimal | None = None
    order_type: str = ""  # Such as "Stop Market". The feed leaves it out.

    @property
    def tpsl(self) -> Literal["tp", "sl"] | None:
        if self.order_type.startswith("Take Profit"):
            return "tp"
        return "sl" if self.order_type.startswith("Stop") else None


class OrderUpdate(_Shape, frozen=True):
    order: VenueOrder
    status: str
    status_timestamp: UnixMs

    @property
    def is_live(self) -> bool:
        return self.status in ("open", "triggered")


class OrderLookup(_Shape, frozen=True):
    status: Literal["order", "unknownOid"]
    order: OrderUpdate | None = None


class Liquidation(_Shape, frozen=True):
    liquidated_user: str | None = None  # The other side of the trade is told of it too.


class Fill(_Shape, frozen=True):
    coin: str
    px: Decimal
    sz: Decimal
    side: Literal["A", "B"]
    time: UnixMs
    closed_pnl: Decimal
    fee: Decimal
    oid: int
    tid: int | None = None
    fee_token: str = "USDC"
    cloid: str | None = None
    builder_fee: Decimal | None = None
    dir: str = ""
    start_position: Decimal | None = None
    liquidation: Liquidation | None = None

    @property
    def is_perp(self) -> bool:
        return not (self.coin.startswith(("@", "#")) or "/" in self.coin)

    @property
    def change(self) -> Decimal:
        return self.sz if self.side == "B" else -self.sz

    def liquidated(self, account: str) -> bool:
        cause = self.liquidation
        return cause is not None and (cause.liquidated_user or account).lower() == account.lower()

    @property
    def loss_usd(self) -> Decimal:
        """The fee less the closed PnL. A spot buy pays its fee in the token bought."""
        paid_in_kind = not self.is_perp and self.side == "B" and self.fee_token != "USDC"
        return (self.fee * self.px if paid_in_kind else self.fee) - self.closed_pnl


class TwapSlice(_Shape, frozen=True):
    fill: Fill

    @property
    def time(self) -> int:
        return self.fill.time


class Payment(_Shape, frozen=True):
    coin: str
    usdc: Decimal  # Negative if the account paid.


class Funding(_Shape, frozen=True):
    time: UnixMs
    delta: Payment


class Allowance(_Shape, frozen=True):
    n_requests_used: int
    n_requests_cap: int


class LedgerUpdate(_Shape, frozen=True):
    time: UnixMs
    hash: str
    delta: dict[str, Any]

    def is_from_outside(self, accounts: Collection[str]) -> bool:
        """Whether it is a payment that someone else made to one of these accounts."""
        kind, sender, receiver = (str(self.delta.get(n)) for n in ("type", "user", "destination"))
        if kind == "subAccountTransfer":  # An agent key can sign it, in either direction.
            return False
        is_paid_in = receiver.lower() in accounts and sender.lower() not in accounts
        return kind in _ARRIVALS or is_paid_in


class Answer(_Shape, frozen=True):
    """What `/exchange` says. With `err`, `response` is the venue's text."""

    status: Literal["ok", "err"]
    response: Any

    def says(self, *parts: str) -> bool:
        """Whether it refuses the whole action with a text that holds one of these."""
        return self.status == "err" and any(part in str(self.response) for part in parts)

    def statuses(self) -> list[Any]:
        """One item for each order or cancel, or none if the answer is not itemised."""
        data = self.response.get("data") if isinstance(self.response, dict) else None
        found = data.get("statuses") if isinstance(data, dict) else None
        return found if isinstance(found, list) else []


DONE = Answer("ok", {"type": "default"})
# The venue's own words, by which bots know that there is nothing left for them to cancel.
NO_SUCH_ORDER = "Order was never placed, already canceled, or filled."
