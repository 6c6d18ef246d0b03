"""An opening ends with its permission: which resting openings the limits no longer allow.

A limit on size is applied to them only after it has been narrowed. They passed it when they were
approved, and a move of the price alone must cancel nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from mandate.narrowing import Layers, Source
from mandate.refusal import Rule

ACCOUNT = ""  # In `Bounds`, whose limit it is if it is no client's own.
CLIENT_REMOVED = "unknown-client"
Bounds = dict[str, dict[str, Decimal]]  # By client or `ACCOUNT`, then by limit. Absent means none.
_ZERO, _NO_LIMIT = Decimal(0), Decimal("Infinity")
_STOP_WITHIN = "stop_within_percent"
_RULES = {
    "max_slippage_percent": Rule.PRICE_TOO_FAR,
    _STOP_WITHIN: Rule.STOP_REQUIRED,
    "max_order_usd": Rule.ORDER_TOO_LARGE,
    "max_leverage": Rule.LEVERAGE_TOO_HIGH,
    "max_position_usd": Rule.POSITION_TOO_LARGE,
    "max_position_total_usd": Rule.TOTAL_POSITION_TOO_LARGE,
    "max_daily_notional_usd": Rule.DAILY_NOTIONAL_SPENT,
}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Opening:
    """One that rests at the venue or is on its way there."""

    client: str
    market: str
    is_buy: bool
    left_usd: Decimal  # What may still fill.
    leverage: int | None  # Its market's setting at the venue, if that has been read.
    through_percent: Decimal  # How far it is priced through its trigger; 0 without one.
    stop_percent: Decimal | None  # How far away its nearest attached stop-loss is.


@dataclass(frozen=True, slots=True, kw_only=True)
class Leave:
    """What decides whether a client may have openings at all."""

    limits: Layers
    is_removed: bool
    is_frozen: bool
    term_has_ended: bool
    loss_usd: Decimal | None  # A loss that is not known cancels nothing.
    daily_loss_usd: Decimal | None
    count_is_lost: bool  # Or a backstop has fired. Either way the limit counts as reached.


@dataclass(frozen=True, slots=True, kw_only=True)
class Holdings:
    # By market, at the mark, and negative when short. None breaks every limit on positions.
    positions_usd: Mapping[str, Decimal] | None
    filled_usd: Mapping[str, Decimal]  # Today's fills of openings, by client.


def to_cancel(
    oldest_first: Sequence[Opening],
    leaves: Mapping[str, Leave],
    narrowed: Bounds,
    holdings: Holdings,
) -> dict[Opening, str]:
    """Each opening that must go, with the code of its reason."""
    going = {o: why for o in oldest_first if (why := _forbidden(o, leaves[o.client]))}
    if not narrowed:
        return going
    alone = _Use(holdings)
    for opening in (o for o in oldest_first if o not in going):
        alone.count(opening, 1)
        if rule := next(alone.broken(opening, narrowed), None):
            going[opening] = rule
        alone.count(opening, -1)
    together, staying = _Use(holdings), [o for o in oldest_first if o not in going]
    for opening in staying:
        together.count(opening, 1)
    for opening in reversed(staying):
        if rule := next(together.broken(opening, narrowed), None):
            going[opening] = rule
            together.count(opening, -1)
    return going


def _forbidden(opening: Opening, leave: Leave) -> str | None:
    limits = {name: value for name, (value, _) in leave.limits.narrowest.items()}
    most, daily = limits["max_loss_usd"], limits["max_daily_loss_usd"]
    reasons = {
        Rule.FROZEN: leave.is_frozen,
        CLIENT_REMOVED: leave.is_removed,
        Rule.MANDATE_EXPIRED: leave.term_has_ended,
        Rule.LOSS_LIMIT_REACHED: most and (leave.count_is_lost or (leave.loss_usd or 0) >= most),
        Rule.DAILY_LOSS_REACHED: daily and (leave.daily_loss_usd or 0) >= daily,
        Rule.MARKET_NOT_ALLOWED: opening.market not in limits["markets"],
    }
    return next((code for code, holds in reasons.items() if holds), None)


class _Use:
    """How much of each limit the holdings and some openings use, measured as the verdict does."""

    def __init__(self, holdings: Holdings) -> None:
        self._is_known = holdings.positions_usd is not None
        held = (holdings.positions_usd or {}).items()
        self._sides = defaultdict(Decimal, {(market, usd > 0): abs(usd) for market, usd in held})
        self._total = sum(self._sides.values(), _ZERO)
        self._today = defaultdict(Decimal, holdings.filled_usd)
        self._today[ACCOUNT] = sum(holdings.filled_usd.values(), _ZERO)

    def count(self, opening: Opening, sign: int) -> None:
        self._total -= self._larger_side(opening.market)
        self._sides[opening.market, opening.is_buy] += sign * opening.left_usd
        self._total += self._larger_side(opening.market)
        for whose in (ACCOUNT, opening.client):
            self._today[whose] += sign * opening.left_usd

    def broken(self, opening: Opening, bounds: Bounds) -> Iterator[Rule]:
        side = self._sides[opening.market, opening.is_buy]
        for whose in (ACCOUNT, opening.client):
            used = {
                "max_slippage_percent": opening.through_percent,
                _STOP_WITHIN: _NO_LIMIT if opening.stop_percent is None else opening.stop_percent,
                "max_order_usd": opening.left_usd,
                "max_leverage": Decimal(opening.leverage or 0),
                "max_position_usd": side if self._is_known else _NO_LIMIT,
                "max_position_total_usd": self._total if self._is_known else _NO_LIMIT,
                "max_daily_notional_usd": self._today[whose],
            }
            limits = bounds.get(whose, {})
            yield from (_RULES[name] for name in _RULES if used[name] > limits.get(name, _NO_LIMIT))

    def _larger_side(self, market: str) -> Decimal:
        return max(self._sides[market, True], self._sides[market, False])


def bounds_of(limits: Mapping[str, Layers]) -> Bounds:
    """The limits on size, from the layers of `ACCOUNT` and of each client that has a section."""
    bounds: Bounds = {}
    for whose, layers in limits.items():
        own = bounds[whose] = {}
        for name in _RULES.keys() & layers.each.keys():
            values = (v for v, by in layers.each[name] if whose == ACCOUNT or by is Source.CLIENT)
            if (value := min(values, default=None)) is not None:
                own[name] = Decimal(value)
        if (percent := layers.walls.stop_within_percent) is not None:
            own[_STOP_WITHIN] = percent
    return bounds


def widest_of(one: Bounds, other: Bounds) -> Bounds:
    """The narrowest bounds that allow all that either of these allows."""
    pairs = (
        (whose, name, max(value, _at(other, whose, name))) for whose, name, value in _each(one)
    )
    return _gather(each for each in pairs if each[2] != _NO_LIMIT)


def narrowed_since(before: Bounds, now: Bounds) -> Bounds:
    return _gather(
        (w, name, value) for w, name, value in _each(now) if value < _at(before, w, name)
    )


def _at(bounds: Bounds, whose: str, name: str) -> Decimal:
    return bounds.get(whose, {}).get(name, _NO_LIMIT)


def _each(bounds: Bounds) -> Iterator[tuple[str, str, Decimal]]:
    return ((whose, *limit) for whose, limits in bounds.items() for limit in limits.items())


def _gather(each: Iterable[tuple[str, str, Decimal]]) -> Bounds:
    bounds: Bounds = {}
    for whose, name, value in each:
        bounds.setdefault(whose, {})[name] = value
    return bounds
