"""`mandate rehearse` on an owner's own trading, and on recorded kinds of fills."""

import shlex
import time
from decimal import Decimal
from unittest import mock

import msgspec
import pytest

from account.catalog import Catalog, Perp
from account.shapes import Fill, Funding, Payment, TwapSlice
from agentkey.home import Home
from mandate.limits import LIMITS
from mandate.markets import dex_of
from mandate.terms import DAY_MS, iso_time
from owner.rehearse import offer
from owner.rehearse.reading import Record
from owner.rehearse.run import rehearse
from owner.rehearse.tightest import as_flags
from tests.owner.rig import GTC, fault
from tests.support.outside import vectors
from tests.support.owner import limits
from venue.history import History

NOON = 20_000 * DAY_MS + DAY_MS // 2


@pytest.fixture
def wallet(venue, owner):
    venue.control(advanceMs=DAY_MS // 2 - venue.control()["time"] % DAY_MS)
    return venue.sdk(owner.secret)


@pytest.fixture
def losing(venue, wallet):
    """900 USD of BTC and 400 of ETH. The next day the BTC is sold 8% lower."""
    wallet.market_open("BTC", True, 0.009)
    wallet.market_open("ETH", True, 0.1)
    now_ms = venue.control(advanceMs=DAY_MS, marks={"BTC": "92000"})["time"]
    wallet.market_close("BTC")
    return iso_time(now_ms)[:10]


@pytest.fixture
def command(owner):
    return ("rehearse", "--owner", owner.address, "--network", "testnet")


def counts(result):
    return {rule: found["count"] for rule, found in result["refusals"].items()}


def test_it_names_the_refusals_and_the_day_of_the_loss(cli, command, losing):
    flags = ("--max-loss", "60", "--max-daily-loss", "50", "--max-position-total", "1,200")
    result = cli.json(*command, *flags)
    assert counts(result) == {"total-position-too-large": 1}
    assert result["refusals"]["total-position-too-large"]["first"]["market"] == "ETH"
    assert (result["max_loss_trip"]["day"], result["daily_loss_trips"][0]["day"]) == (losing,) * 2
    assert result["max_loss_trip"]["loss_usd"] == "72.40"  # The refused order's fee is left out.
    text = " ".join(cli.ok(*command, *flags).out.split())
    for part in ("refused 1 of", "The first is order", f"closed the positions by {losing}"):
        assert part in text
    for part in ("no past marks", "no past leverage", "changed what came after", "every order"):
        assert part in text
    assert not cli.home.path.exists()


def test_the_tightest_flags_refuse_nothing_and_new_takes_them(cli, venue, owner, command, losing):
    printed = cli.ok(*command).out.partition("refuse nothing:")[2].split("\n\n")[1]
    flags = shlex.split(printed.replace("\\\n", ""))
    assert flags == shlex.split(cli.json(*command)["tightest"]["flags"])
    for index in range(0, len(flags), 2):
        if flags[index] not in ("--markets", "--max-leverage"):
            less = cli.json(*command, *flags, flags[index], Decimal(flags[index + 1]) - 1)
            assert less["refused"] or less["daily_loss_trips"] or less["max_loss_trip"], flags[
                index
            ]
    venue.control(advanceMs=time.time_ns() // 10**6 - venue.control()["time"])  # `new` checks it.
    # The owner still holds the ETH of that history.
    assert cli.ceremony("new", owner, *command[1:], *flags, "--share-markets").status == 0
    terms = cli.terms
    assert shlex.split(" ".join(as_flags(terms.limits))) == flags
    result = cli.json("rehearse")
    assert (result["refused"], result["daily_loss_trips"], result["max_loss_trip"]) == (0, [], None)


def test_a_home_lends_its_limits_to_its_own_account_only(live, venue, owner):
    venue.sdk(owner.secret).order("BTC", True, 0.002, 90_000, GTC)
    assert counts(live.json("rehearse")) == {"order-too-large": 1}
    wider = live.json("rehearse", "--max-order", "180")
    assert (wider["refused"], wider["limits"]["max-daily-orders"], wider["format"]) == (0, "20", 2)
    other = live.json("rehearse", "--owner", "0x" + "ab" * 20)
    assert (other["limits"], other["tightest"], other["history"]["orders"]) == ({}, None, 0)


def test_since_begins_with_the_positions_and_orders_of_that_time(cli, command, venue, wallet):
    wallet.market_open("BTC", True, 0.002)
    wallet.order("BTC", True, 0.001, 90_000, GTC)
    since = venue.control(advanceMs=DAY_MS)["time"]
    wallet.market_open("BTC", True, 0.001)
    result = cli.json(*command, "--since", since, "--max-position", "394")
    assert (result["history"]["orders"], counts(result)) == (1, {"position-too-large": 1})
    assert "--max-position 395 " in result["tightest"]["flags"]
    assert "--max-daily-notional 105 " in result["tightest"]["flags"]


def test_stops_and_a_requoting_market_maker(cli, command, wallet):
    wallet.market_open("BTC", True, 0.001)
    stop = {"trigger": {"isMarket": True, "triggerPx": 60_000, "tpsl": "sl"}}
    wallet.order("BTC", False, 0.001, 57_000, stop, reduce_only=True)
    for _ in range(10):
        answer = wallet.order("BTC", True, 0.002, 90_000, GTC)
        wallet.cancel("BTC", answer["response"]["data"]["statuses"][0]["resting"]["oid"])
    day = (*command, "--max-daily-notional")
    assert counts(cli.json(*day, "279")) == {"daily-notional-spent": 10}
    assert counts(cli.json(*day, "280")) == {}  # A cancelled quote gives its room back.


def test_bad_input_is_refused_by_name(cli, command):
    assert "--max-loss" in cli.fails("bad-limit", *command, "--max-loss", "0")
    assert "--at-max-loss" in cli.fails("bad-limit", *command, "--at-max-loss", "stop")
    for words, cause in (
        ((*command, "--since", "2999-01-01"), "after the venue's time"),
        ((*command, "--since", "soon"), "a time looks like"),
        (command[:3], "--network has no default"),
        (("rehearse",), "give --owner"),
    ):
        result = cli.run(*words)
        assert (result.status, cause in result.err) == (2, True), result.text


def test_the_offer_asks_only_with_a_history_and_never_raises(venue, owner, wallet, tmp_path):
    context, chosen = mock.Mock(home=Home(tmp_path)), limits(max_loss_usd="60")
    offer(context, venue.url, owner.address, chosen)
    assert context.mock_calls == []
    wallet.market_open("BTC", True, 0.009)
    offer(context, venue.url, owner.address, chosen)
    assert "1  order-too-large" in context.warn.call_args[0][0]
    context.confirm.side_effect = lambda *_, **__: fault(venue, "/info", "nonsense") or True
    offer(context, venue.url, owner.address, chosen)
    assert "The rehearsal failed" in context.warn.call_args[0][0]
    context.confirm.side_effect, context.warn.call_count = [False], 0
    venue.control(faults=[])
    offer(context, venue.url, owner.address, chosen)
    assert context.warn.call_count == 0


def record_of(fills, twap_fills=(), funding=(), delisted=()):
    """The record of an account whose orders the venue has dropped."""
    every = [*fills, *twap_fills]
    names = sorted({fill.coin for fill in every if fill.is_perp})
    facts = {"size_decimals": 2, "max_leverage": 10, "usdc_collateral": True}
    perps = {n: Perp(asset=n, name=c, delisted=c in delisted, **facts) for n, c in enumerate(names)}
    history = History(
        read_at_ms=max(fill.time for fill in every) + 1,
        updates=[],
        open_orders=[],
        fills=fills,
        twap_fills=list(twap_fills),
    )
    catalog, since_ms = Catalog(sorted(set(map(dex_of, names))), perps), history.fills_from_ms
    return Record(
        since_ms=since_ms, history=history, catalog=catalog, positions={}, funding=list(funding)
    )


def fill(oid, start, change, price, *, coin="BTC", pnl=0):
    numbers = {"px": price, "sz": abs(change), "start_position": start, "closed_pnl": pnl, "fee": 0}
    return Fill(
        **{name: Decimal(value) for name, value in numbers.items()},
        coin=coin,
        side="B" if change > 0 else "A",
        time=NOON + oid * 1000,
        oid=oid,
        dir="Close Long" if start * change < 0 else "Open Long",
    )


def test_every_recorded_kind_of_fill_is_read():
    fills = msgspec.convert(vectors("recorded/userFills-kinds.json"), list[Fill])
    rows = vectors("recorded/twap-not-in-userFills.json")["userTwapSliceFills"]
    slices = [piece.fill for piece in msgspec.convert(rows, list[TwapSlice])]
    record = record_of(fills, slices)
    result = rehearse(record, {"max_order_usd": Decimal(1000)}, closes=False)
    found = result.to_json()
    assert found["history"]["fills"] == len(fills) + len(slices)
    sent = {f.oid for f in fills + slices if f.is_perp and f.dir != "Settlement"}
    assert found["history"]["orders"] == len(sent)
    assert (set(counts(found)), found["tightest"]["still_refused"]) == ({"order-too-large"}, {})
    assert f"none: {sum(not f.is_perp for f in fills)}." in found["notes"]["not-perps"]
    assert "--max-slippage 6 " in result.full_text()


def test_funding_is_part_of_the_loss():
    paid = Funding(NOON + 1500, Payment("BTC", Decimal(-30)))
    record = record_of([fill(1, 0, 1, 100), fill(2, 1, 1, 100)], funding=[paid])
    named = {"max_daily_loss_usd": Decimal(30)}
    assert counts(rehearse(record, named, closes=False).to_json()) == {"daily-loss-reached": 1}


def test_an_older_positions_earlier_loss_does_not_count():
    # It was bought at 150 before the history begins.
    record = record_of([fill(1, 1, 1, 100), fill(2, 2, -2, 100, pnl=-50)])
    assert rehearse(record, {}, closes=False).tightest.max_daily_loss_usd == 1


def test_a_whole_dex_stands_in_for_names_that_cannot_be_signed():
    many = [fill(n, 0, 1, 100, coin=f"COIN{n}") for n in range(40)]
    few = [fill(50, 0, 1, 100, coin="xyz:OLD")]
    for delisted, expected in (
        ((), "all perps, xyz:OLD"),
        ({"xyz:OLD"}, "all perps, all xyz perps"),
    ):
        found = rehearse(record_of(many + few, delisted=delisted), {}, closes=False).tightest
        assert found.markets == LIMITS["markets"].unit.parse(expected)


def test_it_says_where_a_cut_history_begins(monkeypatch):
    monkeypatch.setattr("venue.history.FILLS_KEPT", 3)
    found = rehearse(record_of([fill(n, n, 1, 100) for n in range(3)]), {}, closes=False)
    assert found.to_json()["history"]["fills_kept_from"] == iso_time(NOON)
    assert "has fills only from 2024-10-04 12:00 UTC" in found.full_text()


def test_open_positions_end_at_todays_marks_all_at_once(cli, command, venue, wallet):
    wallet.market_open("BTC", True, 0.01)
    wallet.market_open("ETH", False, 0.25)
    venue.control(marks={"BTC": "90000", "ETH": "3600"})
    assert cli.json(*command, "--max-loss", "50")["max_loss_trip"] is None
    venue.control(marks={"ETH": "4000"})
    assert cli.json(*command, "--max-loss", "50")["max_loss_trip"]["loss_usd"] == "100.90"


def test_a_loss_that_only_refusals_avoided_is_not_passed_off_as_none(cli, command, losing):
    text = " ".join(cli.ok(*command, "--max-loss", "60", "--max-order", "500").out.split())
    assert "would have tripped at the prices of these fills, once the refused orders are" in text
