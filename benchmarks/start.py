"""The first opening after a start, with markets on as many dexes as Mainnet has."""

import time
import uuid

from agentkey.clients import add_client
from benchmarks.goals import Goal
from benchmarks.rig import LIMITS, control, guard, scratch
from tests.support.guardians import call, serving
from tests.support.owner import Owner
from venue.practice.markets import BY_DEX
from venue.weights import WEIGHT_PER_MINUTE

DEXES, PATIENCE_SECONDS = 11, 100
_BUY = {"market": "BTC", "side": "buy", "usd": "20"}


def measure():
    names = (markets[0].name for markets in list(BY_DEX.values())[1:DEXES])
    with scratch() as folder, serving("practice") as venue:
        control(venue.url, dexes=DEXES)
        markets = ", ".join(["BTC", *names])
        limits = LIMITS | {"markets": markets, "max_position_total_usd": "5000"}
        home = Owner().make_home(folder / "home", venue.url, **limits)
        secret, began = add_client(home, "bot"), time.perf_counter()
        control(venue.url, latencyMs=200, realPace=True, budget=WEIGHT_PER_MINUTE)
        with guard(home) as guardian:
            while (seconds := time.perf_counter() - began) < PATIENCE_SECONDS:
                key = uuid.uuid4().hex
                if call(guardian.url, "POST", "/v1/orders", _BUY, secret=secret, key=key)[0] == 200:
                    break
                time.sleep(0.5)
            seconds = time.perf_counter() - began
    detail = "from the command to the fill, at a 200 ms round trip and the real request budget"
    yield Goal(f"seconds to the first opening with {DEXES} dexes", seconds, detail, at_most=10)
