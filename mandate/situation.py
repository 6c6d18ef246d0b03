"""Everything that a verdict reads besides the request and the mandate.

A reading that is missing or old is None. No reading has a default that would let an order pass.
"""

from collections.abc import Mapping
from decimal import Decimal

import msgspec

from mandate.cover import StopRoom
from mandate.markets import Markets
from mandate.narrowing import Narrowing
from mandate.terms import DAY_MS, Terms
from mandate.walls import Walls


class Usage(msgspec.Struct, frozen=True):
    """Openings placed in the current UTC day."""

    orders: int
    notional_usd: Decimal


NO_USAGE = Usage(0, Decimal(0))


def account_usage(
    by_client: Mapping[str, Usage], terms: Terms, now_ms: int, lost_ms: int | None
) -> Usage:
    """On the day that a ledger was lost the usage is unknown, so all limits count as spent."""
    if lost_ms and now_ms // DAY_MS <= lost_ms // DAY_MS:
        return Usage(terms.limits.max_daily_orders, terms.limits.max_daily_notional_usd)
    each = by_client.values()
    return Usage(sum(u.orders for u in each), sum((u.notional_usd for u in each), Decimal(0)))


class Leverage(msgspec.Struct, frozen=True):
    value: int
    is_cross: bool


class Exposure(msgspec.Struct, frozen=True, kw_only=True):
    position_size: Decimal  # Negative when short.
    open_buys_usd: Decimal  # Sums of `order_value` over the openings that still count.
    open_sells_usd: Decimal

    def side_usd(self, is_long: bool, mark: Decimal) -> Decimal:
        """The position on one side at the mark, plus that side's open openings."""
        # Sides are never netted: a long can be closed while its resting sells stay behind.
        position = max(self.position_size if is_long else -self.position_size, Decimal(0))
        return position * mark + (self.open_buys_usd if is_long else self.open_sells_usd)


class RestingOrder(msgspec.Struct, frozen=True, kw_only=True):
    oid: int
    cloid: str | None
    is_buy: bool
    counted_usd: Decimal  # What modifying it is certain to free. Pass 0 if it may fill first.


class MarketReading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    usdc_collateral: bool
    mark: Decimal | None
    leverage: Leverage | None
    exposure: Exposure | None
    last_known_leverage: Leverage | None = None  # However old.
    modified: tuple[RestingOrder, ...] = ()  # The live orders that the request would modify.
    # For the bound on an exit's price. The default gives the coarsest tick that the venue has.
    size_decimals: int = 6
    mark_age_ms: int = 0


class Situation(msgspec.Struct, frozen=True, kw_only=True):
    now_ms: int
    frozen: bool
    unreadable: str | None  # What could not be read, if anything.
    policy: Narrowing
    client_policy: Narrowing
    usage: Usage  # Of the whole account.
    client_usage: Usage
    loss_usd: Decimal | None  # Today's. Under format 2, the worst fall in profit seen today.
    taken_cloids: frozenset[str]  # Those of the request that belong to live or filled orders.
    exit_markets: Markets  # Those of earlier mandates; the present one's need not be repeated.
    markets: dict[int, MarketReading | None]  # By asset id. Leave out an id that the venue lacks.
    clock_error_ms: int | None  # How far the venue's time may be ahead; None if unknown.
    request_nonce: int | None  # Set if the client signed the request as the venue asks.
    request_expires_ms: int | None  # The client's own `expiresAfter`.
    own_cloids: frozenset[str]  # Those of the request that the guardian generated.
    count_is_lost: bool  # The record of the loss is gone.
    client_frozen: bool  # This client alone is frozen.
    walls: Walls
    # For `Walls.own_exits`: each oid or cloid in the request that may name another's order, and
    # the markets in which this client may close. None stands for every market.
    foreign_orders: tuple[int | str, ...]
    own_markets: Markets | None
    frozen_because: str | None = None  # Set if an outside trade froze the home. It is only quoted.
    # The rest is read only for certain limits, which refuse an opening if it is left out.
    term_loss_usd: Decimal | None = None  # For `max_loss_usd`: the worst loss seen.
    # For `max_position_total_usd`: the sum of the larger side of each of the mandate's markets
    # that is not in `markets`.
    other_positions_usd: Decimal | None = None
    # Format 2 counts these in place of `Usage.notional_usd`: today's fills of openings, plus the
    # openings that are still open or in flight.
    filled_or_open_usd: Decimal | None = None
    client_filled_or_open_usd: Decimal | None = None
    # For a limit that closes out. A guardian keeps stops at the venue, which must cover an opening.
    stop_room: StopRoom | None = None
    is_stopped_out: bool = False  # One of those stops has fired.
    is_closed_out: bool = False  # The close-out is done, and `markets` were read just now.
    is_backstop: bool = False  # The request comes from the sender that keeps them.


def order_value(
    is_buy: bool, price: Decimal, size: Decimal, trigger_price: Decimal | None, mark: Decimal
) -> Decimal:
    """What an order is worth against the limits, in USD."""
    if trigger_price is not None:
        return max(price, trigger_price, mark) * size
    # A sell fills at its price or better: priced at 1 USD, it still sells at the mark.
    return (price if is_buy else max(price, mark)) * size
