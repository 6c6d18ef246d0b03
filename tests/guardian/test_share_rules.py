"""The arithmetic of the shares, on a clock that is moved by hand."""

from dataclasses import replace

import msgspec
import pytest

from guardian.allowance import Used
from guardian.budget import Budget, Demand, Use
from mandate.actions import ByOid, Cancel
from mandate.errors import MandateError
from mandate.senders import GUARDIAN

CLOSE = Demand("bot", True, items=1, resting=0, known_cancels=0, own_open_orders=0, open_orders=0)
OPENING = replace(CLOSE, is_exit=False)


class Rig:
    def __init__(self, clients, weight=1200):
        self.now = 0
        self.budget = Budget(weight, lambda: self.now)
        self.budget.set_clients(clients)

    def read(self, used, cap):
        self.budget.take_allowance(used, cap, int(self.now * 1000))

    def passes(self, demand, **changes):
        try:
            self.budget.admit(replace(demand, **changes))
        except MandateError as error:
            if error.code != "rate-limited":
                raise
            return False
        return True

    def takes(self, demand, **changes):
        return sum(self.passes(demand, **changes) for _ in range(1500))


@pytest.mark.parametrize(("clients", "exits"), [(5, 16), (8, 10), (20, 4), (100, 1)])
def test_the_exits_that_a_client_can_count_on(clients, exits):
    rig = Rig(clients)
    reads = sum(rig.budget.take(Use.CLIENT_READS, 2) * 2 for _ in range(600))
    others = sum(rig.takes(CLOSE, client=f"loop {n}") for n in range(clients - 1))
    assert (reads, rig.takes(CLOSE)) == (588, exits)
    assert reads + others + exits <= 1200 * 0.65
    assert rig.takes(CLOSE, client=GUARDIAN) == 1500
    assert rig.budget.take(Use.OWN_READS, 287)


def test_a_market_makers_openings_stop_before_its_cancels():
    rig, openings = Rig(clients=1), 0
    rig.read(0, 10**6)
    for tick in range(6000):
        rig.now = tick / 30
        if rig.passes(OPENING):
            openings += 1
            assert rig.passes(CLOSE, items=200 if tick % 7 == 0 else 1)
    assert 600 < openings < 1200


def test_a_newcomer_reaches_an_equal_part():
    rig = Rig(clients=2)
    for rig.now in range(0, 620, 2):
        for _ in range(30):
            rig.passes(OPENING, client="loop")
    taken = {"loop": 0, "bot": 0}
    for rig.now in range(620, 1240, 2):
        for client in ("loop", "bot") * 30:
            taken[client] += rig.passes(OPENING, client=client)
    assert taken["bot"] > 0.8 * taken["loop"]


def test_resends_are_paid_from_the_common_pool():
    rig = Rig(clients=1)
    for _ in range(112):
        rig.budget.charge_resend({"action": Cancel((ByOid(0, 1),) * 200)})
    assert (rig.takes(OPENING), rig.takes(CLOSE)) == (0, 48)


def test_waiting_gives_a_loop_no_more_actions_and_trading_keeps_others_going():
    rig = Rig(clients=2, weight=10**6)
    used, cap = 9000, 10_000
    rig.read(used, cap)
    used += rig.takes(CLOSE, client="loop")
    assert used == 9000 + 175 + 266
    rig.now = 3600
    rig.read(used, cap)
    assert rig.takes(CLOSE, client="loop") == 0
    for rig.now in range(3660, 9660, 60):
        assert all(rig.passes(OPENING) for _ in range(20))
        used, cap = used + 20, cap + 30
        rig.read(used, cap)
        used += sum(rig.passes(CLOSE, client="loop") for _ in range(100))


def test_a_flood_waits_until_the_allowance_has_been_read():
    rig = Rig(clients=2, weight=10**6)
    assert (rig.takes(CLOSE, client="loop", items=200), rig.passes(CLOSE)) == (1, True)
    rig.read(0, 10_000)
    assert rig.passes(CLOSE, client="loop", items=200)


def test_a_reading_that_lags_gives_no_action_back():
    rig = Rig(clients=1, weight=10**6)
    rig.read(0, 1000)
    assert rig.takes(OPENING) == 805
    rig.read(0, 1000)
    assert rig.takes(OPENING) == 0


def test_past_the_allowance_stops_leave_room_for_closes_and_live_orders_can_be_cancelled():
    rig = Rig(clients=1, weight=10**6)
    rig.read(10_000, 10_000)
    assert (rig.takes(OPENING), rig.takes(CLOSE, resting=1), rig.takes(CLOSE)) == (0, 200, 200)
    assert rig.passes(CLOSE, items=200, known_cancels=200)
    rig.now = 120  # The venue refused all of those, and did not count them.
    rig.read(10_000, 10_000)
    assert rig.passes(CLOSE)


def test_each_client_has_its_own_reserve_of_open_orders():
    rig, held = Rig(clients=7, weight=10**6), {}
    for client in "abcdefg":
        held[client] = 0
        while rig.passes(
            CLOSE,
            client=client,
            resting=1,
            own_open_orders=held[client],
            open_orders=sum(held.values()),
        ):
            held[client] += 1
    assert (min(held.values()), sum(held.values()) <= 990) == (10, True)


def test_the_owners_reads_get_a_turn_beside_a_flood_and_leave_the_reserve_alone():
    rig, spent, pages = Rig(clients=8), [], []
    for rig.now in range(300):
        for _ in range(5):
            spent += [(rig.now, 2)] * rig.budget.take(Use.CLIENT_READS, 2)
        if rig.now >= 62 and rig.budget.take_for_owner(120):
            spent.append((rig.now, 120))
            pages.append(rig.now)
        assert sum(weight for at, weight in spent if at > rig.now - 62) <= 1200 * 0.56
    assert pages[0] < 62 + 30 and len(pages) >= 7


def test_weight_that_the_owner_gives_back_is_free_at_once_and_only_once():
    rig = Rig(clients=1)
    assert [rig.budget.take_for_owner(120) for _ in range(4)] == [True, True, True, False]
    rig.now = 30
    rig.budget.give_back(Use.OWNER_READS, 100, paid_at=0)
    assert [rig.budget.take_for_owner(140), rig.budget.take_for_owner(2)] == [True, False]
    rig.now = 62
    assert [rig.budget.take_for_owner(261), rig.budget.take_for_owner(260)] == [False, True]


@pytest.mark.parametrize(("earned", "more"), [(0, False), (400, True)])
def test_a_restart_gives_a_client_no_new_actions_but_trading_does(earned, more):
    before, after = Rig(2, weight=10**6), Rig(2, weight=10**6)
    before.read(0, 1000)
    used = before.takes(OPENING)
    after.budget.actions.resume(before.budget.actions.used())
    after.read(used, 1000 + earned)
    assert after.passes(OPENING) is more
    assert after.passes(OPENING, client="other") and after.passes(CLOSE)


HOUR, AMPLE = 3600, 10**8
BATCH = replace(OPENING, items=200)


def test_floods_leave_enough_of_the_daily_cap_for_exits_and_stops():
    rig = Rig(clients=3, weight=10**6)
    rig.read(10**6, AMPLE)
    sizes = (200, 1)
    used = sum(rig.takes(CLOSE, client=loop, items=n) * n for loop in "ab" for n in sizes)
    used += rig.takes(OPENING)
    with pytest.raises(MandateError, match="actions") as refused:
        rig.budget.admit(OPENING)
    assert "daily cap" in refused.value.hint
    assert (exits := rig.takes(CLOSE)) >= 200
    assert 49_000 < used + exits <= 50_000 - 200


@pytest.mark.parametrize("restarts", [False, True])
def test_the_daily_cap_comes_back_after_a_day_and_no_sooner(restarts):
    rig = Rig(clients=1, weight=10**6)
    rig.now = HOUR - 1
    rig.read(0, AMPLE)
    used = rig.takes(BATCH) * 200
    assert used == 43_000
    for now, more in ((HOUR - 1, 0), (25 * HOUR - 1, 0), (25 * HOUR, used)):
        if restarts:
            before, rig = rig.budget.actions.used(), Rig(clients=1, weight=10**6)
            rig.budget.actions.resume(msgspec.json.decode(msgspec.json.encode(before), type=Used))
        rig.now = now
        rig.read(used, AMPLE)
        assert rig.takes(BATCH) * 200 == more


def test_the_accounts_other_programs_count_against_the_daily_cap():
    rig = Rig(clients=1, weight=10**6)
    rig.read(10**6, AMPLE)
    rig.read(10**6 + 49_500, AMPLE)
    assert (rig.passes(OPENING), rig.passes(CLOSE)) == (False, True)


def test_a_long_past_keeps_no_client_out_of_a_new_day():
    rig = Rig(clients=1, weight=10**6)
    rig.budget.actions.resume(Used(AMPLE - 10**6, {"bot": 10**6}))
    rig.read(10**6, AMPLE)
    assert rig.takes(BATCH) * 200 == 43_000
