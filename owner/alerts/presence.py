"""What the owner is told when the guardian goes away, and when it is back."""

from typing import Literal

from msgspec.structs import replace

from account.attention import (
    describe_open,
    describe_room,
    may_be_open,
    open_amount,
    what_protects,
)
from account.conditions import NOTHING_TO_DO, Code, Condition, condition, end_of, usd
from account.standing import Standing
from mandate.terms import iso_time
from owner.alerts.state import Seen

SILENT_SECONDS = 30
_HOW = {
    "stopped": ("the guardian has stopped", "the guardian was stopped"),
    "died": ("the guardian has died", "the guardian crashed or was killed"),
    "silent": ("the guardian is stuck", f"the guardian has not answered for {SILENT_SECONDS} s"),
}


def gone(how: Literal["stopped", "died", "silent"], last: Standing | None) -> Condition:
    title, text = _HOW[how]
    is_open = last is None or may_be_open(last)
    text += ", so no bot can open or close until it runs again"
    return condition(
        Code.NO_GUARDIAN,
        text + (f". {what_protects(last)}" if last and is_open else ""),
        "mandate guard",
        level=None if how != "stopped" else "warning" if is_open else "note",
        title=title,
        remedy=None if is_open else NOTHING_TO_DO,
        amount=open_amount(last) if last else None,
        stage=f"{how} {is_open}",
    )


def back(before: Seen | None, now: Standing, news: Condition | None) -> Condition:
    """`news` is a loss limit that was reached meanwhile. The owner gets both in one message."""
    if before is None:
        text, title = "the guardian has started", "the guardian has started"
    else:
        title = f"the guardian is back after {_spell_span(now.at_ms - before.at_ms)}"
        was, is_now = usd(before.profit_usd), usd(now.profit_usd)
        change = f"stayed at {was}" if was == is_now else f"went from {was} to {is_now}"
        text = f"{title}. Meanwhile the profit {change}. Open before: {before.open}"
    if news:
        return replace(news, message=f"{text}. {news.message[0].upper()}{news.message[1:]}")
    title = ": ".join(filter(None, (open_amount(now), title)))
    return replace(end_of(Code.NO_GUARDIAN), message=text, title=title)


def seen(standing: Standing) -> Seen:
    return Seen(standing.at_ms, standing.profit_usd, describe_open(standing))


def in_words(standing: Standing, *, is_current: bool) -> str:
    """The figures that every alert carries."""
    is_fresh = is_current and Code.STALE_DATA not in standing.stoppages
    when = "Now" if is_fresh else f"As last known at {iso_time(standing.at_ms)}"
    room = describe_room(standing.uses)
    return f"{when}: the profit is {usd(standing.profit_usd)}. Open: {describe_open(standing)}." + (
        room and f" Room left: {room}."
    )


def _spell_span(ms: int) -> str:
    minutes, seconds = divmod(max(ms, 0) // 1000, 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes >= 2 else f"{minutes * 60 + seconds} s"
