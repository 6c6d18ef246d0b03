"""The verdict: a pure function of a request, a mandate and a situation."""

from decimal import Context, Decimal, localcontext

import msgspec

import mandate.rules as rules
from mandate.actions import Action, Place
from mandate.case import Case
from mandate.refusal import Refused, Remedy, Rule, WouldPass
from mandate.situation import Situation
from mandate.verification import Mandate

ACTION_LIFE_MS = 10_000
_EXACT = Context(prec=80)  # The caller's own decimal context must not round a limit away.


class Approved(msgspec.Struct, frozen=True, kw_only=True):
    action: Action  # Sign this very object.
    vault_address: str | None
    openings_usd: tuple[Decimal | None, ...]  # For each order: its value, or None for an exit.
    is_exit: bool


def judge(
    action: Action, vault_address: str | None, mandate: Mandate, situation: Situation
) -> Approved | Refused:
    """Approves the whole request, or refuses it by the first rule that it breaks."""
    with localcontext(_EXACT):
        case = Case(action, vault_address, mandate, situation)
        for rule in rules.FOR_EXITS if case.is_exit else rules.FOR_OPENINGS:
            if refusal := next(rule(case), None):
                return _with_way_out(refusal, case)
        if isinstance(action, Place) and not rules.builder_allowed(case):
            action = msgspec.structs.replace(action, builder=None)  # Only an exit gets here.
        terms = mandate.terms
        return Approved(
            action=action,
            vault_address=None if terms.account == terms.owner else terms.account.lower(),
            openings_usd=tuple(None if o.order.reduce_only else o.value_usd for o in case.orders),
            is_exit=case.is_exit,
        )


def _with_way_out(refusal: Refused, case: Case) -> Refused:
    """Tells a caller that is only trying to close a position how to do so."""
    hopeless = refusal.rule in (Rule.WRONG_ACCOUNT, Rule.PRICE_TOO_FAR)
    if hopeless or not case.openings or not all(map(case.would_only_reduce, case.openings)):
        return refusal
    as_exit = WouldPass(Remedy.REDUCE_ONLY, "the same order as reduce-only")
    return msgspec.structs.replace(refusal, would_pass=as_exit)
