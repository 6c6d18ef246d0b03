"""The tightest limits that refuse nothing, measured by the rules themselves."""

import math
import shlex
from dataclasses import replace
from decimal import ROUND_DOWN, Decimal
from typing import Any

from mandate.actions import Place
from mandate.case import Case
from mandate.limits import LIMITS, Limits, signed_limits
from mandate.loose import MAX_MARKETS_LENGTH
from mandate.markets import MARKET, Markets, dex_of
from mandate.situation import Situation
from mandate.verdict import RULES_VERSION
from owner.rehearse.replay import FORMAT, unsigned_mandate, walk
from owner.rehearse.timeline import ZERO, Sent, Timeline
from owner.report.limit_use import needs

_CENT, _MOST_SLIPPAGE = Decimal("0.01"), Decimal("99.99")
_IN_USD = ("max_order_usd", "max_position_usd", "max_position_total_usd", "max_daily_notional_usd")


def tightest_limits(timeline: Timeline, tried: Limits) -> Limits | None:
    """None if the history has no opening that a mandate could allow.

    The history shows neither leverage nor what to do at the loss limit, so `tried` gives those.
    """
    requests = [sent for sent in timeline.requests if sent.perp.usdc_collateral]
    openings = [sent for sent in requests if not sent.order.reduce_only]
    if not openings:
        return None
    limits = replace(tried, markets=_markets(requests))
    most = most_needed(timeline, limits)
    found: dict[str, Any] = {name: Decimal(max(math.ceil(most[name]), 1)) for name in _IN_USD}
    found["max_daily_orders"] = max(int(most["max_daily_orders"]), 1)
    # The rule rounds the slippage that it reports, so the next step up is the first sure one.
    slippage = most["max_slippage_percent"].quantize(_CENT, ROUND_DOWN) + _CENT
    if any(sent.placed.as_sent is None for sent in openings):  # A fill hides its order's price.
        slippage = max(slippage, Decimal(6))
    found["max_slippage_percent"] = min(slippage, _MOST_SLIPPAGE)
    for name in ("max_daily_loss_usd", "max_loss_usd"):  # A loss that equals its limit trips it.
        found[name] = Decimal(math.floor(round(most[name], 6)) + 1)
    signed = {name: found[name] for name, _, _ in signed_limits(FORMAT) if name in found}
    closes = tried.closes_at_max_loss or tried.max_loss_usd is None
    return replace(limits, **signed, closes_at_max_loss=closes)


def as_flags(limits: Limits) -> list[str]:
    """Each flag with its value, quoted for a shell."""
    flags = [
        f"--{limit.flag} {shlex.quote(limit.show(getattr(limits, name), '#'))}"
        for name, limit, _ in signed_limits(FORMAT)
    ]
    stops = limits.max_loss_usd is not None and not limits.closes_at_max_loss
    return [*flags, "--at-max-loss stop"] if stops else flags


def most_needed(timeline: Timeline, limits: Limits) -> dict[str, Decimal]:
    """The most that the history asked of each limit, with every order let through."""
    # A limit that is not set would not be measured.
    mandate = unsigned_mandate(replace(limits, max_position_total_usd=_CENT))
    most = dict.fromkeys(LIMITS, ZERO)

    def measure(sent: Sent, action: Place, situation: Situation) -> bool:
        if sent.order.reduce_only or sent.perp.name not in limits.markets:
            return False
        for name, use in needs(Case(action, None, mandate, situation, RULES_VERSION)):
            most[name] = max(most[name], use.used)
        return True

    *_, account = walk(timeline, mandate.terms, measure)
    most["max_loss_usd"] = account.profit.loss_usd
    most["max_daily_loss_usd"] = max(daily for _, daily in account.profit.worst_by_day.values())
    return most


def _markets(requests: list[Sent]) -> Markets:
    """A whole dex stands in for a name that `new` would refuse, or for a list that is too long."""
    perps = {sent.perp for sent in requests}
    whole = {dex_of(p.name) for p in perps if p.delisted or not MARKET.fullmatch(p.name)}
    while True:
        names = [perp.name for perp in perps if dex_of(perp.name) not in whole]
        markets = Markets(frozenset(names), frozenset(whole))
        if len(str(markets)) <= MAX_MARKETS_LENGTH:
            return markets
        if dexes := sorted(map(dex_of, names)):
            whole.add(max(dexes, key=dexes.count))
        else:  # Even the dexes do not fit. The result then says that some orders are refused.
            whole.remove(dropped := max(whole))
            perps = {perp for perp in perps if dex_of(perp.name) != dropped}
