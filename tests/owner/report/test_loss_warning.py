import json
from decimal import Decimal

from journal.entries import EventEntry
from tests.owner.audit.rig import run
from tests.support.trading import LONG, Trading, eventually


def test_a_loss_limit_reached_between_requests_is_a_warning(venue, tmp_path):
    bot = Trading(venue, tmp_path, max_daily_loss_usd=Decimal(2)).start()
    try:
        assert bot.tries(LONG) == "filled"
        venue.control(marks={"BTC": "97000"})
        (event,) = eventually(lambda: [e for e in bot.entries(EventEntry) if "loss-re" in e.event])
    finally:
        bot.stop()
    report = ("report", "--home", bot.home.path, "--venue-url", venue.url)
    text = run(*report, "--html", page := tmp_path / "page.html")[1]
    assert "Warning: The account reached max-daily-loss" in text
    for shown in (text, page.read_text()):
        assert shown.count("the loss has reached 3.04 USD") == 1
    before = json.loads(run(*report, "--json", "--until", str(event.at_ms))[1])
    assert "daily-loss-reached" not in before["notes"]
