"""What a position loses at its own stop-losses, from its entry and before fees and slippage.

A size is negative for a short throughout.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from account.counted_order import ZERO


class StopLoss(NamedTuple):
    trigger: Decimal
    size: Decimal  # Never negative. A stop of size 0 closes the whole position.


class Protection(NamedTuple):
    stop_price: Decimal | None  # Of the stop that fires first.
    loss_usd: Decimal | None  # None unless the stops close all of it. Negative for a gain.
    uncovered: Decimal  # The size that no stop closes. Never negative.


def loss_usd(size: Decimal, entry: Decimal, price: Decimal) -> Decimal:
    return size * (entry - price)


def protection(size: Decimal, entry: Decimal | None, stops: Iterable[StopLoss]) -> Protection:
    in_turn, left, usd = sorted(stops, reverse=size > 0), abs(size), ZERO
    for stop in in_turn:
        closed = min(stop.size or left, left)
        left -= closed
        usd += loss_usd(closed.copy_sign(size), entry or ZERO, stop.trigger)
    is_known = entry and not left
    return Protection(in_turn[0].trigger if in_turn else None, usd if is_known else None, left)


def liquidation_price(
    size: Decimal, entry: Decimal, margin_usd: Decimal, max_leverage: int
) -> Decimal | None:
    """An estimate for a position that is not open yet. None if its margin outlasts any fall.

    The venue liquidates once the margin is down to half of what its highest leverage needs.
    """
    price = (size * entry - margin_usd) / (size - abs(size) / (2 * max_leverage))
    return price if price > 0 else None
