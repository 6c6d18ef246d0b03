"""The SDK's orders at a real round trip, with the feeds at the venue's pace."""

import time
from contextlib import ExitStack
from statistics import mean, median

from agentkey.clients import add_client
from benchmarks.goals import Goal, ratio, take_turns
from benchmarks.rig import LIMITS, control, guard, scratch
from benchmarks.worker import worker
from tests.support.backstops import is_backstop
from tests.support.guardians import call, serving
from tests.support.owner import Owner

ROUND_TRIP_MS = 200
ROUNDS, BATCH = 15, 3
_SETTLE_SECONDS = 0.3


def _goal(name, times, at_most):
    through, direct = times["through"], times["direct"]
    detail = f"{median(through) * 1e3:.0f} against {median(direct) * 1e3:.0f} ms"
    name += f" at a {ROUND_TRIP_MS} ms round trip, times direct"
    return Goal(name, ratio(through, direct), detail, at_most=at_most)


def measure():
    with ExitStack() as stack:
        enter, owner, other = stack.enter_context, Owner(), Owner()
        folder, venue = enter(scratch()), enter(serving("practice"))
        home = owner.make_home(folder / "home", venue.url, **LIMITS)
        secret, guardian = add_client(home, "bot"), enter(guard(home))
        sides = {
            "direct": (venue.url, "0x" + other.secret.hex(), other.address),
            "through": (guardian.url, secret, owner.address),
        }

        def callers(kind):
            return {
                side: enter(worker(kind, url=url, secret=key, account=account, coincurve=False))
                for side, (url, key, account) in sides.items()
            }

        def open_from_flat(side):
            [seconds] = opening[side].run(1)
            time.sleep(_SETTLE_SECONDS)
            query = {"type": "frontendOpenOrders", "user": sides[side][2]}
            resting = call(venue.url, "POST", "/info", query)[1]
            assert [is_backstop(o["cloid"]) for o in resting] == [True] * (side == "through")
            closing[side].run(1)
            time.sleep(_SETTLE_SECONDS)
            return seconds

        control(venue.url, latencyMs=ROUND_TRIP_MS, realPace=True)
        opening, closing, resting = map(callers, ("sdk_market_opens", "sdk_closes", "sdk_orders"))
        cases = {side: lambda side=side: open_from_flat(side) for side in sides}
        take_turns(cases, 2)  # The first lowers the leverage and joins the feeds.
        yield _goal("market_open from flat, with its backstop,", take_turns(cases, ROUNDS), 0.6)
        cases = {side: lambda side=side: mean(resting[side].run(BATCH)) for side in sides}
        yield _goal("a limit order", take_turns(cases, ROUNDS), 1.05)
