"""With no policy, a client touches only what is its own, and no exit is refused for its price."""

from contextlib import closing
from decimal import Decimal

import pytest

from agentkey.clients import add_client
from agentkey.policy import POLICY
from journal.entries import RequestEntry
from journal.reading import ledger_path
from tests.guardian.front.test_posts import Poster
from tests.support.cli import Cli
from tests.support.trading import (
    BTC,
    CLOSE,
    ETH,
    LONG,
    SOL,
    cancel,
    eventually,
    oid_of,
    order,
    outcome,
    place,
    stop,
)

LONG_ETH = place(order("4000", "0.02", asset=ETH, tif="Ioc"))
CLOSE_ETH = place(order("3900", "1", asset=ETH, buy=False, exit=True, tif="Ioc"))
CLOID = "0x" + "ab" * 16


@pytest.fixture
def cli(venue, tmp_path):
    return Cli(tmp_path, venue.url)


def open_oids(bot):
    return {row["oid"] for row in bot.at_venue()}


def held(bot):
    rows = bot.at_venue("clearinghouseState")["assetPositions"]
    return {row["position"]["coin"]: Decimal(row["position"]["szi"]) for row in rows}


def words(answer):
    statuses = answer["response"]["data"]["statuses"]
    return [s if s == "success" else s["error"].partition(":")[0] for s in statuses]


def journal_findings(cli):
    """What the audit finds, apart from the orders that the owner placed directly."""
    found = {finding["code"] for finding in cli.run("audit", "--json").json["findings"]}
    return found - {"unrecorded-order", "limit-passed"}


def cancel_all(account):
    """A bot with two bids, and its cancel-all, which also names three orders of the owner's."""
    bot = account(shared=True).start()
    bot.directly(LONG)
    first = oid_of(bot.send(place()))
    owners = oid_of(bot.directly(place(stop("97000", "90000"))))
    elsewhere = oid_of(bot.directly(place(order("100", "0.2", asset=SOL))))
    second = oid_of(bot.send(place()))
    named = [(BTC, first), (BTC, owners), (SOL, elsewhere), (10_107, 77), (BTC, second)]
    action = {"type": "cancel", "cancels": [{"a": a, "o": o} for a, o in named]}
    return bot, bot.request(action), {owners, elsewhere}


EACH = ["success", *["not-own-exit"] * 3, "success"]


def test_a_cancel_all_leaves_the_owners_orders_and_a_repeat_gets_the_same_answer(account, cli):
    bot, request, owners = cancel_all(account)
    assert words(answer := bot.post(request)) == EACH
    assert open_oids(bot) == owners
    assert bot.post(request) == bot.start().post(request) == answer
    alone = bot.send(cancel(min(owners)))
    assert words(alone) == ["not-own-exit"] and "Order was never placed" in str(alone)
    assert bot.api(f"/v1/orders/{min(owners)}", method="DELETE")["error"]["code"] == "not-own-exit"
    assert (open_oids(bot), journal_findings(cli)) == (owners, set())


def test_a_cancel_all_whose_answer_is_lost_is_settled_over_the_websocket(account, cli):
    bot, request, owners = cancel_all(account)
    bot.fault("drop-reply", count=1)
    with closing(Poster(bot)) as socket:
        assert words(socket.post(request)) == EACH
    assert (open_oids(bot), journal_findings(cli)) == (owners, set())


def test_a_cancel_all_reaches_a_stop_that_only_the_venue_can_name(account):
    bot = account(shared=True).start()
    bot.venue.control(feeds=False)
    bracket = place(order("100000", tif="Ioc"), stop("97000", "90000"), grouping="normalTpsl")
    assert (bot.tries(bracket), bot.tries(place())) == ("filled", "resting")
    owners = oid_of(bot.directly(place(stop("96000", "90000"))))
    bot.send({"type": "cancel", "cancels": [{"a": BTC, "o": oid} for oid in open_oids(bot)]})
    assert open_oids(bot) == {owners}


def test_a_clients_own_stop_is_cancelled_though_the_venue_answers_no_query(bot):
    bot.venue.control(feeds=False)
    assert bot.tries(LONG) == "filled"
    bot.send(place(stop("97000", "90000", "0"), grouping="positionTpsl"))
    (its_stop,) = open_oids(bot)
    bot.fault("status", "/info", status=502)
    assert bot.tries(cancel(its_stop)) == "success"


@pytest.mark.parametrize("by", ["mandate", "policy"])
def test_a_dropped_market_traps_no_position_and_opens_no_way_to_anothers(bot, by):
    other = add_client(bot.home, "other")
    assert bot.tries(LONG_ETH) == "filled"
    if by == "mandate":
        bot.owner.amend(bot.home, markets="BTC")
    else:
        bot.home.write(POLICY, b'markets = "BTC"')
    bot.start()
    assert bot.tries(CLOSE_ETH, secret=other) == "not-own-exit"
    assert bot.tries(CLOSE_ETH) == "filled"


def test_a_stop_from_before_a_new_homes_first_run_is_the_owners_even_with_a_cloid(account):
    bot = account(shared=True)
    bot.directly(LONG)
    owners = oid_of(bot.directly(place(stop("97000", "90000") | {"c": CLOID})))
    assert words(bot.start().send(cancel(owners))) == ["not-own-exit"]


def test_what_was_open_before_an_imported_homes_first_run_may_be_any_clients(account):
    bot = account()
    bot.home.update_identity(imported_since_ms=bot.home.newest_nonce())
    bot.directly(LONG_ETH)  # As another home's guardian leaves them.
    its_stop = oid_of(bot.directly(place(stop("97000", "90000") | {"c": CLOID})))
    owners = oid_of(bot.directly(place(stop("96000", "90000"))))
    bot.home.write(POLICY, b'[clients.bot]\nmarkets = "BTC"')
    bot.start()
    assert words(bot.send(cancel(owners))) == ["not-own-exit"]
    assert (bot.tries(cancel(its_stop)), bot.tries(CLOSE_ETH)) == ("success", "filled")


def test_after_a_lost_ledger_any_client_cancels_an_opening_whose_sender_is_unknown(bot):
    other, bid = add_client(bot.home, "other"), oid_of(bot.send(place()))
    assert words(bot.send(cancel(bid), secret=other)) == ["not-own-exit"]
    bot.stop()
    for path in bot.home.path.glob(f"{ledger_path(bot.home).name}*"):
        path.unlink()
    bid = oid_of(bot.directly(place(order(c=CLOID))))  # A clean stop leaves no opening behind.
    assert bot.start().tries(cancel(bid), secret=other) == "success"


@pytest.mark.parametrize("new_ledger", [False, True])
def test_after_a_lost_ledger_a_cancel_passes_before_any_list_shows_its_order(bot, new_ledger):
    bot.stop()
    for path in bot.home.path.glob(f"{ledger_path(bot.home).name}*"):
        path.unlink()
    bot.venue.control(feeds=False, readLagMs={"frontendOpenOrders": 40_000, "orderStatus": 40_000})
    bid = oid_of(bot.directly(place(order(c=CLOID))))
    bot.start(new_ledger=new_ledger)
    by_cloid = {"type": "cancelByCloid", "cancels": [{"asset": BTC, "cloid": CLOID}]}
    assert bot.tries(by_cloid) == "success"
    assert bid not in open_oids(bot)


def test_a_close_leaves_the_owners_coins_in_a_market_that_the_agent_may_not_trade(account):
    bot = account()
    bot.home.write(POLICY, b'markets = "BTC"')
    bot.start().directly(LONG_ETH)
    assert bot.api("/v1/close", {"market": "ETH"})["error"]["code"] == "not-own-exit"
    assert (bot.tries(CLOSE_ETH), held(bot)) == ("not-own-exit", {"ETH": Decimal("0.02")})


def test_a_close_in_a_shared_market_takes_only_the_agents_part(account):
    bot = account(shared=True)
    bot.directly(LONG)
    assert bot.start().tries(LONG) == "filled"
    bot.directly(LONG)
    assert bot.api("/v1/close", {"market": "BTC", "percent": "40"})["filled_size"] == "0.0004"
    closed = bot.start().api("/v1/close", {"market": "BTC"})
    assert (closed["filled_size"], held(bot)) == ("0.0006", {"BTC": Decimal("0.002")})
    assert closed["warnings"] == ["0.002 BTC is the owner's, and stays"]
    assert bot.api("/v1/close", {"market": "BTC"})["error"]["code"] == "not-own-exit"

    assert bot.tries(LONG) == "filled"
    bot.directly(place(order("95000", "0.0025", buy=False, tif="Ioc")))  # More than their own.
    assert (bot.api("/v1/close", {"market": "BTC"})["filled_size"], held(bot)) == ("0.0005", {})


def test_an_exit_priced_a_quarter_under_the_mark_is_sent_followed_and_audited_at_its_bound(
    bot, cli
):
    assert bot.tries(LONG) == "filled"
    far = stop("97000", "1") | {
        "t": {"trigger": {"isMarket": False, "triggerPx": "97000", "tpsl": "sl"}}
    }
    assert bot.tries(place(far)) == "resting"
    assert [o["price"] for o in bot.api("/v1/state")["open_orders"]] == ["87300"]
    request = bot.request(place(order("75000", "1", buy=False, exit=True, tif="Ioc")))
    bot.fault("drop-reply", count=1)
    assert eventually(lambda: outcome(bot.post(request)) == "filled")
    entry = bot.entries(RequestEntry)[-1]
    at_venue = Decimal(bot.placed()[max(bot.placed())]["limitPx"])
    assert (entry.original.orders[0].price, entry.action.orders[0].price) == (75000, at_venue)
    assert (at_venue, entry.approved.action, cli.run("audit").status) == (90000, entry.action, 0)


def test_an_exit_that_the_venue_cut_is_not_reported_as_filled(bot):
    assert bot.tries(LONG) == "filled"
    oid = oid_of(bot.send(place(order("120000", "0.005", buy=False, exit=True))))
    assert bot.api(f"/v1/orders/{oid}")["filled_size"] == "0"
    assert bot.tries(cancel(oid)) == "success"
    assert bot.api(f"/v1/orders/{oid}")["filled_size"] == "0"
    assert bot.tries(CLOSE) == "filled"
    assert bot.api(f"/v1/orders/{max(bot.placed())}")["filled_size"] == "0.001"
