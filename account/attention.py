"""The conditions that follow from a standing, and a standing in words."""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from account.conditions import IN_DOUBT, NOTHING_TO_DO, Code, Condition, condition, usd
from account.settings import STOPPING
from account.standing import HeldPosition, OpenOrder, Standing
from account.words import order_in_words, position_in_words
from mandate.limits import LIMITS
from mandate.markets import Markets
from mandate.narrowing import Source
from mandate.terms import DAY_MS, plain, spell_time
from mandate.use import Use
from mandate.verification import WARNING_DAYS

# The limits whose use only grows within their period.
COUNTED = {
    "max_loss_usd": (Code.LOSS_LIMIT_REACHED, "the loss"),
    "max_daily_loss_usd": (Code.DAILY_LOSS_REACHED, "today's loss"),
    "max_daily_orders": (Code.DAILY_ORDERS_SPENT, "today's number of openings"),
    "max_daily_notional_usd": (Code.DAILY_NOTIONAL_SPENT, "today's total"),
}
_NEAR = Decimal("0.8")
_TERM_STEPS = (1, 3, WARNING_DAYS)
# These stop openings after midnight too.
_LASTING = (Code.LOSS_LIMIT_REACHED, Code.FROZEN, Code.MANDATE_EXPIRED, Code.KEY_NOT_LISTED)
_MOST_NAMED = 6
_UNREAD = "not known, since the venue has not been read"


def conditions(standing: Standing, *, is_guarded: bool) -> Iterator[Condition]:
    stoppages = standing.stoppages
    if is_key_gone := Code.KEY_NOT_LISTED in stoppages:
        yield key_is_gone(standing, is_revoked=False)
    if (problem := stoppages.get(Code.STATE_UNREADABLE)) and problem != STOPPING:
        yield condition(Code.STATE_UNREADABLE, f"the guardian takes exits only: {problem}")
    if Code.STALE_DATA in stoppages and is_guarded:
        message = (
            "the guardian has no fresh readings from the venue, so nothing opens, and a close-out"
            " may come late. Its log says why"
        )
        yield condition(Code.STALE_DATA, message, amount=open_amount(standing))
    if reason := stoppages.get(Code.FROZEN):
        message = f"nothing opens, but the key is not revoked: {reason}"
        yield condition(Code.FROZEN, message, "mandate unfreeze")
    yield from _about_limits(standing, can_close=is_guarded and not is_key_gone)
    yield from _about_term(standing)
    if standing.backstop_missing and is_guarded and not is_key_gone:
        message = (
            f"the venue has not taken the backstop for {_some(standing.backstop_missing)}, so"
            " nothing more opens, and the loss limit holds only while the guardian runs"
        )
        yield condition(Code.BACKSTOP_MISSING, message, amount=open_amount(standing))
    for position in (each for each in held(standing) if each.stop_fell_short):
        left = f"{plain(position.uncovered_size)} {position.market}"
        yield condition(
            Code.EXIT_FAILED,
            f"a stop-loss fired, and {left} is still open with no stop-loss",
            "mandate flatten",
            title="a stop-loss closed only a part",
            amount=f"{usd(position.value_usd)} open",
            subject=f"stop {position.market}",
        )


def key_is_gone(standing: Standing | None, *, is_revoked: bool) -> Condition:
    message = "the venue does not list the key: it was replaced, pruned, or revoked from elsewhere"
    if is_revoked:
        message = "you revoked the key, and its life is over"
    is_open = standing is None or may_be_open(standing)
    if standing and is_open:
        message += f". {what_protects(standing, outlives_key=True)}"
    return condition(
        Code.KEY_NOT_LISTED,
        message,
        "mandate rotate",
        level="warning" if is_revoked and not is_open else None,
        title="you revoked the key" if is_revoked else None,
        remedy=None if is_open else NOTHING_TO_DO,
        amount=open_amount(standing) if standing else None,
        stage=str(is_revoked),
    )


def reached(name: str, use: Use) -> str:
    show = LIMITS[name].show
    return f"{COUNTED[name][1]} has reached {show(round(use.used, 2))} of {show(use.limit)}"


def held(standing: Standing) -> list[HeldPosition]:
    return [position for position in standing.positions if position.is_counted]


def openings(standing: Standing) -> list[OpenOrder]:
    """Those that rest in the counted markets, whoever placed them."""
    counted = Markets.of(standing.counted_markets)
    return [order for order in standing.orders if not order.reduce_only and order.market in counted]


def is_read(standing: Standing) -> bool:
    """Until the positions have been read, having none proves nothing."""
    return bool(standing.equity_usd)


def may_be_open(standing: Standing) -> bool:
    return bool(held(standing) or openings(standing)) or not is_read(standing)


def open_amount(standing: Standing) -> str | None:
    values = {
        "open": [position.value_usd for position in held(standing)],
        "in resting orders": [o.size * (o.trigger_price or o.price) for o in openings(standing)],
    }
    amounts = (f"{usd(sum(each, Decimal(0)))} {what}" for what, each in values.items() if each)
    return " and ".join(amounts) or None


def unprotected(standing: Standing) -> list[str]:
    """The markets whose position has no backstop."""
    return [position.market for position in held(standing) if position.backstop_price is None]


def what_protects(standing: Standing, *, outlives_key: bool = False) -> str:
    """For a time when no guardian can act."""
    if not is_read(standing):
        return f"What is open is {_UNREAD}"
    stops = describe_backstops(standing)
    if unprotected(standing) and not stops:
        return "No backstop is at the venue, so nothing holds the loss to a limit"
    if not standing.closes_out:
        return "No limit acts on what is open"
    if not stops:
        return "No position is open, and no backstop is at the venue for an order that fills"
    text = f"These backstops stay at the venue: {_some(stops)}"
    if bare := unprotected(standing):
        text += f". There is none for {_some(bare)}, so nothing holds that loss to a limit"
    elif standing.backstop_loss_usd is not None:
        text += f". If every backstop fires, the loss is about {usd(standing.backstop_loss_usd)}"
    return (
        text
        + ". Whether the venue fires a stop after its key has ended is not known" * outlives_key
    )


def describe_backstops(standing: Standing) -> list[str]:
    sides = {(position.market, position.size > 0) for position in held(standing)}
    return [
        f"{stop.market} at {plain(stop.price)}"
        + f" for resting {'buys' if stop.is_long else 'sells'}"
        * ((stop.market, stop.is_long) not in sides)
        for stop in standing.backstops
    ]


def describe_open(standing: Standing) -> str:
    largest = sorted(held(standing), key=lambda position: -position.value_usd)
    positions = _some([describe_held(position) for position in largest]) or "no position"
    positions = positions if is_read(standing) else _UNREAD
    resting = _some([_describe_opening(order) for order in openings(standing)])
    return positions + (f", and orders that can open ({resting})" if resting else "")


def describe_held(position: HeldPosition) -> str:
    stop = f", backstop at {plain(position.backstop_price)}" if position.backstop_price else ""
    return position_in_words(position.market, position.size, position.value_usd) + stop


def describe_room(uses: Mapping[str, Use]) -> str:
    """Under each loss limit."""
    names = {"max_loss_usd": "the loss limit", "max_daily_loss_usd": "the daily loss limit"}
    limited = ((uses[name], what) for name, what in names.items() if name in uses)
    return ", ".join(f"{usd(use.left)} of {what} of {usd(use.limit)}" for use, what in limited)


def _about_limits(standing: Standing, *, can_close: bool) -> Iterator[Condition]:
    # Beside a loss that ends the trading, the day's limits say nothing that the owner needs.
    is_over = Code.LOSS_LIMIT_REACHED in standing.stoppages and not standing.is_count_lost
    ends_at_midnight = not any(code in standing.stoppages for code in _LASTING)
    for name, (code, _) in COUNTED.items():
        if (use := standing.uses.get(name)) is None or (is_over and name != "max_loss_usd"):
            continue
        flag, stage = LIMITS[name].flag, f"{use.limit} {standing.at_ms // DAY_MS}"
        fix = f"mandate {'amend' if use.source is Source.MANDATE else 'policy set'} --{flag} AMOUNT"
        amount = f"{usd(use.used)} lost" if "loss" in name else None
        message = reached(name, use) + ", so nothing opens before 00:00 UTC" * ends_at_midnight
        if code not in standing.stoppages:
            if use.used >= use.limit * _NEAR:
                near = reached(name, use)
                yield condition(Code.LIMIT_NEAR, near, amount=amount, subject=flag, stage=stage)
        elif code is Code.LOSS_LIMIT_REACHED:
            yield _loss_limit(standing, use, fix, can_close=can_close)
        elif code is Code.DAILY_LOSS_REACHED and (held(standing) or not is_read(standing)):
            message += ". This limit closes no position, so what is open can lose more"
            yield condition(code, message, "mandate flatten", amount=amount, stage=stage)
        else:
            yield condition(code, message, fix, remedy=NOTHING_TO_DO, amount=amount, stage=stage)


def _loss_limit(standing: Standing, use: Use, fix: str, *, can_close: bool) -> Condition:
    code, lost_usd = Code.LOSS_LIMIT_REACHED, max(-standing.profit_usd, Decimal(0))
    if standing.is_count_lost:
        message = "the count of the loss was lost with the ledger, or left in another home"
        message += ", so nothing opens until you sign a mandate again"
        words, wait = "the count of the loss is lost", "Exits still pass, so this can wait."
        return condition(code, message, "mandate amend", title=words, remedy=wait, stage="lost")
    title = remedy = None
    amount: str | None = f"{usd(lost_usd)} lost"
    has_fired = standing.has_backstop_fired
    cause = f"the loss limit of {usd(use.limit)} is reached"
    if has_fired:
        cause = f"a backstop has fired, to hold the loss to its limit of {usd(use.limit)}"
    if not is_read(standing):
        stage, then = "unread", f"What is open is {_UNREAD}"
    elif not held(standing):
        stage, remedy = "flat", NOTHING_TO_DO
        if standing.closes_out:
            title = f"{'a backstop fired, and ' * has_fired}the positions are closed"
        then = f"The final loss is {usd(lost_usd)}"
        if not standing.is_loss_known:
            stage, amount = stage + IN_DOUBT, None
            then = "The final loss is not known yet, since some of the venue's readings are missing"
    elif standing.close_out == "done":
        stage, title = "open again", "a position is open again after the close-out"
        then = "The guardian closes out only once, so no limit acts on it"
    elif not standing.closes_out:
        stage, then = "open", "The positions stay open, and can lose more"
    elif can_close:
        stage, then = "closing", "The guardian has not closed the positions yet, and keeps trying"
    else:
        stage, then = "cannot close", "The guardian cannot close the positions"
    if owners := [_describe_opening(o) for o in openings(standing) if o.client is None]:
        then += f". Your own orders can open a position that no limit closes: {_some(owners)}"
        remedy = remedy and "Cancel those orders in Hyperliquid's app."
    return condition(
        code,
        f"{cause}. {then}. Nothing opens until you sign a mandate with a higher limit",
        "mandate flatten" if held(standing) or owners else fix,
        title=title,
        remedy=remedy,
        amount=amount,
        stage=f"{use.limit} {stage}",
    )


def _about_term(standing: Standing) -> Iterator[Condition]:
    left_ms, when = standing.expires_ms - standing.at_ms, spell_time(standing.expires_ms)
    amount, protection = open_amount(standing), what_protects(standing, outlives_key=True)
    if left_ms <= 0:
        message = f"the term ended at {when}, and the venue may go on taking the key"
        message += f". {protection}" if amount else ""
        yield condition(Code.MANDATE_EXPIRED, message, "mandate revoke", amount=amount, stage=when)
    elif days := next((days for days in _TERM_STEPS if left_ms <= days * DAY_MS), None):
        message = f"the term ends at {when}, in {left_ms / DAY_MS:.1f} days"
        if amount and days == _TERM_STEPS[0]:
            message += f". From then on the guardian may be unable to close. {protection}"
        stage = f"{when} {days}"
        yield condition(Code.TERM_ENDING, message, "mandate rotate", amount=amount, stage=stage)


def _describe_opening(order: OpenOrder) -> str:
    size = order.size or order.filled
    return order_in_words(order.market, order.is_buy, size, order.price, order.trigger_price)


def _some(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
