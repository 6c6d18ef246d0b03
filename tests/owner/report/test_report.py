import shutil
import tracemalloc
from dataclasses import replace
from decimal import Decimal

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from benchmarks.report import grow
from journal.reading import ledger_path
from mandate.terms import DAY_MS
from owner.audit.mandates import Mandates
from owner.context import at_venue
from owner.report.page import as_html
from owner.report.run import build_report, read_all_books
from owner.report.tables import as_lines
from tests.owner.audit.rig import Trading, run
from tests.owner.report.conftest import THESIS
from tests.support.outside import program

AMOUNTS = ("profit_usd", "closed_pnl_usd", "fees_usd", "funding_usd", "volume_usd")
SHOWN_THESIS = (
    "Größe: 下落, #7 bot: approved </td><img src=/x><script>\\x1b[2J\\u202e "
    + "very " * 80
    + "sure"
)
MICRO = Decimal("0.000001")


def total(rows, name):
    return sum(Decimal(row[name]) for row in rows)


@pytest.fixture(scope="module")
def read(week):
    """The week's mandates, and the venue's books of its account."""
    mandates = Mandates(week.address, week.home.archive())
    return mandates, at_venue(week.venue.url, read_all_books, mandates, week.first_ms)


def test_a_week_agrees_with_the_venues_own_books(week):
    report, state = week.report(), week.at_venue("clearinghouseState")
    fills = week.at_venue("userFills") + [s["fill"] for s in week.at_venue("userTwapSliceFills")]
    funding = [row["delta"] for row in week.at_venue("userFunding", startTime=0)]
    gained = Decimal(state["marginSummary"]["accountValue"]) - 100_000
    assert abs(Decimal(report["total_usd"]) - gained) <= 10 * MICRO
    assert Decimal(report["total_usd"]) - Decimal(report["profit_usd"]) == total(
        (held["position"] for held in state["assetPositions"]), "unrealizedPnl"
    )
    assert Decimal(report["fees_usd"]) == total(fills, "fee") > 0
    assert Decimal(report["closed_pnl_usd"]) == total(fills, "closedPnl") != 0
    assert Decimal(report["funding_usd"]) == total(funding, "usdc") != 0
    assert Decimal(report["volume_usd"]) == sum(Decimal(f["px"]) * Decimal(f["sz"]) for f in fills)
    assert sorted(f["oid"] for f in report["fills"]) == sorted(f["oid"] for f in fills)
    assert len(report["by_day"]) == 7 and Decimal(report["unrealised_usd"])
    for name in AMOUNTS:
        for groups in (report["by_day"], report["by_market"]):
            assert total(groups.values(), name) == Decimal(report[name])
    senders = [*report["by_client"].values(), report["not_in_journal"]]
    assert total(senders, "profit_usd") + total(funding, "usdc") == Decimal(report["profit_usd"])


def test_each_fill_goes_to_its_client_and_the_others_stand_apart(week):
    fills = [(f["client"], f["side"], f["size"], f["market"]) for f in week.report()["fills"]]
    assert fills == [
        ("agent", "buy", "0.0004", "BTC"),
        ("agent", "buy", fills[1][2], "BTC"),
        ("bot", "buy", "0.013", "ETH"),
        ("bot", "buy", "0.007", "ETH"),  # While no guardian ran.
        ("agent", "buy", fills[4][2], "ETH"),  # Its reply was lost.
        ("agent", "sell", fills[1][2], "BTC"),  # The stop.
        (None, "sell", "0.011", "ETH"),
        (None, "buy", "0.0003", "BTC"),  # A TWAP slice.
        ("agent", "sell", fills[8][2], "ETH"),
    ]
    text = week.command("report")[1]
    assert "Warning: The journal lacks 2 of the account's fills" in text
    assert "sell 0.011 ETH" in text.partition("journal lacks\n")[2].partition("\n\n")[0]


def test_refusals_and_the_nearest_approaches(week):
    report = week.report()
    counts = {rule: found["count"] for rule, found in report["refusals"].items()}
    assert counts == {"order-too-large": 2, "action-not-allowed": 1}
    nearest = {flag: found["nearest"] for flag, found in report["limits"].items()}
    assert Decimal(nearest["max-order"]["used"]) == Decimal("97.5")  # Never a refused order.
    assert (nearest["max-daily-orders"]["used"], nearest["max-daily-orders"]["limit"]) == (
        "3",
        "20",
    )
    assert nearest["max-leverage"]["used"] == "3"
    assert {"max-position", "max-slippage", "max-daily-notional", "max-daily-loss"} < set(nearest)
    first, *_, last = report["loss_floors"]
    today = Decimal([*report["by_day"].values()][-1]["profit_usd"])
    assert Decimal(first["usd"]) == -25
    assert Decimal(last["usd"]) == Decimal(report["profit_usd"]) - today - 25


def test_periods_add_up_and_a_client_sees_only_its_own(week):
    whole, cut = week.report(), week.first_ms + DAY_MS // 2
    before, after = week.report("--until", cut), week.report("--since", cut)
    for name in AMOUNTS:
        assert total([before, after], name) == Decimal(whole[name])
    assert (before["unrealised_usd"], before["refusals"]) == (None, {})
    assert after["fills"][0]["client"] == "bot"  # Its order was placed before the period.
    bot = week.report("--client", "Bot")
    assert {name: bot[name] for name in whole["by_client"]["bot"]} == whole["by_client"]["bot"]
    assert list(bot["refusals"]) == ["action-not-allowed"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--since", "today", "--until", "today"), "a date means 00:00 UTC"),
        (("--since", "in 3 days"), "after the venue's time"),
        (("--since", "03/04/2027"), "ambiguous"),
    ],
)
def test_bad_options_are_refused(week, flags, cause):
    status, text = week.command("report", *flags)
    assert status == 2 and cause in text


def test_a_mistyped_client_is_refused_and_an_idle_one_is_not(venue, tmp_path):
    command = "report", "--home", Trading(venue, tmp_path).home.path, "--client"
    assert run(*command, "bot", "--venue-url", venue.url)[0] == 0
    status, text = run(*command, "boot", "--venue-url", venue.url)
    assert status == 1 and "no client called boot" in text


def test_the_page_never_replaces_a_file_of_the_home(week):
    status, text = week.command("report", "--html", ledger_path(week.home))
    assert status == 2 and "would overwrite" in text


def test_before_any_guardian_and_outside_the_mandates_markets(venue, tmp_path):
    trading = Trading(venue, tmp_path)
    command = "report", "--home", trading.home.path, "--venue-url", venue.url
    status, text = run(*command, "--html", tmp_path / "empty.html")
    assert status == 0 and "No guardian has run" in text and "Warning" not in text
    trading.wallet().market_open("SOL", True, 1)
    report = msgspec.json.decode(run(*command, "--json")[1])
    assert (report["fills"], report["profit_usd"], report["total_usd"]) == ([], "0", "0")
    assert [fill["market"] for fill in report["other_markets"]] == ["SOL"]
    assert "The journal lacks 1 of" in run(*command)[1]


def test_a_history_that_the_venue_has_cut_is_named(week, read, monkeypatch):
    mandates, books = read
    [book] = books.values()
    kept = book.history.fills[3:]
    monkeypatch.setattr("venue.history.FILLS_KEPT", len(kept))
    short = {week.address.lower(): replace(book, history=replace(book.history, fills=kept))}
    report = build_report(mandates, short, ledger_path(week.home), week.first_ms, None, None)
    assert report.history_from_ms == kept[0].time + 1
    paid = (row.delta.usdc for row in book.funding if row.time > kept[0].time)
    assert report.funding_usd == sum(paid) != sum(row.delta.usdc for row in book.funding)
    assert any(line.startswith("\nWarning") and "only to" in line for line in as_lines(report))


def test_memory_does_not_grow_with_the_journal(week, read, tmp_path):
    def peak(more):
        grow(ledger, more)
        tracemalloc.start()
        try:
            build_report(*read, ledger, 0, None, None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    ledger = shutil.copytree(week.home.path, tmp_path / "home") / "ledger.db"
    # Take the lower of two, since a peak includes any table that Python happens to enlarge.
    small, large = peak(100), min(peak(1000), peak(0))
    assert large < small + 10_000  # Less than one number kept for each request would take.


def test_the_page_in_a_browser(week, read, tmp_path):
    mandates, books = read
    [book] = books.values()
    markup = '"><svg onload=alert(1)><link rel=stylesheet href=/x>\x1b[2J'
    fills = [msgspec.structs.replace(fill, dir=markup) for fill in book.history.fills]
    fills.append(msgspec.structs.replace(fills[-1], coin=markup, oid=10**9))
    books = {week.address.lower(): replace(book, history=replace(book.history, fills=fills))}
    report = build_report(mandates, books, ledger_path(week.home), week.first_ms, None, None)
    assert "\x1b" not in "".join(as_lines(report))
    (page := tmp_path / "report.html").write_bytes(as_html(report))
    with sync_playwright() as playwright:
        chromium = program("chromium", "chromium-browser", "google-chrome")
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, complaints = [], []
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda line: complaints.append(line.text))
        tab.goto(page.as_uri())
        for width in (1366, 390):
            tab.set_viewport_size({"width": width, "height": 720})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert tab.locator("path.curve").bounding_box()["width"] > min(width, 960) * 0.8
        text = tab.inner_text("body")
        assert "</td><img src=/x><script>" in text and markup[:-4] in text
        assert tab.locator("td[data-name=Reason]").all_inner_texts() == [
            SHOWN_THESIS,
            "Time is up.",
        ]
        edges = "cells => cells.map(td => td.getBoundingClientRect().left + td.scrollWidth)"
        assert max(tab.locator("td").evaluate_all(edges)) <= 390  # No figure is cut off.
        assert f"{report.total_usd:.2f} USD" in text
        assert tab.locator("script, img, body link, [onload]").count() == 0
        assert tab.locator("svg").count() == 1 + len(report.limits)
    assert (requests, complaints) == ([page.as_uri()], [])


def test_journal_lines_read_as_trades(week):
    text = week.command("journal", "-n", "1000", "--since", "8d")[1]
    for words in (
        f"buy 0.025 ETH at 3900: resting (order {week.resting})",
        ": filled 0.0004 at 100000",
        "reduce-only (stop at 97000)",
        ": no answer yet, so it may have been done",
        ": rejected by the venue: Post only order would have",
        "refused: order-too-large",
    ):
        assert words in text
    assert '{"' not in "".join(line for line in text.splitlines() if " agent: " in line)


def test_a_reason_is_shown_whole_once_and_as_plain_text(week):
    reasons = [fill["reason"] for fill in week.report()["fills"] if fill["reason"]]
    assert reasons == [THESIS, THESIS, "Time is up."]  # The opening, its stop, and a close.
    table = week.command("report")[1].partition("Reasons for the trades\n")[2].splitlines()
    assert table[1].endswith(f"buy BTC   agent  {SHOWN_THESIS}")
    assert table[2].endswith("sell ETH  agent  Time is up.")
    journal = week.command("journal", "-n", "1000", "--since", "8d")[1].splitlines()
    given = [line for line in journal if "; reason: " in line]
    assert given[0].endswith(f': approved; reason: "{SHOWN_THESIS}"')
    assert "refused: order-too-large" in given[1] and given[1].endswith('; reason: "All in."')
    assert len(given) == 3
