"""Limits for a newcomer to start from, given what they are prepared to lose."""

from collections.abc import Mapping, Sequence
from decimal import ROUND_DOWN, Context, Decimal
from math import ceil
from typing import Any

from mandate.card import VENUE_MINIMUM_USD
from mandate.limits import LIMITS, Limits
from mandate.loose import MAX_DIGITS

# Twice the venue's minimum, so that rounding an order's size cannot take it outside either bound.
_SMALLEST_USD = 2 * VENUE_MINIMUM_USD


def _round_down(usd: Decimal) -> Decimal:
    """To two significant digits, within what a mandate can spell."""
    rounded = Context(prec=2, rounding=ROUND_DOWN).plus(min(usd, Decimal(10**MAX_DIGITS - 1)))
    return max(rounded.quantize(Decimal("0.01"), ROUND_DOWN), Decimal("0.01"))


def with_defaults(chosen: Mapping[str, Any]) -> Limits:
    defaults = {name: limit.default(chosen) for name, limit in LIMITS.items() if limit.default}
    return Limits(**(defaults | dict(chosen)))


def propose(
    chosen: Mapping[str, Any],
    loss_usd: Decimal,
    equity_usd: Decimal | None,
    owners_usd: Sequence[Decimal] = (),
) -> Limits:
    """Keeps what the owner has chosen, which includes the markets, and derives the rest from it.

    `owners_usd` is what the owner has in each shared market. The agent's room comes on top of it.
    """
    limits = dict(chosen)
    owners_total, owners_most = ceil(sum(owners_usd)), ceil(max(owners_usd, default=0))

    def size(name: str, usd: Decimal, owners: int = 0) -> Decimal:
        """Returns the agent's part."""
        proposed = max(_round_down(usd), _SMALLEST_USD)
        limit: Decimal | None = limits.setdefault(name, proposed + owners)
        return proposed if limit is None else limit - owners  # The owner may choose no total.

    loss_usd = limits.setdefault("max_loss_usd", loss_usd) or loss_usd
    leverage = limits.setdefault("max_leverage", 3)
    total = 5 * loss_usd  # Full positions then reach the loss limit on a move of 20%.
    if equity_usd:
        # A third of the margin stays free.
        total = min(total, equity_usd * leverage * 2 / 3 - owners_total)
    total = size("max_position_total_usd", total, owners_total)
    is_one_market = len(limits["markets"].names) == 1 and not limits["markets"].whole_dexes
    position = size("max_position_usd", total if is_one_market else total / 2, owners_most)
    size("max_order_usd", position / 2)
    size("max_daily_notional_usd", 4 * total)
    limits.setdefault("max_daily_loss_usd", _round_down(loss_usd / 4))
    limits.setdefault("max_daily_orders", 100)
    limits["closes_at_max_loss"] = bool(
        limits["max_loss_usd"] and limits.get("closes_at_max_loss", True)
    )
    return with_defaults(limits)
