"""Judges the venue's own orders against the mandates, with no use of the journal's readings.

The venue keeps no marks, so every value here is the least that the guardian could have counted.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from journal.entries import NO_USAGE, plus
from mandate.refusal import Rule
from mandate.situation import Usage
from mandate.terms import DAY_MS, Terms, iso_time, plain
from mandate.verdict import ACTION_LIFE_MS
from owner.audit.mandates import Mandates
from owner.audit.placed import Placed
from owner.audit.report import Code, Period, Report
from owner.audit.totals import Totals

MARK_PER_FILL_PRICE = Decimal("0.95")  # The mark is taken to be at most this far under a fill.
_FEE_ROUNDING_USD = Decimal("0.00001")
_ON_ARRIVAL_MS = 1000
Breach = tuple[Rule, str]


def check_limits(
    orders: Sequence[Placed], mandates: Mandates, period: Period, report: Report
) -> None:
    """`orders` come oldest first for each account."""
    days: dict[tuple[str, int], Usage] = {}
    totals = {name: Totals(p for p in orders if p.account == name) for name in mandates.accounts}
    spent: set[tuple[str, int, Rule]] = set()  # A day's total is reported once.
    first_ms = min(period.since_ms, *mandates.by_nonce)
    for placed in orders:
        is_owners = placed.is_known and placed.entry is None
        if placed.seen_ms < first_ms or is_owners or not _opens(placed):
            continue
        day, usage = _day(placed), NO_USAGE
        if day is not None:
            so_far = days.get((placed.account, day), NO_USAGE)
            usage = days[placed.account, day] = plus(so_far, Usage(1, _value(placed)))
        totals[placed.account].add(placed, _value(placed))
        if placed.seen_ms not in period:
            continue
        day = placed.seen_ms // DAY_MS if day is None else day
        for rule, text in _breaches_of_all(placed, usage, totals[placed.account], mandates):
            if (placed.account, day, rule) not in spent:
                message = f"{rule}: {placed} {text}"
                report.find(Code.LIMIT_PASSED, message, entry=placed.entry, oid=placed.oid)
            if rule in (Rule.DAILY_ORDERS_SPENT, Rule.DAILY_NOTIONAL_SPENT):
                spent.add((placed.account, day, rule))


def _opens(placed: Placed) -> bool:
    if placed.turned_down or placed.ended_unfilled("rejected"):
        return False
    if placed.row:
        return not placed.row.reduce_only
    return any(fill.dir.startswith("Open") or ">" in fill.dir for fill in placed.fills)


def _day(placed: Placed) -> int | None:
    """The UTC day that it counts towards, if that can be known."""
    if placed.judged_ms is not None:
        return placed.judged_ms // DAY_MS
    # An order in a day's first 10 s may have been approved the day before.
    if not placed.as_sent or placed.seen_ms % DAY_MS < ACTION_LIFE_MS:
        return None
    return placed.seen_ms // DAY_MS


def _value(placed: Placed) -> Decimal:
    traded = sum((fill.px * fill.sz for fill in placed.fills), Decimal(0)) * MARK_PER_FILL_PRICE
    if (sent := placed.as_sent) is None:
        # A trigger can fill far from where it was valued, and fills do not say if it was one.
        return Decimal(0) if placed.row or placed.judged_ms is not None else traded
    if sent.trigger_px:
        return max(sent.limit_px, sent.trigger_px) * placed.size
    return max(sent.limit_px * placed.size, traded)


def _mark_per_price(slippage_percent: Decimal) -> Decimal:
    return min(MARK_PER_FILL_PRICE, 100 / (100 + slippage_percent))


def _position_usd(placed: Placed, slippage_percent: Decimal) -> Decimal:
    """On the order's side, after what it filled on arrival. Later, the mark may have risen."""
    if (sent := placed.as_sent) is None or sent.trigger_px:
        return Decimal(0)
    side = 1 if placed.is_buy else -1
    share = _mark_per_price(slippage_percent)
    values = (
        (side * fill.start_position + fill.sz) * fill.px * share
        for fill in placed.fills
        if fill.start_position is not None and fill.time - sent.timestamp < _ON_ARRIVAL_MS
    )
    return max(values, default=Decimal(0))


def _breaches_of_all(
    placed: Placed, usage: Usage, totals: Totals, mandates: Mandates
) -> list[Breach]:
    """The newest mandate's breaches, or none if any mandate possibly in force allows it."""
    from_ms = placed.seen_ms - ACTION_LIFE_MS if placed.as_sent else 0
    breaches = [(Rule.MANDATE_EXPIRED, "was placed when no mandate given here was in force")]
    for terms in mandates.governing(placed.account, from_ms, placed.seen_ms):
        if not (breaches := list(_breaches(placed, usage, totals, terms))):
            break
    return breaches


def _breaches(placed: Placed, usage: Usage, totals: Totals, terms: Terms) -> Iterator[Breach]:
    limits = terms.limits
    if placed.coin not in limits.markets:
        yield Rule.MARKET_NOT_ALLOWED, f"is outside the markets: {limits.markets}"
    rate = terms.fee.max_percent / 100 if terms.fee else 0
    if any((f.builder_fee or 0) > f.px * f.sz * rate + _FEE_ROUNDING_USD for f in placed.fills):
        text = f"paid a builder more than the fee allowed: {terms.fee or 'none'}"
        yield Rule.FEE_NOT_ALLOWED, text
    if (value := _value(placed)) > limits.max_order_usd:
        yield Rule.ORDER_TOO_LARGE, _over("is worth", value, limits.max_order_usd)
    if (held := _position_usd(placed, limits.max_slippage_percent)) > limits.max_position_usd:
        yield Rule.POSITION_TOO_LARGE, _over("left a position of", held, limits.max_position_usd)
    if (most_usd := limits.max_position_total_usd) and placed.as_sent:
        held = totals.positions_usd(limits.markets, _mark_per_price(limits.max_slippage_percent))
        if round(held, 6) > most_usd:
            yield Rule.TOTAL_POSITION_TOO_LARGE, _over("brings all markets to", held, most_usd)
    day = iso_time(placed.judged_ms or placed.seen_ms)[:10]
    if usage.orders > limits.max_daily_orders:
        text = f"is opening {usage.orders} of {day}; the limit is {limits.max_daily_orders}"
        yield Rule.DAILY_ORDERS_SPENT, text
    what, used_usd = f"brings {day} to", usage.notional_usd
    if terms.format >= 2:
        what = f"brings the filled and open orders of {iso_time(placed.seen_ms)[:10]} to"
        used_usd = round(totals.filled_or_open_usd(), 6)
    if used_usd > limits.max_daily_notional_usd:
        yield Rule.DAILY_NOTIONAL_SPENT, _over(what, used_usd, limits.max_daily_notional_usd)


def _over(what: str, usd: Decimal, limit_usd: Decimal) -> str:
    return f"{what} at least {usd:.2f} USD; the limit is {plain(limit_usd)} USD"
