"""The verdict: a pure function of a request, a mandate and a situation."""

from decimal import Context, Decimal, localcontext

import msgspec

import mandate.rules as rules
from mandate.actions import Action, Place, without_free_builder
from mandate.case import Case
from mandate.errors import MandateError
from mandate.refusal import Refused
from mandate.situation import Situation
from mandate.verification import Mandate
from mandate.way_out import way_out

# An audit replays each journal entry by the version that judged it. To change what a rule decides,
# raise this number, and keep the old decision for a lower `Case.version`.
# Version 2 added `Approved.expires_ms` and `Approved.needs_sending`.
# Version 3 drops a builder whose fee is 0, and widens the band on triggers that are exits.
RULES_VERSION = 3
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
    """Approves the whole request, or refuses it by the first rule that it breaks."""
    if not 1 <= version <= RULES_VERSION:
        message = f"version {version} of the rules is unknown"
        raise MandateError("unknown-rules", message, "upgrade agent-mandate")
    if version >= 3:
        action = without_free_builder(action)
    with localcontext(_EXACT):
        case = Case(action, vault_address, mandate, situation, version)
        for rule in rules.FOR_EXITS if case.is_exit else rules.FOR_OPENINGS:
            if refusal := next(rule(case), None):
                return msgspec.structs.replace(refusal, would_pass=way_out(case))
        if isinstance(action, Place) and not rules.builder_allowed(case):
            action = msgspec.structs.replace(action, builder=None)  # Only an exit gets here.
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


def _expiry_ms(case: Case) -> int | None:
    """No action outlives the client's own expiry, and no opening outlives the mandate's term."""
    situation = case.situation
    end_ms, ends = situation.now_ms + ACTION_LIFE_MS, [situation.request_expires_ms]
    if not case.is_exit:
        ends += [end_ms, case.mandate.terms.expires_ms]
    elif situation.clock_error_ms is not None:  # A clock that is behind must not expire an exit.
        ends.append(end_ms + situation.clock_error_ms)
    return min(filter(None, ends), default=None)
