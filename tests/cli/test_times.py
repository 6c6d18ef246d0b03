from datetime import UTC, datetime

import click
import pytest

from cli.times import parse_time

NOW = datetime(2027, 3, 31, 10, 20, 30, tzinfo=UTC)
WAYS = {
    "2027-03-31T10:20:30": ["now", " NOW "],
    "2027-03-31T00:00": ["today", "Today", "today UTC", "12am"],
    "2027-03-30T00:00": ["yesterday"],
    "2027-04-01T00:00": ["tomorrow"],
    "2027-03-31T08:20:30": ["2h", "2H", "2 h", "2hrs", "2 hours ago", "-2h", "last 2 hours"],
    "2027-03-31T09:50:30": ["30m", "30 min ago", "30mins", "30\u00a0minutes  ago", "0.5h", "1800s"],
    "2027-03-31T08:50:30": ["1h30m", "1h 30m", "1 hour and 30 minutes ago", "90m"],
    "2027-03-24T10:20:30": ["7d", "7 days", "1w", "a week ago", "past 7 days"],
    "2027-03-31T09:20:30": ["an hour ago"],
    "2027-02-28T10:20:30": ["1mo", "a month ago"],
    "2026-03-31T10:20:30": ["1y", "12 months ago"],
    "2027-04-07T10:20:30": ["in 7 days", "+7d"],
    "2027-03-30T16:00": ["yesterday 16:00", "yesterday at 4pm", "Yesterday, 4:00 PM"],
    "2027-03-31T09:05": ["9:05", "09:05Z", "today 9:05 am", "11:05+02:00"],
    "2027-01-05T00:00": [
        *("2027-01-05", "2027-1-5", "2027/01/05", "2027.01.05", "20270105"),
        *("5 Jan 2027", "January 5th, 2027", "05-JAN-2027", "1799107200", "1799107200000"),
    ],
    "2026-12-25T00:00": ["25/12/2026", "12/25/2026", "25.12.2026"],
    "2026-11-30T22:00": ["2026-12-01+02:00", "2026-12-01 +0200", "2026-12-01 UTC+2", "20261201+02"],
    "2026-12-01T05:00": ["2026-12-01-05:00"],
    "2026-12-01T00:00": ["2026-12-01Z"],
    "2027-02-02T00:00": ["02/02/2027"],
    "2027-01-05T16:00": [
        *("2027-01-05T16:00Z", "2027-01-05t16:00z", "2027-01-05 16:00 UTC", "2027-01-05 4pm"),
        *("2027-01-05T18:00+02:00", "2027-01-05 18:00 UTC+2", "5 Jan 2027 16:00 GMT"),
    ],
}


@pytest.mark.parametrize(("text", "meant"), [(t, m) for m, ways in WAYS.items() for t in ways])
def test_a_time_is_read_as_it_was_meant(text, meant):
    assert parse_time(text, NOW) == datetime.fromisoformat(meant + "Z").timestamp() * 1000


def test_milliseconds_are_kept():
    assert [parse_time(str(ms)) - ms for ms in range(1799107200000, 1799107201000)] == [0] * 1000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2027", "2027-01-02 or 2027-02-01"),
        ("1.2.2027 16:00", "2027-01-02 or 2027-02-01"),
        ("01/02/27", "no year"),
        ("Jan 5", "no year"),
        ("7", "no unit"),
        ("1M", "minutes or months"),
        ("last week", "calendar"),
        ("monday", "which week"),
        ("2027-01-05 16:00 CST", "zone"),
    ],
)
def test_an_ambiguous_time_is_refused_by_name(text, cause):
    with pytest.raises(click.UsageError, match=f"'{text}' is ambiguous: .*{cause}"):
        parse_time(text, NOW)


@pytest.mark.parametrize(
    "text",
    [
        *("", "soon", "2027-02-30", "2027-13-01", "25:00", "13pm", "5ms", "in 2h ago", "1.5mo"),
        *("Jan 2027", "9" * 30 + "d", "99999y", "1h" * 5000, "\x1b[2J", "2 3 h", "\u00b2 1 2027"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(click.UsageError, match="is not a time; a time looks like today") as refused:
        parse_time(text, NOW)
    assert refused.value.message.isprintable() and len(refused.value.message) < 200
