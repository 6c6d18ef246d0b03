"""Everything that the owner may need to know, as one table.

`status` lists the conditions that hold. An alert is one that began or ended, or that happened.
"""

from decimal import Decimal
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

Level = Literal["problem", "warning", "note"]


class Code(StrEnum):
    """A condition that refuses openings has the name that the refusal and `/health` give it."""

    KEY_NOT_LISTED = "key-not-listed"
    NO_GUARDIAN = "no-guardian"
    STATE_UNREADABLE = "state-unreadable"
    STALE_DATA = "stale-data"
    LOSS_LIMIT_REACHED = "loss-limit-reached"
    DAILY_LOSS_REACHED = "daily-loss-reached"
    DAILY_ORDERS_SPENT = "daily-orders-spent"
    DAILY_NOTIONAL_SPENT = "daily-notional-spent"
    LIMIT_NEAR = "limit-near"
    BACKSTOP_MISSING = "backstop-missing"
    EXIT_FAILED = "exit-failed"
    FROZEN = "frozen"
    CLIENT_STOPPED = "client-stopped"
    TERM_ENDING = "term-ending"
    MANDATE_EXPIRED = "mandate-expired"
    OUTSIDE_ACTIVITY = "outside-activity"
    UNKNOWN_AGENT = "unknown-agent"
    LIQUIDATED = "liquidated"
    RECORD_INCOMPLETE = "record-incomplete"
    REFUSED = "refused"
    SETTINGS_CHANGED = "settings-changed"
    SETUP_NEEDED = "setup-needed"
    ALERTS_FAILING = "alerts-failing"
    COMPUTER_UNSAFE = "computer-unsafe"
    SUMMARY = "summary"


class Row(NamedTuple):
    level: Level
    title: str
    remedy: str = ""  # It can be followed with only a phone, and gives the steps in a safe order.
    ended: str = ""  # The title of the alert for its end, if that is worth one.


CLOSE_IN_APP = (
    "use Hyperliquid's app to cancel any orders that can open, and then close the positions"
)
NOTHING_TO_DO = "Nothing needs doing now."
_IF_NOT_YOU = "If that was not you, someone can write to the guardian's computer."
_END_THE_KEY = (
    "First remove the agent on the API page of Hyperliquid's app, so that it cannot open again."
    f" Next, {CLOSE_IN_APP}."
)
_AT_MIDNIGHT = "Openings pass again at 00:00 UTC."
IN_DOUBT = "?"  # It ends a stage that is no news to an owner who was told that stage for certain.

TABLE = {
    Code.KEY_NOT_LISTED: Row(
        "problem",
        "the key is gone",
        f"The guardian can close nothing, so {CLOSE_IN_APP}.",
        "the guardian has a working key again",
    ),
    Code.NO_GUARDIAN: Row(
        "problem",
        "the guardian is not running",
        f"If it does not come back soon and you do not want to hold on, {CLOSE_IN_APP}.",
        "the guardian is running",
    ),
    Code.STATE_UNREADABLE: Row(
        "problem",
        "the guardian takes exits only",
        "Exits still pass, so this can wait until you are at the computer.",
        "the guardian's files are sound again",
    ),
    Code.STALE_DATA: Row(
        "warning",
        "the guardian cannot read the venue",
        f"If it lasts and you want to end the risk, {CLOSE_IN_APP}.",
        "the guardian can read the venue again",
    ),
    Code.LOSS_LIMIT_REACHED: Row(
        "problem",
        "the loss limit is reached",
        f"To stop the loss, {CLOSE_IN_APP}.",
        "the loss limit has room again",
    ),
    Code.DAILY_LOSS_REACHED: Row(
        "problem",
        "today's loss limit is reached",
        f"To stop the loss, {CLOSE_IN_APP}.",
        "the daily loss limit has room again",
    ),
    Code.DAILY_ORDERS_SPENT: Row("warning", "today's openings are used up", _AT_MIDNIGHT),
    Code.DAILY_NOTIONAL_SPENT: Row("warning", "today's total is used up", _AT_MIDNIGHT),
    Code.LIMIT_NEAR: Row("note", "a limit is nearly used up"),
    Code.BACKSTOP_MISSING: Row(
        "problem",
        "a backstop is missing",
        "Set a stop-loss on that position in Hyperliquid's app, or close it there.",
        "the backstops are in place again",
    ),
    Code.EXIT_FAILED: Row(
        "problem",
        "an exit has failed",
        "If the position should be closed, close it in Hyperliquid's app.",
        "exits pass again, or nothing is left to close",
    ),
    Code.FROZEN: Row("warning", "trading is frozen", "", "trading is no longer frozen"),
    Code.CLIENT_STOPPED: Row(
        "warning",
        "a client can open nothing",
        "Its positions stay open. If you do not want them, close them in Hyperliquid's app.",
        "a client is no longer frozen",
    ),
    Code.TERM_ENDING: Row(
        "warning",
        "the key's term is ending",
        f"If you cannot renew it in time, {CLOSE_IN_APP}.",
    ),
    Code.MANDATE_EXPIRED: Row("problem", "the key's term has ended", _END_THE_KEY),
    Code.OUTSIDE_ACTIVITY: Row(
        "problem",
        "someone traded around the guardian",
        f"If that was not you, the key may be stolen. {_END_THE_KEY}",
    ),
    Code.UNKNOWN_AGENT: Row(
        "problem",
        "an unknown agent can trade the account",
        "If you did not approve it, your wallet may be stolen. First remove the agent on the API"
        f" page of Hyperliquid's app. Next, {CLOSE_IN_APP}. Last, move your money to a new wallet.",
    ),
    Code.LIQUIDATED: Row(
        "problem",
        "a position was liquidated",
        "In Hyperliquid's app, check the margin of the positions that are left.",
    ),
    Code.RECORD_INCOMPLETE: Row(
        "warning",
        "the guardian's record is incomplete",
        "In Hyperliquid's app, check that the history and the open orders are as you expect.",
        "the outcome of every request is known again",
    ),
    Code.REFUSED: Row("warning", "the guardian refused an order"),
    Code.SETTINGS_CHANGED: Row("warning", "a setting has changed", f"{_IF_NOT_YOU} {_END_THE_KEY}"),
    Code.SETUP_NEEDED: Row("warning", "the setup needs attention"),
    Code.ALERTS_FAILING: Row("warning", "alerts are failing"),
    Code.COMPUTER_UNSAFE: Row("problem", "the computer is not set up safely"),
    Code.SUMMARY: Row("note", "daily summary"),
}


class Condition(msgspec.Struct, frozen=True):
    code: Code
    message: str  # It may quote a client or the venue.
    fix: str | None  # The one command that mends it.
    level: Level
    title: str  # Always our own words.
    remedy: str
    subject: str = ""  # Such as a market, where several with one code can hold at once.
    stage: str = ""  # When this changes, the owner is told again.
    has_ended: bool = False  # Whether this is the news that it no longer holds.


def condition(
    code: Code,
    message: str,
    fix: str | None = None,
    *,
    level: Level | None = None,
    title: str | None = None,
    remedy: str | None = None,
    amount: str | None = None,
    subject: str = "",
    stage: str = "",
    has_ended: bool = False,
) -> Condition:
    """What is left out comes from the table. The `amount` that is at stake leads the title."""
    row = TABLE[code]
    title = ": ".join(filter(None, (amount, title or row.title)))
    remedy = row.remedy if remedy is None else remedy
    level = level or row.level
    return Condition(code, message, fix, level, title, remedy, subject, stage, has_ended)


def end_of(code: Code, subject: str = "") -> Condition:
    ended = TABLE[code].ended
    return condition(
        code, ended, level="note", title=ended, remedy="", subject=subject, has_ended=True
    )


def usd(amount: Decimal) -> str:
    return f"{amount:z,.2f} USD"
