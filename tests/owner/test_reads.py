"""The owner's commands pay for their reads, so that they cannot bring a 429 on an exit."""

import asyncio
import time

import pytest

from agentkey.home import Home
from guardian.control import ask_guardian
from mandate.errors import MandateError
from owner import reads
from tests.owner.audit.rig import run
from tests.support.guardians import guardian_thread
from tests.support.outside import PROJECT
from tests.support.trading import CLOSE, LONG, Trading, eventually
from venue.recent_reads import RECENT_READS, RecentReads
from venue.weights import OWNER_WEIGHT_PER_MINUTE


@pytest.fixture
def bot(venue, tmp_path, monkeypatch):
    monkeypatch.setattr(reads, "is_loopback", lambda url: False)
    monkeypatch.setattr(reads, "RETRY_SECONDS", 0)
    monkeypatch.setattr(reads, "MOST_TRIES", 2)
    bot = Trading(venue, tmp_path)
    yield bot
    bot.stop()


def now_ms():
    return time.time_ns() // 1_000_000


def read(bot, kind, times, home=None):
    async def work():
        async with reads.PayingVenue(bot.venue.url, home or bot.home, print) as venue:
            for _ in range(times):
                await venue.info(kind, list, user=bot.terms.account)

    asyncio.run(work())


@pytest.mark.parametrize("command", ["audit", "report", "rehearse", "status"])
def test_a_command_pays_exactly_what_the_venue_charges(bot, command):
    for _ in range(21):
        bot.directly(LONG)
    before = bot.venue.control()["weight"]
    run(command, "--home", bot.home.path)
    assert RecentReads(bot.home).total(now_ms()) == bot.venue.control()["weight"] - before > 0


def test_commands_in_a_loop_beside_a_flood_of_queries_cannot_block_an_exit(bot):
    bot.venue.control(budget=1200)
    bot.start(weight_per_minute=1200)
    assert bot.tries(LONG) == "filled"
    said = [run(command, "--home", bot.home.path)[1] for command in ("audit", "report") * 6]
    assert "no room for this read" not in said[0] and "no room for this read" in said[-1]
    for _ in range(40):
        bot.api("/info", {"type": "meta"})
    assert bot.tries(CLOSE) == "filled"
    assert [request for request in bot.venue.requests() if "fault" in request] == []
    assert not bot.home.has(RECENT_READS)


def test_the_next_command_and_a_starting_guardian_count_what_was_spent(bot):
    read(bot, "extraAgents", OWNER_WEIGHT_PER_MINUTE // 20)
    with pytest.raises(MandateError, match="no room"):
        read(bot, "extraAgents", 1)
    bot.start(weight_per_minute=1200)
    assert not ask_guardian(bot.home, {"command": "weight", "take": 20})["isPaid"]


def test_each_resend_is_paid_for(bot):
    bot.fault("drop-reply", "/info")
    with pytest.raises(MandateError, match="did not answer userFills"):
        read(bot, "userFills", 1)
    assert sum(request["type"] == "userFills" for request in bot.venue.requests()) == 3


def test_without_a_home_a_command_paces_itself_and_makes_none(bot, tmp_path):
    with pytest.raises(MandateError, match="no room"):
        read(bot, "userFills", 16, Home(tmp_path / "none"))
    assert sum(request["type"] == "userFills" for request in bot.venue.requests()) == 15
    assert not (tmp_path / "none").exists()


def test_the_frozen_sample_opens_and_a_damaged_file_is_replaced(bot):
    bot.home.write(RECENT_READS, (PROJECT / "tests/samples/recent-reads-1.json").read_bytes())
    totals = [RecentReads(bot.home).total(1798600000000 + ms) for ms in (30_000, 62_000, 92_000)]
    assert totals == [142, 22, 0]
    bot.home.write(RECENT_READS, b"{")
    read(bot, "extraAgents", 1)
    assert RecentReads(bot.home).total(now_ms()) == 20


def test_beside_a_guardian_with_no_room_status_and_amend_do_not_wait(live, owner):
    with guardian_thread(live.home, weight_per_minute=1200):
        eventually(lambda: live.json("status")["positions"] is not None)
        while ask_guardian(live.home, {"command": "weight", "take": 2})["isPaid"]:
            pass
        status = live.ok("status")
        amended = live.ceremony("amend", owner, "--max-order", "50")
    assert "were not read" in status.out and "max-order" in status.out
    assert "All is well" not in status.out
    assert amended.status == 0 and "Waiting for room" not in status.text + amended.text
