"""What a report holds. Its JSON has these fields, and every amount in it is exact."""

from decimal import Decimal

import msgspec

from mandate.terms import iso_time

ZERO = Decimal(0)

# The journal's event for each loss limit. It is also the name of the note that tells of it.
LOSS_EVENTS = {"daily-loss-reached": "max_daily_loss_usd", "loss-limit-reached": "max_loss_usd"}


def day_of(time_ms: int) -> str:
    return iso_time(time_ms)[:10]


class Totals(msgspec.Struct, kw_only=True):
    profit_usd: Decimal = ZERO  # Closed PnL, less fees, plus funding.
    closed_pnl_usd: Decimal = ZERO
    fees_usd: Decimal = ZERO
    funding_usd: Decimal = ZERO  # Negative if the account paid.
    volume_usd: Decimal = ZERO
    fill_count: int = 0

    def add_fill(self, fill: "Trade", count: int = 1) -> None:
        self.profit_usd += fill.closed_pnl_usd - fill.fee_usd
        self.closed_pnl_usd += fill.closed_pnl_usd
        self.fees_usd += fill.fee_usd
        self.volume_usd += fill.size * fill.price
        self.fill_count += count

    def add_funding(self, usd: Decimal) -> None:
        self.profit_usd += usd
        self.funding_usd += usd


class Sender(msgspec.Struct, frozen=True):
    client: str | None = None
    reason: str | None = None
    cause: str | None = None


class Trade(msgspec.Struct, frozen=True, kw_only=True):
    """One fill, or one client's part of a fill that the guardian made for several."""

    time_ms: int
    market: str
    side: str
    size: Decimal
    price: Decimal
    fee_usd: Decimal
    closed_pnl_usd: Decimal
    direction: str  # In the venue's words, such as "Open Long".
    oid: int
    client: str | None  # None if the journal lacks the order, like `entry`.
    entry: int | None
    reason: str | None  # What the client gave with that request, unchanged.
    cause: str | None  # Why the guardian sent it, if it did. `client` is then who had opened.


class OpenPosition(msgspec.Struct, frozen=True):
    market: str
    size: Decimal  # Negative when short.
    value_usd: Decimal
    unrealised_usd: Decimal


class Use(msgspec.Struct, frozen=True):
    """How much of a limit was in use at some time."""

    used: Decimal
    limit: Decimal
    source: str  # Where that limit was set: mandate, policy or client.
    time_ms: int
    entry: int | None  # None for the worst loss of a day, whose time is not recorded.

    @property
    def share(self) -> Decimal:
        return self.used / self.limit


class Approach(msgspec.Struct, frozen=True):
    nearest: Use
    days: dict[str, Use]  # The nearest of each UTC day.
    largest: Use  # By its amount. It is not the nearest if the limit was raised meanwhile.


class Refusals(msgspec.Struct):
    count: int = 0
    last_ms: int = 0
    last_message: str = ""


class LossFloor(msgspec.Struct, frozen=True):
    """The level of the profit curve at which a loss limit is reached, during a span of time."""

    flag: str
    from_ms: int
    to_ms: int
    usd: Decimal


class Report(Totals, kw_only=True):
    """Its own totals are those of the markets that the loss limits count."""

    accounts: list[str]
    network: str
    client: str | None
    since_ms: int
    until_ms: int
    has_ended: bool  # False if the period reaches to now.
    history_from_ms: int  # Later than `since_ms` if the venue has dropped older fills.
    crowded_ms: list[int] = []  # Milliseconds that may have more fills than the venue gives.
    unrealised_usd: Decimal | None = None  # None for one client, or a period that has ended.
    total_usd: Decimal | None = None  # With the change in unrealised PnL. None for one client.
    positions: list[OpenPosition] = []
    by_day: dict[str, Totals] = {}
    by_market: dict[str, Totals] = {}
    by_client: dict[str, Totals] = {}
    not_in_journal: Totals = msgspec.field(default_factory=Totals)  # Part of the totals.
    fills: list[Trade] = []
    other_markets: list[Trade] = []  # Fills that no total counts.
    refusals: dict[str, Refusals] = {}  # By rule.
    limits: dict[str, Approach] = {}  # By flag.
    profit_curve: list[tuple[int, Decimal]] = []  # The total so far, after each change.
    loss_floors: list[LossFloor] = []
    notes: dict[str, str] = {}  # By name.
