"""The stops that the guardian keeps at the venue hold the loss limit without it."""

import asyncio
from decimal import Decimal

import msgspec
import pytest

from agentkey.policy import POLICY
from journal.file import LEDGER
from tests.guardian.losses.rig import LIMIT, on_virtual_time
from tests.simulation.actors import orders
from tests.support.trading import oid_of, outcome

MOST = LIMIT * Decimal("1.02")


def stops(rig):
    """The trigger of each stop for a whole position, by its market and the side that it closes."""
    found = (order for order in rig.account.open.values() if order.follows_position)
    return sorted((o.market.name, "short" if o.spec.b else "long", o.trigger_price) for o in found)


def note_actions(rig):
    """A list that gets each action as it is written to the venue."""
    written = []

    def note(data):
        if b'"signature"' in data:
            written.append(msgspec.json.decode(data[data.find(b"{") :])["action"])

    rig.to_venue.on_request = note
    return written


async def slide(rig, percents, steps=400, seconds=0):
    """Moves each market by its percentage at each step."""
    for _ in range(steps):
        for coin, percent in percents.items():
            rig.move(coin, percent)
        await asyncio.sleep(seconds)


async def standing(rig):
    return (await rig.guardian.obey({"command": "status"}))["standing"]


@pytest.mark.parametrize(
    "trades",
    [
        [("BTC", 1200, 1)],
        [("BTC", -1200, 1)],
        [("BTC", 1900, 1), ("BTC", 1900, 1)],
        [("BTC", 900, 1), ("ETH", -700, 1)],
        [("BTC", 500, 1), ("BTC", 500, -1), ("BTC", 500, -2)],
        [("ETH", -900, -3)],
        [("BTC", 900, 1), ("BTC", 15, -30)],
    ],
    ids=["long", "short", "large", "two-markets", "ladder", "flat", "small-far-bid"],
)
@pytest.mark.parametrize("keeps_cloid", [True, False])
@on_virtual_time
async def test_with_the_guardian_off_the_loss_ends_near_the_limit(rig, trades, keeps_cloid):
    rig.control(stopFacts={"keepsCloid": keeps_cloid})
    await rig.begin()
    before = rig.equity_usd
    for coin, usd, percent in trades:
        assert await rig.trade(coin, usd, percent=percent) in ("filled", "resting")
    await rig.stop()
    await slide(rig, {coin: -0.1 if usd > 0 else 0.1 for coin, usd, _ in trades})
    assert LIMIT * Decimal("0.6") < before - rig.equity_usd <= MOST
    assert rig.held in ({}, {"BTC": "0.00015"})  # The far bid fills after the stop has fired.


@on_virtual_time
async def test_the_stop_leaves_first_and_the_opening_takes_one_round_trip(rig):
    await rig.begin()
    for usd, reduces in ((900, False), (-1000, True)):  # The connections are warm after this.
        assert await rig.trade("BTC", usd, reduces=reduces) == "filled"
    await asyncio.sleep(6)
    written, began = note_actions(rig), rig.elapsed()
    assert await rig.trade("BTC", 900) == "filled"
    assert rig.elapsed() - began < 0.3
    assert [action["grouping"] for action in written] == ["positionTpsl", "na"]


@pytest.mark.parametrize("keeps_cloid", [True, False])
@pytest.mark.parametrize("is_running", [True, False])
@on_virtual_time
async def test_once_it_fires_the_rest_closes_and_a_newer_mandate_is_needed(
    rig, is_running, keeps_cloid
):
    rig.control(stopFacts={"keepsCloid": keeps_cloid})
    await rig.begin()
    assert [await rig.trade("BTC", 900), await rig.trade("ETH", 900)] == ["filled", "filled"]
    await asyncio.sleep(2)
    if not is_running:
        await rig.stop()
    rig.move("BTC", -4)
    if not is_running:
        await rig.start()
    await rig.until_flat(10, coin="ETH")
    await asyncio.sleep(10)
    assert (rig.held, stops(rig), rig.home.is_frozen()) == ({}, [], False)
    assert await rig.trade("ETH", 20) == "loss-limit-reached"
    # Freqtrade places its own stop again, and gives the trade up only on these words.
    again = await rig.send(rig.order("BTC", -900, percent=20, reduces=True, trigger="80000"))
    assert outcome(again) == "loss-limit-reached"
    assert "Reduce only order would increase position." in again["response"]
    assert (await rig.events()).count("backstop-fired") == 1
    rig.amend()
    await asyncio.sleep(1)
    assert await rig.trade("ETH", 200) == "filled"
    await rig.until_flat(60, -0.5, "ETH")


@on_virtual_time
async def test_a_hedge_survives_a_fall_of_both_legs(rig):
    await rig.begin(max_loss_usd="100")
    assert [await rig.trade("BTC", 900), await rig.trade("ETH", -900)] == ["filled", "filled"]
    await slide(rig, {"BTC": -1.27, "ETH": -1.27}, steps=10, seconds=3)
    assert rig.venue.state.marks["BTC"] < 88_100
    assert set(rig.held) == {"BTC", "ETH"} and len(stops(rig)) == 2
    assert Decimal((await standing(rig))["backstop_loss_usd"]) <= 100


@pytest.mark.parametrize("held_usd", [15, 300])
@on_virtual_time
async def test_requotes_and_a_still_market_cost_few_actions(rig, held_usd):
    """The benchmark has 1,000 requotes, and a whole hour with its funding."""
    await rig.begin(max_daily_orders=10**5, max_daily_notional_usd="10000000")
    assert await rig.trade("BTC", held_usd) == "filled"
    written = note_actions(rig)
    for step in range(100):
        oid = oid_of(await rig.send(rig.order("BTC", 600, percent=-0.3)))
        await asyncio.sleep(1)
        await rig.send(orders.cancel("BTC", oid))
        await asyncio.sleep(1.2)
        rig.move("BTC", 0.03 if step % 50 < 30 else -0.03)
    assert len(written) <= 200 * 1.05
    await asyncio.sleep(400)
    written.clear()
    await asyncio.sleep(120)
    assert written == [] and len(stops(rig)) == 1


@pytest.mark.parametrize("exits", ["own", "any"])
@on_virtual_time
async def test_no_client_can_cancel_or_move_it(rig, exits):
    await rig.begin()
    (rig.home.path / POLICY).write_text(f'[clients.bot]\nexits = "{exits}"\n')
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(2)
    [stop] = rig.account.open.values()
    moved = orders.order("BTC", False, "50000", Decimal(0), reduces=True, trigger="55000")
    for action in (
        orders.cancel("BTC", stop.oid),
        orders.cancel_by_cloid("BTC", stop.spec.c),
        {"type": "modify", "oid": stop.oid, "order": moved, "a": True},
    ):
        assert "not-own-exit" in str(await rig.send(action))
    assert list(rig.account.open.values()) == [stop]


@on_virtual_time
async def test_a_cancelled_stop_comes_back_and_the_owners_twin_is_left_alone(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(2)
    [ours] = rig.account.open.values()
    twin = msgspec.to_builtins(msgspec.structs.replace(ours.spec, c=None))
    await rig.directly(orders.place(twin, grouping="positionTpsl"))
    [owners] = (order for order in rig.account.open.values() if order is not ours)
    await rig.directly(orders.cancel("BTC", ours.oid))
    await asyncio.sleep(3)
    assert len(stops(rig)) == 2
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(30)
    assert len(stops(rig)) == 2 and owners.oid in rig.account.open


@on_virtual_time
async def test_a_stop_that_only_the_list_misses_comes_back(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(30)
    rig.control(feeds=False)
    rig.fail("orderStatus")
    await rig.directly(orders.cancel("BTC", *rig.account.open))
    await asyncio.sleep(60)
    assert len(stops(rig)) == 1


@on_virtual_time
async def test_a_position_that_was_zero_between_two_readings_gets_its_stop_again(rig):
    await rig.begin()
    assert await rig.trade("BTC", 300) == "filled"
    assert await rig.trade("BTC", -300, percent=-0.2, reduces=True) == "resting"
    assert await rig.trade("BTC", 500, percent=-0.2) == "resting"
    rig.control(feeds=False)
    rig.fail("userFillsByTime", "frontendOpenOrders", "orderStatus")
    await asyncio.sleep(2)
    rig.move("BTC", 0.3)
    rig.move("BTC", -0.6)
    assert (rig.held, stops(rig)) == ({"BTC": "0.005"}, [])
    await asyncio.sleep(25)
    assert len(stops(rig)) == 1


@on_virtual_time
async def test_while_the_venue_refuses_it_nothing_opens_and_the_owner_is_told(rig):
    await rig.begin()
    rig.control(stopFacts={"farthestBps": 1})
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(1)
    assert await rig.trade("ETH", 20) == "stale-data"
    assert await rig.trade("BTC", -100, reduces=True) == "filled"
    assert "backstop-missing" not in await rig.events()
    await asyncio.sleep(11)
    assert (await standing(rig))["backstop_missing"] == ["BTC"]
    rig.control(stopFacts={})
    await asyncio.sleep(11)
    assert (await rig.events())[-2:] == ["backstop-missing", "backstop-restored"]
    assert await rig.trade("ETH", 20) == "filled"


@on_virtual_time
async def test_an_opening_just_after_a_close_has_a_stop_though_no_feed_tells(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await asyncio.sleep(12)
    rig.control(feeds=False)
    assert await rig.trade("BTC", -1000, reduces=True) == "filled"
    assert await rig.trade("BTC", 100) == "filled"
    await rig.stop()
    assert [side for _, side, _ in stops(rig)] == ["long"]


@on_virtual_time
async def test_it_outlasts_a_stop_a_rotation_and_a_lost_ledger_and_goes_with_its_side(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    bid = oid_of(await rig.send(rig.order("ETH", 100, percent=-2)))
    await rig.send(orders.cancel("ETH", bid))
    await asyncio.sleep(30)
    [line] = await rig.guardian.wind_down()
    [kept] = stops(rig)
    assert line == f"long 0.009 BTC; its stop at the venue fires at {kept[2]}"
    await rig.start()
    await rig.rotate()
    await asyncio.sleep(20)
    await rig.stop()
    rig.home.remove(LEDGER)
    await rig.start(new_ledger=True)
    await asyncio.sleep(30)
    assert stops(rig) == [kept]
    rig.amend(closes_at_max_loss=False)
    await asyncio.sleep(3)
    assert stops(rig) == []


@on_virtual_time
async def test_a_lower_limit_tightens_it_and_cancels_what_it_cannot_cover(rig):
    await rig.begin()
    assert await rig.trade("BTC", 300) == "filled"
    assert outcome(await rig.send(rig.order("BTC", 1500, percent=-1))) == "resting"
    rig.amend(max_loss_usd="10")
    await asyncio.sleep(3)
    [stop] = rig.account.open.values()
    assert 96_700 < stop.trigger_price < 98_000


@on_virtual_time
async def test_no_client_can_cancel_a_stop_that_the_venue_has_not_named_yet(rig):
    await rig.begin()
    (rig.home.path / POLICY).write_text('[clients.bot]\nexits = "any"\n')
    rig.control(feeds=False)
    assert await rig.trade("ETH", 20) == "filled"
    rig.fail("frontendOpenOrders", "orderStatus")
    assert await rig.trade("BTC", 900) == "filled"
    for stop in list(rig.account.open.values())[-2:]:
        assert "not-own-exit" in str(await rig.send(orders.cancel(stop.market.name, stop.oid)))


@on_virtual_time
async def test_a_stop_that_a_blind_cancel_has_hit_comes_back(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    await rig.stop()
    await rig.directly(orders.cancel("BTC", *rig.account.open))
    rig.home.remove(LEDGER)
    rig.fail("frontendOpenOrders", "orderStatus")
    rig.control(feeds=False)
    await rig.start()
    await asyncio.sleep(15)
    [oid] = rig.account.open
    assert "success" in str(await rig.send(orders.cancel("BTC", oid)))
    await asyncio.sleep(2)
    assert len(stops(rig)) == 1


@on_virtual_time
async def test_the_newest_bids_give_way_before_a_stop_fires_for_their_sake(rig):
    await rig.begin()
    before = rig.equity_usd
    assert await rig.trade("BTC", 500) == "filled"
    bids = [oid_of(await rig.send(rig.order("ETH", 1800, percent=-1))) for _ in range(2)]
    await slide(rig, {"BTC": -0.1}, steps=35, seconds=3)
    assert "BTC" in rig.held and [oid in rig.account.open for oid in bids] == [True, False]
    await slide(rig, {"BTC": -0.1}, steps=100, seconds=3)
    assert rig.held == {} and LIMIT * Decimal("0.95") < before - rig.equity_usd <= MOST


@on_virtual_time
async def test_orders_that_miss_do_not_move_the_stops_back_and_forth(rig):
    await rig.begin()
    assert [await rig.trade("BTC", 500), await rig.trade("ETH", 500)] == ["filled", "filled"]
    written, misses = note_actions(rig), rig.order("BTC", 900, percent=-1)
    misses["orders"][0]["t"] = {"limit": {"tif": "Ioc"}}
    for _ in range(20):
        assert outcome(await rig.send(misses)) == "error"
        await asyncio.sleep(2)
    assert len(written) <= 22


@on_virtual_time
async def test_giving_a_hedge_more_room_never_spends_the_actions_that_exits_need(rig):
    await rig.begin(max_loss_usd="100")
    assert [await rig.trade("BTC", 1900), await rig.trade("ETH", -1900)] == ["filled", "filled"]
    allowance = {"cap": 10_000, "used": 9_990}
    rig.control(allowances={rig.account.address: allowance})
    await rig.start()
    used = rig.account.actions_used
    for percent in (-0.3, 0.3) * 5:
        await slide(rig, {"BTC": percent, "ETH": percent}, steps=4, seconds=3)
    assert rig.account.actions_used == used
    assert await rig.trade("BTC", -2000, reduces=True) == "filled"


@on_virtual_time
async def test_a_clean_stop_gives_the_room_of_the_quotes_back_to_the_position(rig):
    await rig.begin()
    assert await rig.trade("BTC", 900) == "filled"
    assert await rig.trade("BTC", 100, percent=-1) == "resting"
    await rig.guardian.wind_down()
    await rig.stop()
    [(_, _, trigger)] = stops(rig)
    assert len(rig.account.open) == 1 and 93_500 < trigger < 93_650
