"""Times as people type them: `today`, `2h`, `30 min ago`, `5 Jan 2027`, `2027-01-05T16:00Z`.

A time with no zone is in UTC, like the days that the limits count.
"""

import calendar
import re
from datetime import UTC, date, datetime, timedelta

import click

from mandate.errors import printable

MAX_LENGTH = 100
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("s sec second", 1),
        ("m min minute", 60),
        ("h hr hour", 3600),
        ("d day", 86_400),
        ("w wk week", 604_800),
    )
    for name in names.split()
}
_MONTHS = {"mo": 1, "month": 1, "y": 12, "yr": 12, "year": 12}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "": 0, "tomorrow": 1}
_PART = r"(\d+(?:\.\d+)?|an? ) ?([a-z]+)(?:,? (?:and )?)?"  # Of a span, such as "1h 30m".
_CLOCK = (
    r"(?P<day>.*?),?(?:^| |(?<=\d)t)(?:at )?(?P<hour>\d\d?)(?=:| ?[ap]m)"
    r"(?P<rest>(?::\d\d){0,2}) ?(?P<half>[ap]m)? ?(?P<zone>[a-z]*(?:[+-][\d:]+)?)"
)


class _Ambiguous(Exception):
    """A time with several meanings. The message lists them and says what to type instead."""


def parse_time(text: str, now: datetime | None = None) -> int:
    """Unix milliseconds. A span such as `2h` lies before `now`, unless it begins with `in`."""
    shown = f"'{printable(text, 40)}'"
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError
        moment = _moment(" ".join(text.split()), now or datetime.now(UTC))
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    except _Ambiguous as readings:
        raise click.UsageError(f"{shown} is ambiguous: {readings}") from None
    except (ValueError, OverflowError):
        examples = "today, yesterday, 2h, 7d, 30 min ago, 2027-06-22 or 2027-06-22T16:00Z"
        raise click.UsageError(f"{shown} is not a time; a time looks like {examples}") from None


def _moment(typed: str, now: datetime) -> datetime:
    text = typed.lower()
    if not text:
        raise ValueError
    if text == "now":
        return now
    if re.fullmatch(r"[0-9]{10}|[0-9]{13}", text):
        return datetime.fromtimestamp(int(text.ljust(13, "0")) / 1000, UTC)
    if re.fullmatch(r"[0-9]{1,7}", text):
        raise _Ambiguous(f"it has no unit; type {text}h, {text}d or a whole date")
    if re.fullmatch(r"-?\d+ ?M( ago)?", typed):
        raise _Ambiguous("M may mean minutes or months; type min or months")
    if re.fullmatch(r"(last|this) (day|week|month|year)", text):
        raise _Ambiguous("it may follow the calendar or count back from now; type a date or 7d")
    if re.fullmatch(r"(last )?(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?", text):
        raise _Ambiguous("it does not say which week; type a date, or a span such as 3d")
    if zoned := re.fullmatch(r"(\d{4}-?\d\d-?\d\d) ?(?:utc|gmt)?(z|[+-][\d:]+)", text):
        # Python takes any character after a date for the T, and so the offset for a time of day.
        return _day_and_clock(f"{date.fromisoformat(zoned[1])} 00:00{zoned[2]}", now)
    try:
        return datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
    except ValueError:
        return _after_span(text, now) or _day_and_clock(text, now)


def _after_span(text: str, now: datetime) -> datetime | None:
    sign = 1 if text.startswith(("in ", "+")) else -1
    span = re.sub(r"^(in |last |past |[+-])", "", text)
    span = span.removesuffix(" ago") if sign < 0 else span
    if not span or re.sub(_PART, "", span):
        return None
    for number, unit in re.findall(_PART, span):
        count = sign * (1 if number.startswith("a") else float(number))
        unit = unit.removesuffix("s") if len(unit) > 2 else unit
        if unit in _SECONDS:
            now += timedelta(seconds=count * _SECONDS[unit])
        elif unit in _MONTHS and count == int(count):
            year, month = divmod(now.year * 12 + now.month - 1 + int(count) * _MONTHS[unit], 12)
            last_day = calendar.monthrange(year, month + 1)[1]
            now = now.replace(year=year, month=month + 1, day=min(now.day, last_day))
        else:
            return None
    return now


def _day_and_clock(text: str, now: datetime) -> datetime:
    if not (found := re.fullmatch(_CLOCK, text)):
        return datetime.fromisoformat(str(_day(text.removesuffix(" utc"), now)))
    hour, zone = int(found["hour"]), re.sub(r"^(utc|gmt|z)", "", found["zone"])
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * (found["half"] == "pm")
    if zone[:1].isalpha():
        raise _Ambiguous("a zone's name can stand for several offsets; type one, such as +02:00")
    zone = re.sub(r"^([+-])(\d)\b", r"\g<1>0\2", zone)
    return datetime.fromisoformat(f"{_day(found['day'], now)}T{hour:02}{found['rest']}{zone}")


def _day(text: str, now: datetime) -> date:
    if text in _DAYS_FROM_TODAY:
        return now.date() + timedelta(days=_DAYS_FROM_TODAY[text])
    words = re.split(r"[ ,./-]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    numbers = [word for word in words if word.isdigit()]
    months = [
        number
        for number, name in enumerate(_MONTH_NAMES.split(), 1)
        if any(len(word) >= 3 and name.startswith(word) for word in words)
    ]
    if len(words) not in (2, 3) or len(numbers) + len(months) != len(words) or months[1:]:
        raise ValueError
    if not (years := [number for number in numbers if len(number) == 4]):
        raise _Ambiguous("it has no year of four digits; type a date such as 2027-06-22")
    first, second = months + [int(number) for number in numbers if number != years[0]]
    if not months and words[0] != years[0]:  # Then the day may come first, or the month.
        first, second = sorted((first, second))
        if first != second and second <= 12:
            one, other = date(int(years[0]), first, second), date(int(years[0]), second, first)
            raise _Ambiguous(f"the day may come first, or the month; type {one} or {other}")
    return date(int(years[0]), first, second)
