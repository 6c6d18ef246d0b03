"""What goes wrong on the guardian's own computer: its process, disk, files and clock."""

import asyncio
from contextlib import suppress

from agentkey.clients import CLIENTS
from agentkey.policy import POLICY
from journal.file import LEDGER
from tests.simulation.actors.faults import fault
from tests.simulation.machine.disk import AMPLE_BYTES
from tests.simulation.oracle.assumptions import MAX_CLOCK_ERROR, SLOW_SYNCS_WITHIN


async def awkward_moment(world, random):
    """Just after a commit, just after the venue has acted, or a little later."""
    moment = asyncio.Event()
    if random.random() < 0.3:
        world.computer.disk.on_commit = moment.set
    else:
        world.on_action = moment.set
    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            await moment.wait()
    world.on_action = None
    if pause := random.choice((0, 0, world.plan.latency + 0.01, 0.3, 1)):
        await asyncio.sleep(pause)


async def start_again(world, random, **options):
    await asyncio.sleep(random.choice((0.1, 0.1, 2, 20)))
    world.computer.start(**options)
    await world.prompt_exits(random)


@fault("process")
async def crash(world, random):
    await awkward_moment(world, random)
    world.computer.kill()
    await start_again(world, random)


@fault("process")
async def power_cut(world, random):
    world.computer.disk.expect_power_cut()
    await awkward_moment(world, random)
    world.computer.kill()
    await start_again(world, random)


@fault("process")
async def restart(world, random):
    await world.computer.stop()
    await start_again(world, random)


@fault("process")
async def lost_ledger(world, random):
    """The ledger is deleted or overwritten. Exits go on until the owner begins a new one."""
    record, computer, home = world.record, world.computer, world.owner.home
    if record.conditions["disk-full"].latest or record.conditions["clients-damaged"].latest:
        return False
    if (lost_id := home.identity().ledger_id) is None:
        return False
    computer.kill()
    world.keep_journals()
    with record.condition("ledger-lost"):
        record.loss.begin_afresh()
        for suffix in ("", "-wal", "-shm"):
            (home.path / (LEDGER + suffix)).unlink(missing_ok=True)
        if random.random() < 0.5:
            (home.path / LEDGER).write_bytes(random.randbytes(8192))
        await start_again(world, random)
        await asyncio.sleep(random.uniform(5, 40))
        while home.identity().ledger_id == lost_id:
            await computer.stop()
            computer.start(new_ledger=True)
            for _ in range(200):
                await asyncio.sleep(0.1)
                if home.identity().ledger_id != lost_id:
                    break
    return True


@fault("disk")
async def slow_disk(world, random):
    disk = world.computer.disk
    with world.record.condition("slow-disk"):
        disk.sync_seconds = random.choice((0.5, 2.5, 4))
        await world.prompt_exits(random, 4)
        await asyncio.sleep(random.uniform(5, 30))
        disk.sync_seconds = world.plan.sync_seconds
        await asyncio.sleep(SLOW_SYNCS_WITHIN)


@fault("files")
async def full_disk(world, random):
    """Not while a ledger is to be made, since the owner would then have to start again."""
    if world.record.conditions["ledger-lost"].latest or not world.owner.home.identity().ledger_id:
        return False
    with world.record.condition("disk-full"):
        world.computer.disk.free_bytes = 0
        await asyncio.sleep(random.uniform(5, 60))
        world.computer.disk.free_bytes = AMPLE_BYTES
    return True


async def _damage(world, random, name, condition, *more_ways):
    """A way is the file's new content, or None to delete it."""
    home = world.owner.home
    sound = home.read(name)
    with world.record.condition(condition):
        damaged = random.choice((b"", b"\0" * 64, b'{"clients": [', *more_ways))
        home.remove(name) if damaged is None else home.write(name, damaged)
        await asyncio.sleep(random.uniform(0, 5))
        if random.random() < 0.5:
            world.schedule.begin("crash")
        await asyncio.sleep(random.uniform(5, 50))
        home.write(name, sound)


@fault("policy")
async def damaged_policy(world, random):
    """A policy that vanishes is damage only if a guardian has seen it, and has a record of that."""
    record, owner = world.record, world.owner
    owner.set_policy(owner.policy)
    await asyncio.sleep(3)
    now, stray = record.now(), owner.home.read(POLICY) + b'\n[clients.trnd]\nmax-order = "50"'
    is_seen = record.is_one_run(now - 3, now) and not record.most("disturbed", now - 3, now) > 1
    await _damage(world, random, POLICY, "policy-damaged", stray, *[None, None] * is_seen)


@fault("files")
async def damaged_clients(world, random):
    """Only once a guardian has had a moment to see the sound file, and a ledger to keep it in."""
    now = world.record.now()
    if not world.record.is_one_run(now - 3, now) or world.record.most("ledger-lost", now - 3, now):
        return False
    if world.record.most("disk-full", now - 3, now):
        return False
    return await _damage(world, random, CLIENTS, "clients-damaged")


@fault("clock")
async def wrong_clock(world, random):
    seconds = random.choice((20, 600, MAX_CLOCK_ERROR)) * random.uniform(-1, 1)
    world.record.tell("the computer's clock is off by", round(seconds), "s")
    world.computer.clock_error_ms = int(seconds * 1000)
    if random.random() < 0.5:
        world.schedule.begin("restart")
    await asyncio.sleep(random.uniform(20, 120))
    world.computer.clock_error_ms = 0
