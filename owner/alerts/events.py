"""The journal's events that are worth an alert."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from account.conditions import CLOSE_IN_APP, TABLE, Code, Condition, condition, usd
from guardian.outside import record

_AUDIT, _REVOKE = "mandate audit", "mandate revoke if it was not you"
_BY_HAND = f"To finish it, {CLOSE_IN_APP}."
_Make = Callable[..., Condition]


def _as(code: Code, fix: str | None = None, **more: Any) -> _Make:
    return partial(condition, code, fix=fix, **more)


def _end_of(code: Code) -> _Make:
    remedy = TABLE[Code.SETTINGS_CHANGED].remedy
    return _as(code, title=TABLE[code].ended, remedy=remedy, has_ended=True)


# By event: its text, with {} for the detail, and its condition. Repeats of these are counted.
HAPPENINGS: dict[str, tuple[str, _Make]] = {
    record.TRADE_EVENT: (
        "the guardian did not send {}, so it froze trading",
        _as(Code.OUTSIDE_ACTIVITY, f"mandate unfreeze, or {_REVOKE}", subject="counted markets"),
    ),
    record.ORDER_EVENT: ("the guardian did not send {}", _as(Code.OUTSIDE_ACTIVITY, _REVOKE)),
    record.MONEY_EVENT: (
        "the venue shows {}, which no guardian makes",
        _as(Code.OUTSIDE_ACTIVITY, _REVOKE, title="money has moved", subject="transfers"),
    ),
    record.ELSEWHERE_EVENT: (
        "the key can also trade your other accounts, and {}",
        _as(
            Code.OUTSIDE_ACTIVITY,
            _REVOKE,
            level="warning",
            title="another account of yours is in use",
            subject="other accounts",
        ),
    ),
    record.NEW_AGENT_EVENT: ("the venue now lists {}", _as(Code.UNKNOWN_AGENT, _AUDIT)),
    record.OLD_AGENT_EVENT: (
        "the venue also lists {}, which can trade around the guardian",
        _as(Code.UNKNOWN_AGENT, level="warning", title="the account has another agent"),
    ),
    record.LIQUIDATED_EVENT: ("the venue closed it by force, with {}", _as(Code.LIQUIDATED)),
    record.SETTLED_EVENT: (
        "the venue made {}",
        _as(Code.OUTSIDE_ACTIVITY, level="note", title="the venue settled a holding", remedy=""),
    ),
    record.UNCHECKED_EVENT: (
        "the venue shows {}. It may be the guardian's own, from a time that the ledger has lost",
        _as(Code.RECORD_INCOMPLETE, _AUDIT),
    ),
    "fills-missing": ("{}", _as(Code.RECORD_INCOMPLETE, _AUDIT)),
    "new-ledger": ("the guardian has begun a new ledger", _as(Code.RECORD_INCOMPLETE, _AUDIT)),
}
# Each of these replaces an earlier one about the same thing that has not been sent yet.
SWITCHES: dict[str, tuple[str, _Make]] = {
    "frozen": ("nothing opens, and exits still pass", _as(Code.FROZEN)),
    "unfrozen": ("the freeze is lifted", _end_of(Code.FROZEN)),
    "client-frozen": ("client {} is frozen", _as(Code.CLIENT_STOPPED, title="a client is frozen")),
    "client-unfrozen": ("the freeze of client {} is lifted", _end_of(Code.CLIENT_STOPPED)),
    "flatten-began": ("{}", _as(Code.FROZEN, title="flattening has begun")),
    "flatten-done": ("{}, and trading is frozen", _as(Code.FROZEN, title="flattening is done")),
    "flatten-stuck": (
        "flattening has left {}",
        _as(Code.FROZEN, level="problem", title="flattening cannot finish", remedy=_BY_HAND),
    ),
}
_FROZE_ITSELF = _as(Code.CLIENT_STOPPED, level="problem", title="a client has frozen itself")


def happening(event: str, detail: str) -> Condition:
    text, make = HAPPENINGS[event]
    found = re.search(r" (?:for|of|worth) (\d[\d,]{0,19}(?:\.\d{1,8})?) USD", detail)
    amount = found and usd(Decimal(found[1].replace(",", "")))
    return make(text.format(detail), amount=amount)


def switch(event: str, detail: str) -> Condition | None:
    if event in ("client-froze-itself", "reason-for-freezing"):
        client, _, reason = detail.partition(": ")
        text = f"client {client} has frozen itself" + (reason and f', and says: "{reason}"')
        return _FROZE_ITSELF(text, fix=f"mandate unfreeze --client {client}", subject=client)
    if event not in SWITCHES:
        return None
    text, make = SWITCHES[event]
    return make(text.format(detail), subject=detail if event.startswith("client") else "")
