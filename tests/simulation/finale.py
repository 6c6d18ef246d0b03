"""How each run ends: the faults stop, the guardian must recover, and its records must add up."""

import asyncio
from decimal import Decimal

from journal.file import LEDGER
from journal.reading import stored_rows
from owner.audit.mandates import Mandates
from owner.audit.report import Period
from owner.audit.run import _check as audit
from owner.audit.run import learn_mandates, read_evidence
from tests.simulation.actors import losses, orders
from tests.simulation.machine.computer import VENUE_URL
from tests.simulation.oracle.assumptions import FIRST_OPENING_WITHIN, RECOVERY_WITHIN, VENUE_MINUTE
from tests.simulation.oracle.record import DAY_MS
from tests.simulation.oracle.records import check_recorded
from tests.simulation.oracle.resting import resting_openings
from venue.client import Venue

# The audit cannot tell the owner's own trades from a thief's, and rightly reports them.
_ABOUT_OTHERS_ORDERS = (
    "unrecorded-order",
    "unrecorded-fill",
    "order-differs",
    "anchor-mismatch",
    "limit-passed",
)


async def run(world):
    record = world.record
    await _within(world, "not-recovered", "the last faults or a rotation", _end_faults(world))
    record.tell("the faults have stopped")
    await _within(world, "close-out/unfinished", "a close-out", losses.until_closed_out(record))
    if world.seed % 2:
        with world.owner.freeze():
            await _within(world, "not-pulled", "pulling openings", _until_pulled(record))
    await _within(world, "not-recovered", "a new key", _make_room(world))
    await _wait_out_a_spent_day(world)
    await _within(world, "not-recovered", "a lawful opening", _until_both_sides_open(world))
    if world.seed % 3 == 0:
        await _read_after_a_quiet_spell(world)
    if world.plan.dexes > 3:
        await _open_after_a_start(world)
    status = await world.computer.command(command="status")
    if status is None or status.get("problem"):
        record.violate("guardian-failed", f"its status is {status}")
    await world.computer.stop()
    world.keep_journals()
    is_whole = check_recorded(record, world.arrivals.acted, world.recorded_nonces)
    await _audit(world, is_whole and not record.most("ledger-lost", 0, record.now()))


async def _within(world, kind, what, work, seconds=RECOVERY_WITHIN):
    _, late = await asyncio.wait([world.spawn(work)], timeout=seconds)
    if late:
        world.record.violate(kind, f"{what} took more than {seconds} s")
        await asyncio.Future()


async def _end_faults(world):
    await world.schedule.wait_for_all()
    await asyncio.sleep(7)  # The last exits are judged.


async def _until_pulled(record):
    while resting_openings(record):
        await asyncio.sleep(1)


async def _make_room(world):
    """Flattens the account and lifts the daily limits, but leaves the position limit to bind."""
    owner, record = world.owner, world.record
    allowance = {"cap": 10**7, "used": record.account.actions_used}
    world.venue.control({"allowances": {record.account.address: allowance}})
    if owner.expires_at < record.now() + 2 * DAY_MS / 1000:
        await owner.rotate()
    if owner.policy:
        owner.set_policy({})
    owner.amend(
        markets=tuple(sorted({"BTC", *owner.limits["markets"]})),
        max_order_usd=owner.limits["max_position_usd"],
        max_daily_orders=10**6,
        max_daily_notional_usd=Decimal(10**9),
        max_daily_loss_usd=owner.limits["max_daily_loss_usd"] and Decimal(10**6),
        **losses.room_to_open(world),
    )
    await _flatten(world)


async def _flatten(world):
    """With the guardian's help where it can, so that an honest run has no trade of the owner's."""
    record, account = world.record, world.record.account
    while (left := account.open.keys() - record.backstop.oids) or record.size_held("BTC"):
        await world.owner.cancel(account.open[oid] for oid in sorted(left))
        if record.size_held("BTC"):
            await world.clients["maker"].exit("BTC")
        await asyncio.sleep(1)


async def _wait_out_a_spent_day(world):
    """A new ledger counts its day as spent. The guardian is off meanwhile, which costs nothing."""
    record = world.record
    ends = [end for _, end, is_lost in record.conditions["ledger-lost"].spans() if is_lost]
    if ends and record.day(max(ends) + 10) >= record.day(record.now()):
        await world.computer.stop()
        world.venue.control({"pricePath": None})
        await asyncio.sleep(25)  # The owner lifts a last freeze.
        with world.unwatched():
            await asyncio.sleep((DAY_MS - (record.unix_ms() + 10_000) % DAY_MS) / 1000 + 30)
        world.computer.start()


async def _until_both_sides_open(world):
    """Each order is nearly the whole position limit, so headroom that has leaked shows.

    The last one fits only once the guardian has learnt that the owner cancelled the first.
    """
    started_at = world.record.now()
    for is_buy in (True, False, True):
        while not await _rests(world, is_buy, 0.85):
            await asyncio.sleep(5)
            await _flatten(world)
    world.record.count("checked", "recovery")
    world.recovery_seconds = world.record.now() - started_at


async def _read_after_a_quiet_spell(world):
    """Only then does the guardian answer for the positions. A fault then strikes the feeds."""
    bot, random = world.trend, world.random_for("quiet spell")
    await _flatten(world)
    for seconds in (75, 6, 1):
        await bot.look("BTC")
        await asyncio.sleep(seconds)
    world.schedule.begin(random.choice(("stalled-feeds", "reordered-feeds", "lost-feed-messages")))
    for step in range(random.randint(1, 12), -1, -1):
        await asyncio.sleep(1.3)
        if not step:
            await bot.open_a_little()
        await bot.look("BTC")
    await world.schedule.wait_for_all()
    await _flatten(world)


async def _open_after_a_start(world):
    async def until_open():
        while not await _rests(world, True, 0.06):
            await asyncio.sleep(0.5)

    await world.computer.stop()
    await asyncio.sleep(VENUE_MINUTE)
    world.computer.start()
    await _within(world, "slow-start", "the first opening", until_open(), FIRST_OPENING_WITHIN)
    world.record.count("checked", "the first opening after a start")


async def _rests(world, is_buy, share_of_limit):
    bot = world.clients["maker"]
    price, size = bot.price("BTC", is_buy, -5), bot.size("BTC", share_of_limit, share_of_limit)
    probe = bot.order("BTC", is_buy, price, size, cloid=bot.new_cloid())
    answer = await bot.send(orders.place(probe))
    await bot.lower_leverage_if_told("BTC", answer)
    return any(orders.resting_oids(answer))


async def _audit(world, is_whole):
    record, home = world.record, world.owner.home
    mandates = Mandates(world.owner.wallet.address, home.archive())
    learn_mandates(mandates, stored_rows(home.path / LEDGER))
    since_ms = min(mandates.by_nonce)
    world.venue.control({"budget": None})
    async with Venue(VENUE_URL, connector=world.computer.connector) as venue:
        evidence = await read_evidence(venue, mandates, since_ms)
    report = audit(mandates, stored_rows(home.path / LEDGER), evidence, Period(since_ms, 2**63))
    is_alone = is_whole and not record.conditions["owner-has-traded"].latest
    record.count("checked", "a whole audit" if is_alone else "an audit beside others' trades")
    for finding in report.findings:
        if is_alone or finding.code not in _ABOUT_OTHERS_ORDERS:
            record.violate(f"audit/{finding.code}", finding.message)
