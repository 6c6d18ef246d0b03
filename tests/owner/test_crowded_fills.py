"""The owner's tools on an account with more fills in one millisecond than the venue gives."""

import json
from decimal import Decimal

import pytest

from mandate.terms import iso_time
from tests.owner.audit.rig import run
from tests.support.practice import Practice
from tests.support.trading import LONG, Trading, order, place


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """One fill, 2,001 at one time, and one more."""
    with Practice() as venue:
        folder = tmp_path_factory.mktemp("crowded")
        bot = Trading(venue, folder, format=2, max_loss_usd="60")
        for action in (LONG, place(*[order("100000", "0.0001", tif="Ioc")] * 2001), LONG):
            bot.advance(1000)
            bot.directly(action)
        bot.crowded_ms = bot.at_venue("userFills")[1]["time"]
        bot.said = f"at least that many at {iso_time(bot.crowded_ms)}."
        yield bot


def ask(bot, *words):
    return run(*words, "--home", bot.home.path)


def test_the_report_goes_on_and_warns_of_what_is_missing(crowded):
    status, text = ask(crowded, "report")
    assert (status, "Warning: The venue gives only 2,000 fills" in text) == (0, True)
    assert crowded.said in text and "whole period" not in text
    report = json.loads(ask(crowded, "report", "--json")[1])
    assert (report["fill_count"], report["crowded_ms"]) == (2002, [crowded.crowded_ms])
    assert (Decimal(report["volume_usd"]), report["loss_floors"]) == (20_200, [])
    later = json.loads(ask(crowded, "report", "--json", "--since", crowded.crowded_ms + 1)[1])
    assert (later["fill_count"], later["crowded_ms"]) == (1, [])


def test_the_rehearsal_begins_after_them_with_the_true_position(crowded):
    result = json.loads(ask(crowded, "rehearse", "--json")[1])
    assert (result["history"]["orders"], result["history"]["fills"]) == (1, 1)
    assert result["notes"]["reach"].startswith("The venue gives only 2,000 fills")
    assert "--max-position 20210 " in result["tightest"]["flags"]


def test_the_audit_goes_on_and_does_not_call_the_period_covered(crowded):
    report = json.loads(ask(crowded, "audit", "--json")[1])
    assert (report["venue"]["fills"], report["venue"]["covered"]) == (2002, False)
    assert crowded.said in report["notes"]["fills-unread"]
