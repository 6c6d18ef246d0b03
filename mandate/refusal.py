"""Why a request was refused, and what would pass instead."""

from decimal import ROUND_DOWN, ROUND_UP, Decimal
from enum import StrEnum

import msgspec

from mandate.narrowing import Source

LEAST_ORDER_USD = Decimal(10)  # The venue rejects a smaller order, so no refusal may suggest one.
NOT_HELD = "Reduce only order would increase position"  # The venue's words, which bots know.


class Rule(StrEnum):
    """In the order in which they are applied."""

    BAD_NONCE = "bad-nonce"
    REQUEST_EXPIRED = "request-expired"
    RESERVED_CLOID = "reserved-cloid"
    MANDATE_EXPIRED = "mandate-expired"
    FROZEN = "frozen"
    LOSS_LIMIT_REACHED = "loss-limit-reached"
    WRONG_ACCOUNT = "wrong-account"
    MARKET_NOT_ALLOWED = "market-not-allowed"
    NOT_OWN_EXIT = "not-own-exit"
    FEE_NOT_ALLOWED = "fee-not-allowed"
    DUPLICATE_ORDER = "duplicate-order"
    PRICE_TOO_FAR = "price-too-far"
    STOP_REQUIRED = "stop-required"
    ORDER_TOO_LARGE = "order-too-large"
    LEVERAGE_TOO_HIGH = "leverage-too-high"
    POSITION_TOO_LARGE = "position-too-large"
    TOTAL_POSITION_TOO_LARGE = "total-position-too-large"
    DAILY_ORDERS_SPENT = "daily-orders-spent"
    DAILY_NOTIONAL_SPENT = "daily-notional-spent"
    DAILY_LOSS_REACHED = "daily-loss-reached"
    LOSS_LIMIT_TOO_NEAR = "loss-limit-too-near"
    STALE_DATA = "stale-data"
    STATE_UNREADABLE = "state-unreadable"


class Remedy(StrEnum):
    SMALLER_ORDER = "smaller-order"
    LARGER_ORDER = "larger-order"  # Only the JSON API checks the venue's minimum.
    NEARER_PRICE = "nearer-price"
    LATER = "later"
    LOWER_LEVERAGE = "lower-leverage"
    REDUCE_ONLY = "reduce-only"
    WITH_STOP = "with-stop"
    NOTHING = "nothing"


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing to change in a refused request."""

    remedy: Remedy
    text: str
    value: Decimal | None = None  # The most USD or leverage, the furthest price, or a unix ms.


class WouldPass(Step, frozen=True):
    """What gets past every rule that the request broke. `text` covers `also` too."""

    also: tuple[Step, ...] = ()  # What else must change, if it broke other rules too.


NOTHING = WouldPass(Remedy.NOTHING, "nothing")


class Refused(msgspec.Struct, frozen=True):
    rule: Rule
    message: str
    source: Source | None = None
    limit: Decimal | None = None
    used: Decimal | None = None
    asked: Decimal | None = None
    would_pass: WouldPass = NOTHING

    def __str__(self) -> str:
        source = f" (set by the {self.source})" if self.source else ""
        return f"{self.rule}: {self.message}{source}. What would pass: {self.would_pass.text}."


def cents(usd: Decimal) -> str:
    """Rounded up, so that an amount over a limit never reads as equal to it."""
    return f"{usd.quantize(Decimal('0.01'), ROUND_UP):f}".removesuffix(".00")


def smaller(room_usd: Decimal, otherwise: WouldPass = NOTHING) -> WouldPass:
    room = room_usd.quantize(Decimal("0.01"), ROUND_DOWN)
    text = f"an order worth {cents(room)} USD at most"
    return WouldPass(Remedy.SMALLER_ORDER, text, room) if room >= LEAST_ORDER_USD else otherwise
