"""The SDK's orders at a real round trip, with the feeds at the venue's pace."""

import time
from contextlib import ExitStack
from statistics import mean, median

from agentkey.clients import add_client
from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.orders import control, guard, scratch
from benchmarks.worker import worker
from tests.support.guardians import serving
from tests.support.owner import ROOMY, Owner

ROUND_TRIP_MS = 200
ROUNDS, BATCH, QUIET_ROUNDS = 7, 5, 5
QUIET_MS, PUSH_SECONDS = 75_000, 5.5


def _goal(name, callers, at_most, rounds=ROUNDS, batch=BATCH, before=lambda: None):
    """A round is a mean, so that the calls that get no local answer count too."""

    def run(side):
        if side == "through":
            before()
        return mean(callers[side].run(batch))

    times = take_turns({side: lambda side=side: run(side) for side in callers}, rounds)
    through, direct = times["through"], times["direct"]
    detail = f"{median(through) * 1e3:.0f} against {median(direct) * 1e3:.0f} ms"
    name += f" at a {ROUND_TRIP_MS} ms round trip, times direct"
    return Goal(name, ratio(through, direct), detail, at_most=at_most)


def measure():
    with ExitStack() as stack:
        enter, owner, other = stack.enter_context, Owner(), Owner()
        folder, venue = enter(scratch()), enter(serving("practice"))
        home = owner.make_home(folder / "home", venue.url, **ROOMY)
        secret, guardian = add_client(home, "bot"), enter(guard(home))
        sides = {
            "direct": (venue.url, "0x" + other.secret.hex(), other.address),
            "through": (guardian.url, secret, owner.address),
        }

        def callers(kind):
            started = {
                side: enter(worker(kind, url=url, secret=key, account=account, coincurve=False))
                for side, (url, key, account) in sides.items()
            }
            for each in started.values():
                each.run(1)
            return started

        def fall_quiet():
            control(venue.url, advanceMs=QUIET_MS)
            time.sleep(PUSH_SECONDS)

        control(venue.url, latencyMs=ROUND_TRIP_MS, realPace=True)
        opening = callers("sdk_market_opens")
        yield _goal("market_open", opening, 0.6)
        for each in opening.values():
            each.run(QUIET_ROUNDS)  # So that there is enough to close.
        closing = callers("sdk_market_closes")
        yield _goal("market_close on a busy account", closing, 0.75)
        yield _goal("market_close on a quiet account", closing, 0.45, QUIET_ROUNDS, 1, fall_quiet)
        yield _goal("a limit order", callers("sdk_orders"), 1.05)
