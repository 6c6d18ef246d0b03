"""The rules. Each yields its refusals. `stale_data` refuses for any that lacks a reading."""

from collections.abc import Iterator
from decimal import Decimal

from mandate.actions import CLOID_PREFIX, Place, UpdateLeverage
from mandate.backstop_rules import (
    backstop_missing,
    loss_limit_too_near,
    nothing_to_protect,
    only_backstops,
    opens_behind_a_close,
)
from mandate.case import Case
from mandate.narrowing import Source
from mandate.prices import reference_price
from mandate.refusal import NOTHING, Refused, Remedy, Rule, WouldPass, cents, smaller
from mandate.terms import DAY_MS, plain, spell_time
from mandate.use import daily_notional, daily_orders, total_usd
from mandate.wall_rules import not_own_exit, stop_required

Refusals = Iterator[Refused]


def bad_nonce(case: Case) -> Refusals:
    # The guardian signs with a fresh nonce, which would revive a request too old for the venue.
    nonce, now_ms = case.situation.request_nonce, case.situation.now_ms
    if nonce is not None and not now_ms - 2 * DAY_MS < nonce < now_ms + DAY_MS:
        message = "the nonce is over two days behind, or a day ahead of, the venue's time"
        yield Refused(
            Rule.BAD_NONCE, message, would_pass=_resent("once this computer's clock is right")
        )


def request_expired(case: Case) -> Refusals:
    expires_ms = case.situation.request_expires_ms
    if expires_ms is not None and expires_ms <= case.situation.now_ms:
        yield Refused(
            Rule.REQUEST_EXPIRED,
            "its expiresAfter has passed",
            would_pass=_resent("with a later one"),
        )


def reserved_cloid(case: Case) -> Refusals:
    # The audit takes such a cloid as proof of the journal's state, so no client may invent one.
    own = case.situation.own_cloids
    for cloid in (placed.order.cloid or "" for placed in case.orders):
        if cloid.startswith(CLOID_PREFIX) and cloid not in own:
            message = f"cloids that begin with {CLOID_PREFIX} are the guardian's"
            yield Refused(
                Rule.RESERVED_CLOID, message, would_pass=_resent("with another cloid, or none")
            )


def mandate_expired(case: Case) -> Refusals:
    now_ms, expires_ms = case.situation.now_ms, case.mandate.terms.expires_ms
    if not case.mandate.in_force(now_ms):
        why = f"ended at {spell_time(expires_ms)}" if now_ms >= expires_ms else "has not begun"
        yield Refused(Rule.MANDATE_EXPIRED, f"the mandate {why}", Source.MANDATE)


def frozen(case: Case) -> Refusals:
    if case.situation.frozen:
        why = case.situation.frozen_because
        message = f"only exits pass, because {why}" if why else None
        yield Refused(Rule.FROZEN, message or "the owner has frozen trading, so only exits pass")
    if case.situation.client_frozen:
        message = "this client is frozen until the owner lifts that, so only exits pass"
        yield Refused(Rule.FROZEN, message)


def loss_limit_reached(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_loss_usd"]
    loss = case.situation.term_loss_usd
    if not case.openings or limit is None:
        return
    if case.situation.count_is_lost:
        message = (
            "the record of the loss is gone, so the loss limit counts as reached"
            " until the owner signs a newer mandate"
        )
        yield Refused(Rule.LOSS_LIMIT_REACHED, message, source, limit)
    elif case.situation.is_stopped_out and not (loss is not None and loss >= limit):
        message = (
            "a stop that keeps the loss limit has fired, so the limit counts as reached"
            " until the owner signs a newer mandate"
        )
        yield Refused(Rule.LOSS_LIMIT_REACHED, message, source, limit, loss)
    elif loss is not None and loss >= limit:
        message = (
            f"the loss reached {cents(loss)} USD; the limit is {plain(limit)} USD,"
            " and only the owner can raise it"
        )
        yield Refused(Rule.LOSS_LIMIT_REACHED, message, source, limit, loss)


def wrong_account(case: Case) -> Refusals:
    terms = case.mandate.terms
    if (case.vault_address or terms.owner).lower() != terms.account.lower():
        needed = "absent" if terms.account == terms.owner else terms.account
        yield Refused(Rule.WRONG_ACCOUNT, f"vaultAddress must be {needed}", Source.MANDATE)


def market_not_allowed(case: Case) -> Refusals:
    for asset in case.assets:
        if asset not in case.situation.markets:
            message = f"asset {asset} is not among the markets"
            yield Refused(Rule.MARKET_NOT_ALLOWED, message, Source.MANDATE)
        elif (market := case.situation.markets[asset]) is None:
            continue
        elif asset in case.opening_assets:
            for allowed, source in case.limits.each["markets"]:
                if market.name not in allowed:
                    message = f"{market.name} is not among the markets: {allowed}"
                    yield Refused(Rule.MARKET_NOT_ALLOWED, message, source)
            if not market.usdc_collateral:  # Its prices are in a token of unknown worth.
                message = f"the collateral of {market.name} is not USDC"
                yield Refused(Rule.MARKET_NOT_ALLOWED, message, Source.MANDATE)
        elif not case.may_exit(market.name):
            message = f"no mandate has listed {market.name}"
            yield Refused(Rule.MARKET_NOT_ALLOWED, message, Source.MANDATE)


def builder_allowed(case: Case) -> bool:
    builder = case.action.builder if isinstance(case.action, Place) else None
    fee = case.mandate.terms.fee
    if builder is None or fee is None:
        return builder is None
    return builder.address == fee.builder.lower() and builder.tenths_bp <= fee.max_tenths_bp


def fee_not_allowed(case: Case) -> Refusals:
    if not builder_allowed(case):
        message = f"the builder fee allowed is {case.mandate.terms.fee or 'none'}"
        yield Refused(Rule.FEE_NOT_ALLOWED, message, Source.MANDATE)


def duplicate_order(case: Case) -> Refusals:
    in_batch: set[str] = set()
    for placed in case.openings:
        if (cloid := placed.order.cloid) is None:
            continue
        its_own = placed.modifies is not None and placed.modifies.cloid == cloid
        if cloid in in_batch or (cloid in case.situation.taken_cloids and not its_own):
            yield Refused(Rule.DUPLICATE_ORDER, f"cloid {cloid} is that of a live or filled order")
        in_batch.add(cloid)


def price_too_far(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_slippage_percent"]
    for placed in case.openings:
        order, market = placed.order, placed.market
        if market is None or market.mark is None:
            continue
        reference, side = reference_price(order, market.mark), 1 if order.is_buy else -1
        furthest = reference * (1 + side * limit / 100)
        if side * (order.price - furthest) > 0:
            asked = round(side * (order.price / reference - 1) * 100, 4)
            message = (
                f"{order.price_text} is {plain(asked)}% through {plain(reference)};"
                f" the limit is {plain(limit)}%"
            )
            text = f"a price of {plain(furthest)} or {'less' if order.is_buy else 'more'}"
            nearer = WouldPass(Remedy.NEARER_PRICE, text, furthest)
            yield Refused(Rule.PRICE_TOO_FAR, message, source, limit, None, asked, nearer)


def order_too_large(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_order_usd"]
    for placed in case.openings:
        if (asked := placed.value_usd) is not None and asked > limit:
            message = f"the order is worth {cents(asked)} USD; the limit is {plain(limit)} USD"
            yield Refused(Rule.ORDER_TOO_LARGE, message, source, limit, None, asked, smaller(limit))


def leverage_too_high(case: Case) -> Refusals:
    most, source = case.limits.narrowest["max_leverage"]
    found = []
    if isinstance(case.action, UpdateLeverage):
        found.append(("the leverage asked for", case.action.leverage))
    for placed in case.openings:
        if (market := placed.market) and market.leverage:
            found.append((f"the leverage of {market.name} at the venue", market.leverage.value))
    for what, value in found:
        if value > most:
            limit, asked = Decimal(most), Decimal(value)
            message = f"{what} is {value}x; the limit is {most}x"
            lower = WouldPass(Remedy.LOWER_LEVERAGE, f"leverage set to {most}x or less", limit)
            yield Refused(Rule.LEVERAGE_TOO_HIGH, message, source, limit, None, asked, lower)


def position_too_large(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_position_usd"]
    for placed, asked, sides in case.sides_before_each_opening():
        order = placed.order
        used = sides[order.asset][order.is_buy]
        if placed.market and used + asked > limit:
            what = f"the {'long' if order.is_buy else 'short'} side of {placed.market.name}"
            message = _over(what, used, asked, limit)
            room = smaller(limit - used)
            yield Refused(Rule.POSITION_TOO_LARGE, message, source, limit, used, asked, room)


def total_position_too_large(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_position_total_usd"]
    others = case.situation.other_positions_usd
    if limit is None or others is None:
        return
    for placed, value, sides in case.sides_before_each_opening():
        used = others + total_usd(sides)
        own = sides[placed.order.asset]
        # An opening on the smaller side adds nothing until that side becomes the larger.
        free = max(own.values()) - own[placed.order.is_buy]
        asked = max(value - free, Decimal(0))
        if used + asked > limit:
            message = _over("the total of all markets", used, asked, limit)
            room = smaller(limit - used + free) if used <= limit else NOTHING
            yield Refused(Rule.TOTAL_POSITION_TOO_LARGE, message, source, limit, used, asked, room)


def daily_orders_spent(case: Case) -> Refusals:
    if asked := Decimal(len(case.openings)):
        limit, source, used, _ = daily_orders(case.limits, case.situation)
        if used + asked > limit:
            message = f"{used} of the day's {limit} openings are used, and this adds {asked}"
            remedy = _tomorrow(case) if asked <= limit else NOTHING
            if used < limit:
                remedy = WouldPass(Remedy.SMALLER_ORDER, f"a batch of {limit - used} at most")
            yield Refused(Rule.DAILY_ORDERS_SPENT, message, source, limit, used, asked, remedy)


def daily_notional_spent(case: Case) -> Refusals:
    asked = sum(placed.value_usd or 0 for placed in case.openings)
    if asked and (room := daily_notional(case.limits, case.situation)):
        limit, source, used, _ = room
        if used + asked > limit:
            what, caveat = "the day's total", ""
            if case.limits.format >= 2:
                what = "the day's total of filled and open orders"
                caveat = ", unless open orders still fill the limit; cancelling one frees its part"
            message = _over(what, used, asked, limit)
            remedy = smaller(limit - used, otherwise=_tomorrow(case, caveat))
            yield Refused(Rule.DAILY_NOTIONAL_SPENT, message, source, limit, used, asked, remedy)


def daily_loss_reached(case: Case) -> Refusals:
    limit, source = case.limits.narrowest["max_daily_loss_usd"]
    loss = case.situation.loss_usd
    if case.openings and limit is not None and loss is not None and loss >= limit:
        what, caveat = f"today's loss reached {cents(loss)} USD", ""
        if case.limits.format == 1:
            what = f"the account is down {cents(loss)} USD"
            # Open positions' losses carry over midnight, so we cannot say that it would pass
            # tomorrow.
            caveat = ", unless open positions are still down that much"
        message = f"{what}; openings stop at {plain(limit)} USD"
        remedy = _tomorrow(case, caveat)
        yield Refused(Rule.DAILY_LOSS_REACHED, message, source, limit, loss, None, remedy)


def stale_data(case: Case) -> Refusals:
    missing = []
    if any(case.situation.markets.get(asset) is None for asset in case.assets):
        missing.append("the list of markets")
    for placed in case.openings:
        if market := placed.market:
            names = ("mark", "leverage", "exposure")
            missing += [f"{market.name}'s {n}" for n in names if getattr(market, n) is None]
    if case.openings:
        missing += _missing_totals(case)
    if missing:
        message = f"no fresh reading of {', '.join(dict.fromkeys(missing))}"
        later = WouldPass(Remedy.LATER, "the same request once the venue answers again")
        yield Refused(Rule.STALE_DATA, message, would_pass=later)


def _missing_totals(case: Case) -> Iterator[str]:
    situation, each = case.situation, case.limits.each
    if each["max_daily_loss_usd"] and situation.loss_usd is None:
        yield "the day's loss"
    if each["max_loss_usd"] and situation.term_loss_usd is None:
        yield "the loss"
    if daily_notional(case.limits, situation) is None:
        yield "the day's filled and open orders"
    if each["max_position_total_usd"]:
        # A market in which the batch only exits counts towards the total too.
        unknown = (m.mark is None or m.exposure is None for m in case.mandate_markets().values())
        if situation.other_positions_usd is None or any(unknown):
            yield "the positions in all markets"


def state_unreadable(case: Case) -> Refusals:
    if case.situation.unreadable is not None:
        yield Refused(Rule.STATE_UNREADABLE, case.situation.unreadable)


def _over(what: str, used: Decimal, asked: Decimal, limit: Decimal) -> str:
    return (
        f"{what} stands at {cents(used)} USD and this adds {cents(asked)} USD;"
        f" the limit is {plain(limit)} USD"
    )


def _resent(how: str) -> WouldPass:
    return WouldPass(Remedy.LATER, f"a new request {how}")


def _tomorrow(case: Case, caveat: str = "") -> WouldPass:
    midnight_ms = (case.situation.now_ms // DAY_MS + 1) * DAY_MS
    if midnight_ms >= case.mandate.terms.expires_ms:
        return NOTHING
    text = f"an order from {spell_time(midnight_ms)}{caveat}"
    return WouldPass(Remedy.LATER, text, Decimal(midnight_ms))


_FOR_ALL = (bad_nonce, request_expired, reserved_cloid, only_backstops)
FOR_EXITS = (
    *_FOR_ALL,
    wrong_account,
    market_not_allowed,
    not_own_exit,
    stale_data,
    nothing_to_protect,
)
FOR_OPENINGS = (
    *_FOR_ALL,
    mandate_expired,
    frozen,
    loss_limit_reached,
    wrong_account,
    market_not_allowed,
    not_own_exit,
    fee_not_allowed,
    duplicate_order,
    price_too_far,
    stop_required,
    order_too_large,
    leverage_too_high,
    position_too_large,
    total_position_too_large,
    daily_orders_spent,
    daily_notional_spent,
    daily_loss_reached,
    loss_limit_too_near,
    opens_behind_a_close,
    stale_data,
    backstop_missing,
    state_unreadable,
)


def refusals(case: Case) -> Refusals:
    for rule in FOR_EXITS if case.is_exit else FOR_OPENINGS:
        yield from rule(case)
