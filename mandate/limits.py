"""Every limit, declared once.

The signed text, the card, the flags and prompts, the policy file and `status` all derive from
`LIMITS`. To add a limit, add its row there, a field to `Limits` and to `Narrowing`, and the rule
that enforces it. tests/mandate/test_limits.py fails until all of them agree.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from mandate import loose
from mandate.markets import Markets


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    markets: Markets
    max_order_usd: Decimal
    max_position_usd: Decimal
    max_leverage: int
    max_slippage_percent: Decimal
    max_daily_orders: int
    max_daily_notional_usd: Decimal
    max_daily_loss_usd: Decimal | None
    # A mandate of format 1 cannot hold the rest.
    max_loss_usd: Decimal | None = None
    closes_at_max_loss: bool = False  # If False, reaching `max_loss_usd` only stops openings.
    max_position_total_usd: Decimal | None = None


class Narrowing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Local limits. One that is None, or wider than the mandate's, changes nothing."""

    markets: Markets | None = None
    max_order_usd: Decimal | None = None
    max_position_usd: Decimal | None = None
    max_leverage: int | None = None
    max_slippage_percent: Decimal | None = None
    max_daily_orders: int | None = None
    max_daily_notional_usd: Decimal | None = None
    max_daily_loss_usd: Decimal | None = None
    max_loss_usd: Decimal | None = None
    max_position_total_usd: Decimal | None = None


class Unit(NamedTuple):
    type: type
    parse: Callable[[str], Any]  # Reads a value as a person types it.
    metavar: str
    suffix: str = ""
    narrower: Callable[[Any, Any], Any] = min  # What two values both allow.
    may_be_none: bool = False  # The owner may sign "none", which means no limit.


MARKETS = Unit(Markets, loose.markets, "NAMES", narrower=operator.and_)
USD = Unit(Decimal, loose.dollars, "USD", " USD")
USD_OR_NONE = Unit(Decimal, loose.dollars_or_none, "USD", " USD", may_be_none=True)
DAILY_LOSS = USD_OR_NONE._replace(parse=loose.daily_loss)
PERCENT = Unit(Decimal, loose.slippage, "PERCENT", "%")
LEVERAGE = Unit(int, loose.leverage, "N", "x")
COUNT = Unit(int, loose.count, "N")


class Wording(NamedTuple):
    spelling: str  # In the signed mandate, with # in place of the value.
    meaning: str  # Beside it on the card.


class Limit(NamedTuple):
    flag: str  # Also its key in policy.toml. In camel case, it is its field in the mandate.
    unit: Unit
    help: str  # Also the question that `mandate new` asks.
    wordings: Mapping[int, Wording]  # By mandate format. A format that is absent lacks the limit.
    # For a limit that is left out and gets no proposal. None if the owner must then choose.
    default: Callable[[Mapping[str, Any]], Any] | None = None

    @property
    def field(self) -> str:
        first, *rest = self.flag.split("-")
        return first + "".join(map(str.capitalize, rest))

    def show(self, value: Any, template: str | None = None) -> str:
        """The value in `template`, or else with its unit, in a form that `unit.parse` reads."""
        if value is None:
            return "none"
        text = str(value) if self.unit is MARKETS else loose.plain(Decimal(value))
        return (template or f"#{self.unit.suffix}").replace("#", text) or "none"

    def is_wider(self, value: Any, than: Any) -> bool:
        """Whether `value` allows anything that `than` does not. None allows everything."""
        return than is not None and (value is None or self.unit.narrower(value, than) != value)


def _in_both(spelling: str, meaning: str) -> dict[int, Wording]:
    return dict.fromkeys(FORMATS, Wording(spelling, meaning))


FORMATS = (1, 2)
DRAFTED_FORMAT = 2  # Format 1 is only read.
CLOSE_OUT = Wording("close out at # USD lost", "in all; prices can gap")
LIMITS = {
    "markets": Limit(
        "markets",
        MARKETS,
        "Markets, such as 'BTC, ETH' or 'all perps'",
        _in_both("#", "perps only"),
    ),
    "max_order_usd": Limit(
        "max-order", USD, "Largest single opening, in USD", _in_both("# USD", "one opening")
    ),
    "max_position_usd": Limit(
        "max-position",
        USD,
        "Largest position in one market, in USD",
        _in_both("# USD per market", "resting openings included"),
        default=lambda chosen: chosen["max_daily_notional_usd"],
    ),
    "max_leverage": Limit(
        "max-leverage",
        LEVERAGE,
        "Highest leverage, such as 3x",
        _in_both("#x", "each market's margin setting"),
    ),
    "max_slippage_percent": Limit(
        "max-slippage",
        PERCENT,
        "Furthest an opening may be priced through the mark",
        _in_both("#%", "price through the mark"),
        default=lambda _: Decimal(6),  # The SDKs price their market orders 5% through the mark.
    ),
    "max_daily_orders": Limit(
        "max-daily-orders",
        COUNT,
        "Most openings in a UTC day",
        _in_both("#", "openings per UTC day"),
    ),
    "max_daily_notional_usd": Limit(
        "max-daily-notional",
        USD,
        "Most USD opened in a UTC day",
        {
            1: Wording("# USD", "sum of openings per UTC day"),
            2: Wording("# USD filled or open", "openings per UTC day"),
        },
    ),
    "max_daily_loss_usd": Limit(
        "max-daily-loss",
        DAILY_LOSS,
        "Loss in a day at which openings stop, or 'none'",
        {
            1: Wording("stop opening at # USD", "a brake, not a cap"),
            2: Wording("stop opening at # USD lost today", "a brake, not a cap"),
        },
        default=lambda _: None,
    ),
    "max_loss_usd": Limit(
        "max-loss",
        USD_OR_NONE,
        "Loss at which trading ends, in USD, or 'none'",
        {2: Wording("stop opening at # USD lost", "in all; positions stay open")},  # Or CLOSE_OUT.
    ),
    "max_position_total_usd": Limit(
        "max-position-total",
        USD_OR_NONE,
        "Largest sum of positions in all markets, in USD, or 'none'",
        {2: Wording("# USD in all markets", "resting openings included")},
        default=lambda _: None,
    ),
}
NAME_OF_FLAG = {limit.flag: name for name, limit in LIMITS.items()}
REQUIRED_FIRST = sorted(LIMITS, key=lambda name: LIMITS[name].default is not None)


def signed_limits(version: int, *, closes: bool = False) -> list[tuple[str, Limit, Wording]]:
    """The limits that a mandate of this format holds, each with its name and its wording."""
    return [
        (name, limit, CLOSE_OUT if closes and name == "max_loss_usd" else limit.wordings[version])
        for name, limit in LIMITS.items()
        if version in limit.wordings
    ]
