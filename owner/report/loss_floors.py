"""The levels of the profit curve at which the loss limits are reached."""

from bisect import bisect_right
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise

from mandate.terms import DAY_MS, Terms, plain
from owner.report.result import ZERO, LossFloor, Report, day_of


def fresh_counts(mandates: list[Terms], began_ms: Collection[int]) -> set[int]:
    """The new keys that took over no loss, going by the journal's `count-began` events.

    A key that takes a loss over has such an event only if its mandate adds a market.
    """
    ends = [terms.nonce for terms in mandates[2:]] + [2**63]
    return {
        terms.nonce
        for (before, terms), end_ms in zip(pairwise(mandates), ends, strict=False)
        if terms.agent != before.agent
        and terms.limits.markets <= before.limits.markets
        and any(terms.nonce <= at_ms < end_ms for at_ms in began_ms)
    }


def add_loss_floors(report: Report, mandates: list[Terms], fresh_ms: Collection[int]) -> None:
    """For each day of each mandate. The count of `max-loss` began afresh at each of `fresh_ms`."""
    ends = [terms.nonce for terms in mandates[1:]] + [report.until_ms]
    rotations = [new.nonce for old, new in pairwise(mandates) if new.agent != old.agent]
    # Nothing was counted before the first mandate, so a curve that begins by then lacks nothing.
    known_from_ms = report.history_from_ms if report.history_from_ms > mandates[0].nonce else 0
    for terms, replaced_ms in zip(mandates, ends, strict=True):
        start_ms = max(terms.nonce, report.history_from_ms)
        end_ms = min(replaced_ms, terms.expires_ms, report.until_ms)
        if start_ms >= end_ms:
            continue
        began_ms = max((at_ms for at_ms in fresh_ms if at_ms <= terms.nonce), default=-1)
        # A new key takes over a loss but no gain, so the highest profit at a rotation is its zero.
        zeros_ms = [began_ms, *(at_ms for at_ms in rotations if began_ms < at_ms <= terms.nonce)]
        for day_ms in range(start_ms - start_ms % DAY_MS, end_ms, DAY_MS):
            span = max(day_ms, start_ms), min(day_ms + DAY_MS, end_ms)
            for flag, signed, counted_from in (
                ("max-daily-loss", terms.limits.max_daily_loss_usd, [day_ms]),
                ("max-loss", terms.limits.max_loss_usd, zeros_ms),
            ):
                limit = _narrowed(report, flag, day_ms) or signed
                has_gap = any(counted_from[0] <= at_ms < span[1] for at_ms in report.crowded_ms)
                if limit and counted_from[0] >= known_from_ms and not has_gap:
                    zero = max(profit_at(report, at_ms) for at_ms in counted_from)
                    # Format 1 counts an open position's whole loss again on each day.
                    if terms.format == 1 and flag == "max-daily-loss":
                        days = (t for day, t in report.by_day.items() if day < day_of(day_ms))
                        zero = sum((totals.profit_usd for totals in days), ZERO)
                    report.loss_floors.append(LossFloor(flag, *span, zero - limit))


def about_loss_limits(report: Report, mandates: list[Terms]) -> str:
    """Names those in force as the period ends, since the curve cannot show every one."""
    terms = next((t for t in reversed(mandates) if t.nonce < report.until_ms), mandates[0])
    signed = {
        "max-loss": terms.limits.max_loss_usd,
        "max-daily-loss": terms.limits.max_daily_loss_usd,
    }
    limits = {flag: _last_limit(report, flag) or usd for flag, usd in signed.items()}
    named = " and ".join(f"{flag} {plain(usd)} USD" for flag, usd in limits.items() if usd)
    if not named:
        return "The mandate sets no loss limit."
    text = f"The account is held to {named}."
    drawn = {floor.flag for floor in report.loss_floors}
    if report.client:
        text += " Losses count for the whole account, so one client's curve has no line for them."
    elif undrawn := [flag for flag, usd in limits.items() if usd and flag not in drawn]:
        text += f" The curve has no line for {' or '.join(undrawn)}, whose start it does not show."
    return text


def _last_limit(report: Report, flag: str) -> Decimal | None:
    """The one that the policy or the client's section had set, on the last day with a use."""
    use = [*report.limits[flag].days.values()][-1] if flag in report.limits else None
    return use.limit if use and use.source != "mandate" else None


def _narrowed(report: Report, flag: str, day_ms: int) -> Decimal | None:
    """The account's policy's limit, if the journal shows one on that day."""
    use = report.limits[flag].days.get(day_of(day_ms)) if flag in report.limits else None
    return use.limit if use and use.source == "policy" else None


def profit_at(report: Report, time_ms: int) -> Decimal:
    index = bisect_right(report.profit_curve, time_ms, key=lambda point: point[0])
    return report.profit_curve[index - 1][1] if index else ZERO
