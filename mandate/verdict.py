"""The verdict: a pure function of a request, a mandate and a situation."""

from decimal import Context, Decimal, localcontext

import msgspec
from msgspec.structs import replace

import mandate.old_rules as old_rules
import mandate.rules as rules
from mandate.actions import (
    Action,
    Cancel,
    CancelByCloid,
    Order,
    Place,
    targets_of,
    with_orders,
    without_cancels_of,
    without_free_builder,
)
from mandate.case import Case, Placement
from mandate.errors import MandateError
from mandate.prices import within_bound
from mandate.refusal import Refused
from mandate.situation import Situation
from mandate.verification import Mandate
from mandate.wall_rules import not_its_own
from mandate.way_out import way_out

# An audit replays each journal entry by the version that judged it. To change what a rule decides,
# raise this number, and keep the old decision in `old_rules`.
RULES_VERSION = 4
ACTION_LIFE_MS = 10_000
_EXACT = Context(prec=80)  # The caller's own decimal context must not round a limit away.


class Approved(msgspec.Struct, frozen=True, kw_only=True):
    action: Action  # Sign this very object.
    vault_address: str | None
    openings_usd: tuple[Decimal | None, ...]  # For each order: its value, or None for an exit.
    is_exit: bool
    expires_ms: int | None = None  # Sign it as the action's `expiresAfter`.
    needs_sending: bool = True  # If False, tell the client that it is done, and sign nothing.


def judge(
    action: Action,
    vault_address: str | None,
    mandate: Mandate,
    situation: Situation,
    *,
    version: int = RULES_VERSION,
) -> Approved | Refused:
    """Approves the request, or refuses it by the first rule that it breaks.

    The approved action lacks the cancels of others' orders, and has each exit within its bound.
    """
    if not 1 <= version <= RULES_VERSION:
        message = f"version {version} of the rules is unknown"
        raise MandateError("unknown-rules", message, "upgrade agent-mandate")
    if version >= 3:
        action = without_free_builder(action)
    if version >= 4 and isinstance(action, Cancel | CancelByCloid):
        if (own := without_cancels_of(action, situation.foreign_orders)) is None:
            return not_its_own(targets_of(action)[0])
        action, situation = own, replace(situation, foreign_orders=())
    with localcontext(_EXACT):
        case = Case(action, vault_address, mandate, situation, version)
        if version < 4:
            if refusal := next(old_rules.refusals(case), None):
                return refusal
        elif refusal := next(rules.refusals(case), None):
            return replace(refusal, would_pass=way_out(case))
        else:
            action = with_orders(action, tuple(map(_as_sent, case.orders)))
        if isinstance(action, Place) and not rules.builder_allowed(case):
            action = replace(action, builder=None)  # Only an exit gets here.
        terms = mandate.terms
        return Approved(
            action=action,
            vault_address=None if terms.account == terms.owner else terms.account.lower(),
            openings_usd=tuple(None if o.order.reduce_only else o.value_usd for o in case.orders),
            is_exit=case.is_exit,
            expires_ms=_expiry_ms(case) if version >= 2 else None,
            # A repeat of a leverage above the limit could arrive after it was lowered, and raise it
            # again.
            needs_sending=version < 2 or not any(rules.leverage_too_high(case)),
        )


def _as_sent(placed: Placement) -> Order:
    order = placed.order
    return within_bound(order, placed.market, placed.parent) if order.reduce_only else order


def _expiry_ms(case: Case) -> int | None:
    """No action outlives the client's own expiry, and no opening outlives the mandate's term."""
    situation = case.situation
    end_ms, ends = situation.now_ms + ACTION_LIFE_MS, [situation.request_expires_ms]
    if not case.is_exit:
        ends += [end_ms, case.mandate.terms.expires_ms]
    elif situation.clock_error_ms is not None:  # A clock that is behind must not expire an exit.
        ends.append(end_ms + situation.clock_error_ms)
    return min(filter(None, ends), default=None)
