import json
from decimal import Decimal

import pytest

from agentkey.clients import add_client
from agentkey.policy import POLICY
from guardian.control import ask_guardian
from journal.entries import EventEntry
from owner.status.counts import read_profit
from tests.owner.audit.rig import run
from tests.support.practice import Practice
from tests.support.trading import ETH, LONG, Trading, eventually, order, place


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


@pytest.fixture(
    scope="module",
    params=[("backstop", 82100, True), ("backstop", 82100, False), ("close-out", 70000, True)],
    ids=["backstop", "backstop-without-cloid", "jump-past-the-backstop"],
)
def closed_out(tmp_path_factory, request):
    """`bot` gains 2 USD. It then holds three quarters of a long that the guardian closes."""
    cause, mark, keeps_cloid = request.param
    with Practice() as venue:
        venue.control(stopFacts={"keepsCloid": keeps_cloid})
        folder = tmp_path_factory.mktemp("closed-out")
        limits = {"format": 2, "max_loss_usd": "60", "closes_at_max_loss": True}
        limits |= {"max_order_usd": "400", "max_daily_notional_usd": "1000"}
        bot = Trading(venue, folder, **limits).start()
        try:
            assert bot.tries(place(order("4000", "0.05", asset=ETH, tif="Ioc"))) == "filled"
            venue.control(marks={"ETH": "4040"})
            sell = place(order("4040", "0.05", asset=ETH, buy=False, exit=True, tif="Ioc"))
            assert bot.tries(sell) == "filled"
            assert bot.tries(place(order("100000", "0.003", tif="Ioc"))) == "filled"
            assert bot.tries(LONG, secret=add_client(bot.home, "other")) == "filled"
            bot.bought_ms = bot.at_venue("userFills")[0]["time"]
            eventually(lambda: stop_near(bot, 85_700))
            bot.cause, bot.fall = cause, Decimal(100_000 - mark)
            venue.control(marks={"BTC": str(mark)})
            eventually(lambda: [e for e in bot.entries(EventEntry) if e.event == "close-out-done"])
        finally:
            bot.stop()
        yield bot


def stop_near(bot, price):
    stops = bot.at_venue("frontendOpenOrders")
    return any(abs(Decimal(stop["triggerPx"]) - price) < 200 for stop in stops)


def report_of(bot, *flags):
    status, text = run("report", "--home", bot.home.path, *flags)
    assert status == 0, text
    return json.loads(text) if "--json" in flags else " ".join(text.split())


def test_a_close_out_is_charged_to_those_who_opened(closed_out):
    report = report_of(closed_out, "--json")
    made = {name: Decimal(sums["closed_pnl_usd"]) for name, sums in report["by_client"].items()}
    assert made == {"bot": 2 - closed_out.fall * 3 / 1000, "other": -closed_out.fall / 1000}
    parts = [(fill["client"], Decimal(fill["size"])) for fill in report["fills"] if fill["cause"]]
    assert parts == [("bot", Decimal("0.003")), ("other", Decimal("0.001"))]
    assert report["fill_count"] == len(closed_out.at_venue("userFills")) == 5
    own = report_of(closed_out, "--json", "--client", "other")
    assert own["profit_usd"] == report["by_client"]["other"]["profit_usd"]
    text = report_of(closed_out)
    assert "Warning: A close-out began" in text and f"{closed_out.cause}, for bot" in text
    assert ("Warning: A stop that the guardian kept" in text) == (closed_out.cause == "backstop")
    assert "journal lacks" not in text


def test_the_audit_passes_the_guardians_own_stops_and_closes(closed_out):
    audit = json.loads(run("audit", "--home", closed_out.home.path, "--json")[1])
    assert (audit["findings"], audit["venue"]["fills"]) == ([], 5)


def test_a_position_from_before_the_period_is_charged_to_its_last_opener(closed_out):
    report = report_of(closed_out, "--json", "--since", closed_out.bought_ms + 1)
    assert list(report["by_client"]) == ["other"]


def test_the_worst_loss_is_the_one_that_the_guardian_saw(closed_out):
    seen_usd = read_profit(closed_out.home).worst_loss_usd
    nearest = report_of(closed_out, "--json")["limits"]["max-loss"]["nearest"]
    assert round(Decimal(nearest["used"]), 2) == round(seen_usd, 2) > 69
    text = report_of(closed_out)
    assert f"loss that the guardian saw {seen_usd:.2f} of 60 USD" in text
    assert f"max-loss {int(seen_usd * 100 / 60)}%" in text


@pytest.mark.parametrize("flags", [("--client", "bot"), ("--since", "now")])
def test_a_limit_with_no_line_is_still_named(closed_out, tmp_path, flags):
    report_of(closed_out, *flags, "--html", page := tmp_path / "page.html")
    assert "The account is held to max-loss 60 USD" in page.read_text()


def test_an_empty_report_says_so_and_its_page_is_private(closed_out, tmp_path):
    (page := tmp_path / "page.html").write_text("older")
    page.chmod(0o644)
    text = report_of(closed_out, "--since", "now", "--html", page)
    assert "Nothing was traded" in text and "Nothing was traded" in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600


def test_the_headline_and_the_curve_count_what_is_unrealised(venue, tmp_path):
    bot = Trading(venue, tmp_path, format=2, max_loss_usd="60")
    bot.directly(LONG)
    for mark in ("70000", "90000"):
        bot.advance(3_600_000)
        since_ms = venue.control(marks={"BTC": mark})["time"]
    bot.advance(3_600_000)
    venue.control(marks={"BTC": "85000"})
    assert "Profit, with unrealised PnL -15.04 USD" in report_of(bot)
    curve = [Decimal(usd) for _, usd in report_of(bot, "--json")["profit_curve"]]
    assert (min(curve), curve[-1]) == (Decimal("-30.045"), Decimal("-15.045"))
    assert report_of(bot, "--json", "--since", since_ms + 600_000)["total_usd"] == "-5"
    assert report_of(bot, "--json", "--until", since_ms + 600_000)["total_usd"] == "-10.045"


def test_a_market_counts_only_from_the_mandate_that_lists_it(venue, tmp_path):
    bot = Trading(venue, tmp_path, markets="ETH")
    bot.directly(LONG)
    venue.control(marks={"BTC": "90000"})
    bot.directly(place(order("90000", buy=False, exit=True, tif="Ioc")))
    bot.owner.amend(bot.home, markets="BTC, ETH")
    report = report_of(bot, "--json")
    assert (report["total_usd"], len(report["other_markets"])) == ("0", 2)


def test_the_worst_loss_is_the_largest_even_under_a_limit_that_was_raised(venue, tmp_path):
    bot = Trading(venue, tmp_path, format=2, max_daily_loss_usd="50")
    bot.home.write(POLICY, b"max-daily-loss = 2")
    bot.start()
    try:
        assert bot.tries(LONG) == "filled"
        for mark, profit in (("96000", "-4.045"), ("90000", "-10.045")):
            venue.control(marks={"BTC": mark})
            eventually(lambda usd=profit: bot.api("/v1/state").get("profit_usd") == usd)
            bot.tries(place(order("89000")))
            bot.home.write(POLICY, b"max-daily-loss = 50")
            ask_guardian(bot.home, {"command": "status"})  # It reads the policy first.
    finally:
        bot.stop()
    assert report_of(bot, "--json")["limits"]["max-daily-loss"]["nearest"]["limit"] == "2"
    assert "Worst daily loss that the guardian saw 10.04 of 50 USD" in report_of(bot)
