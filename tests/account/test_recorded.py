"""Answers recorded from Hyperliquid, read by the code that will meet them."""

from decimal import Decimal

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from account.counted_order import CountedOrder
from account.events import Answered, Kind, Sent
from account.fills import FillHistory
from account.shapes import LeverageSetting, Position
from account.statuses import statuses_of
from guardian.budget import Budget
from guardian.readings.reader import Reader
from guardian.supervisor import Supervisor
from mandate.actions import Action, orders_of
from mandate.situation import Leverage
from tests.account.rig import live_account, new_ledger
from tests.support.outside import shared, vectors
from venue.account import read_fills, read_twap_fills
from venue.client import Venue
from venue.weights import NO_LIMIT

USER = "0x" + "11" * 20
AFTER_THE_RECORDINGS_MS = 2_000_000_000_000
FILES_READ = set()


def reads(*names):
    """Gives a test these files as `recorded`."""
    FILES_READ.update(names)
    return pytest.mark.parametrize("recorded", [names], ids=[names[0]], indirect=True)


@pytest.fixture
def recorded(request):
    files = [vectors(f"recorded/{name}") for name in request.param]
    return files if files[1:] else files[0]


@pytest.fixture
def answers():
    """What the venue will say, by the query's type and dex, or under "exchange"."""
    return {}


@pytest.fixture
async def reader(answers):
    async def answer(request):
        query = await request.json()
        name = f"{query.get('type', 'exchange')} {query.get('dex', '')}"
        return web.json_response(answers[name.strip()])

    app = web.Application()
    app.router.add_post("/{path}", answer)
    ledger, supervisor = new_ledger(AFTER_THE_RECORDINGS_MS), Supervisor()
    live = live_account(AFTER_THE_RECORDINGS_MS, ledger, "BTC, xyz:TSLA")
    async with TestServer(app) as server, Venue(f"http://127.0.0.1:{server.port}") as venue:
        yield Reader(venue, venue, live, Budget(NO_LIMIT, live.elapsed), supervisor)
        ledger.close()
        assert supervisor.problem is None


def test_every_recorded_file_has_a_test():
    files = {path.name for path in shared("vectors/recorded").iterdir()}
    assert {name for name in files if not name.startswith(("LICENSE", "SOURCES"))} == FILES_READ


@reads("meta-mainnet.json", "perpDexs-mainnet.json", "metaAndAssetCtxs-xyz.json")
async def test_the_catalog(reader, answers, recorded):
    meta, dexes, (xyz, _) = (file[0]["response"] for file in recorded)
    answers |= {"meta": meta, "perpDexs": dexes, "meta xyz": xyz}
    await reader.read(Kind.CATALOG)
    catalog = reader.live.account.catalog
    assert catalog.dexes == ["", "xyz", "flx", "vntl", "hyna"]
    first_dex = [perp for asset, perp in catalog.perps.items() if asset < 100_000]
    assert (len(first_dex), sum(perp.delisted for perp in first_dex)) == (203, 32)
    names = ("BTC", "MATIC", "HYPE", "xyz:TSLA")
    assert [msgspec.structs.astuple(catalog.by_name[name]) for name in names] == [
        (0, "BTC", 5, 40, True, False),
        (3, "MATIC", 1, 20, True, True),
        (159, "HYPE", 2, 10, True, False),
        (110_001, "xyz:TSLA", 3, 10, True, False),
    ]


@reads("metaAndAssetCtxs-xyz.json")
async def test_marks(reader, answers, recorded):
    answers["metaAndAssetCtxs xyz"] = recorded[0]["response"]
    await reader.read(Kind.MARK, "xyz:TSLA")
    marks = [reader.live.account.mark(coin) for coin in ("xyz:TSLA", "xyz:KR200", "TSLA")]
    assert marks == [Decimal("399.52"), 5324, None]


@reads("activeAssetData.json")
async def test_leverage(reader, answers, recorded):
    answers["activeAssetData"] = recorded[0]["response"]
    await reader.read(Kind.LEVERAGE, "HYPE")
    assert reader.live.account.leverages == {"HYPE": Leverage(10, True)}
    assert reader.live.account.mark("HYPE") == Decimal("94.017")


@reads("clearinghouseState-empty.json")
async def test_an_empty_account(reader, answers, recorded):
    answers["clearinghouseState"] = recorded[0]["response"]
    await reader.read(Kind.POSITIONS)
    account = reader.live.account
    assert (account.positions, account.equity_usd) == ({"": {}}, {"": 0})
    assert account.clock.now_ms() == 1765661071083


@reads("clearinghouseState-whale.json")
async def test_positions_and_their_losses(reader, answers, recorded):
    answers |= {"clearinghouseState": recorded, "userFillsByTime": []}
    answers["userTwapSliceFillsByTime"] = []
    for kind in (Kind.FILLS, Kind.TWAP_FILLS):
        await reader.read(kind)
    account = reader.live.account
    account.stamp(Kind.DEXES, "", 0)
    short = account.position("ETH")
    assert (short.szi, short.mark) == (-1500, Decimal("1750.1"))
    assert round(short.cost_usd / short.szi, 1) == short.entry_px == Decimal("1677.9")
    assert account.leverages["JTO"] == Leverage(5, True)
    assert account.equity_usd == {"": Decimal("1379146.572229")}
    assert account.loss_usd() == Decimal("127636.279408")  # Of ETH, JTO and HYPE.


@reads("clearinghouseState-xyz.json")
async def test_positions_on_another_dex(reader, answers, recorded):
    answers["clearinghouseState xyz"] = recorded
    await reader.read(Kind.POSITIONS, "xyz")
    account = reader.live.account
    assert account.dexes_in_use() == {"", "xyz"}
    assert account.likely_size("xyz:SP500") == Decimal("-331.233")
    assert account.last_mark("xyz:SKHX") == Decimal("1178.7")


@reads("frontendOpenOrders-tpsl.json")
async def test_a_parent_counts_once_and_its_children_not_at_all(reader, answers, recorded):
    answers["frontendOpenOrders"] = recorded[0]["response"]
    await reader.read(Kind.ORDERS)
    live = reader.live.account.orders.live
    assert {oid: (o.trigger_price, o.value_usd(Decimal(10))) for oid, o in live.items()} == {
        3184595905: (None, (125, 0)),
        3184595906: (Decimal("9.995"), (0, 0)),
        3184595907: (Decimal("10.004"), (0, 0)),
    }


@reads("orderStatus.json")
async def test_order_statuses(reader, answers, recorded):
    answers["orderStatus"] = recorded[0]["response"]
    assert await reader.look_up(recorded[0]["request"]["oid"]) is None
    found = []
    for each in recorded[1:]:
        answers["orderStatus"] = each["response"]
        update = await reader.look_up(each["request"]["oid"])
        await reader.resolve(
            order := reader.live.account.orders.add(CountedOrder.seen(update.order))
        )
        found.append((order.status, order.filled, order.reduce_only, order.ended_ms))
    size = Decimal("0.0025")
    assert found == [("filled", size, False, 1755857898644), ("filled", size, True, 1755857910772)]


@reads("exchange-answers.json")
async def test_answers_to_actions(reader, answers, recorded):
    orders, seen = reader.live.account.orders, []
    recorded[11]["action"]["orders"][0].pop("c")  # It lacks its 0x, so no guardian would send it.
    for seq, each in enumerate(recorded):
        action, answers["exchange"] = msgspec.convert(each["action"], Action), each["response"]
        reader.live.apply(
            Sent(seq=seq, client="bot", action=action, coins={173: "DOGE"}, at_ms=0, expires_ms=1)
        )
        answer = await reader.venue.exchange({"action": each["action"]})
        reader.live.apply(Answered(seq, answer))
        statuses = statuses_of(answer, len(orders_of(action)))
        seen.append((any(status.kind == "error" for status in statuses), len(orders.live)))
    assert [seq for seq, (rejected, _) in enumerate(seen) if rejected] == [10, 11, 12, 14]
    assert [live for _, live in seen] == [0, 1, 0, 1, 0, 0, 0, 1, 0, 1, 1, 1, 1, 2, 2]
    assert (list(orders.live), orders.doubted) == ([41545810396, 41547028680], {})


@reads("userFills-kinds.json")
async def test_each_kind_of_fill(reader, answers, recorded):
    answers["userFillsByTime"] = recorded
    fills = await read_fills(reader.venue, USER, 0)
    history = FillHistory(counted_from_ms=1)
    assert len(history.take(fills * 2)) == len(recorded) == 37
    losses = {fill.oid: fill.loss_usd for fill in fills}
    expected = {
        492027223756: "-10.196377",  # A gain, less its fee.
        459484546670: "1908.164816",  # From long to short.
        491852329220: "-156.748811",  # The fee includes the builder's.
        491537592348: "4.1540252",  # A spot buy, whose fee is 0.061724 HYPE at 67.3.
        490583263863: "4429.5242679",  # An outcome that settled at nothing.
        484885472434: "-157772.8165319999",  # A perp's settlement.
        426350455991: "0",  # Dust.
    }
    assert {oid: losses[oid] for oid in expected} == {o: Decimal(v) for o, v in expected.items()}
    assert sum(history.loss_by_day.values()) == sum(losses.values())
    no_perps = {fill.coin for fill in fills} - history.markets.keys()
    assert no_perps == {"@107", "@151", "#7501", "PURR/USDC"}


def at_entry(coin, size, price):
    return Position(coin, size, LeverageSetting("cross", 1), Decimal(0), size * price)


def entry_prices(fills):
    """By market, the entry price that the closed PnL of its first sale implies."""
    sales = sorted((fill for fill in fills if fill.side == "A"), key=lambda fill: -fill.time)
    return {fill.coin: fill.px - fill.closed_pnl / fill.sz for fill in sales}


def explains(fills, start, end, entries):
    """Whether these fills explain how the positions went from `start` to `end`."""
    history, times = FillHistory(counted_from_ms=1), [fill.time for fill in fills]
    history.take(fills)
    for sizes, at_ms in ((start, min(times) - 1), (end, max(times) + 1)):
        for dex in ("", "cash"):
            coins = [coin for coin in sizes if coin.startswith("cash:") == bool(dex)]
            held = {c: at_entry(c, Decimal(sizes[c]), entries[c]) for c in coins}
            history.explain(dex, held, at_ms, {})
    return history.is_whole()


@reads("userFills-kinds.json")
async def test_a_settlement_ends_a_chain_of_fills(reader, answers, recorded):
    answers["userFillsByTime"] = [row for row in recorded if row["coin"] == "cash:META"]
    settlement, buy = await read_fills(reader.venue, USER, 0)
    start, entries = {"cash:META": "2831.487"}, entry_prices([settlement])
    entries["cash:META"] += (entries["cash:META"] - buy.px) * buy.sz / buy.start_position
    assert explains([settlement, buy], start, {}, entries)
    assert not explains([buy], start, {}, entries)


@reads("twap-not-in-userFills.json")
async def test_twap_slices_chain_and_realise_what_the_other_fills_do_not_show(
    reader, answers, recorded
):
    answers["userFillsByTime"] = recorded["userFills"]
    answers["userTwapSliceFillsByTime"] = recorded["userTwapSliceFills"]
    fills = await read_fills(reader.venue, USER, 0)
    slices = await read_twap_fills(reader.venue, USER, 0)
    start = {"NEAR": "624.4", "LIT": "40", "HYPE": "6.3", "ETH": "1.415", "SOL": "26.02"}
    entries = entry_prices(fills + slices)
    assert explains(fills + slices, start, {}, entries)
    assert not explains(fills, start, {}, entries)
    for missing in slices:
        others = [piece for piece in slices if piece != missing]
        assert not explains(fills + others, start, {}, entries)
    near = sum(piece.loss_usd for piece in slices if piece.coin == "NEAR")
    assert near == Decimal("12.715151")
