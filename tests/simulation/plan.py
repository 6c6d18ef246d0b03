"""What a seed chooses before the run begins. The actors draw the rest as they go."""

from dataclasses import dataclass, replace
from decimal import Decimal
from random import Random

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.record import DAY_MS

FIRST_DAY_MS = 20_820 * DAY_MS  # 2 January 2027.
HOUR_MS = DAY_MS // 24
MARKET_LISTS = (("BTC",), ("BTC",), ("BTC", "ETH"), ("BTC", "xyz:TSLA"))
SHORT_SECONDS = 600
BOTS = ("maker", "trend", "agent", "rogue")
SELDOM = ("quoter", "swing", "model", "guest")  # With these, the home has its eight clients.
_FIRST_OF_FORMAT_2 = (
    *["close-out", "close-out-in-trouble"] * 2,
    "loss-that-stops-openings",
    "totals-just-ahead",
    "flatten",
    *["slide-after-a-kill"] * 3,
    "slide-beside-the-guardian",
    "loss-with-one-query-failing",
    "loss-after-an-oversized-exit",
    "loss-beside-a-missing-fill",
    "fall-after-a-late-close",
    "loss-behind-lag-without-feeds",
    "loss-after-a-lost-ledger",
    "loss-at-the-cap-on-orders",
    "rotation-near-the-limit",
    "rotation-in-a-close-out",
    "rotation-to-fewer-markets",
    "rotation-after-the-daily-stop",
    "gain-while-stopped-over-midnight",
)
FORMAT_1 = {
    "format": 1,
    "max_loss_usd": None,
    "closes_at_max_loss": False,
    "max_position_total_usd": None,
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    epoch_ms: int  # The venue's time when the run begins.
    seconds: float
    bursts: list  # The start and the length of each busy stretch.
    term_seconds: float
    limits: dict
    bots: list
    walls: dict  # By client.
    posters: list  # The clients that mostly use a websocket.
    local_answers: bool
    faults: list  # Their names. A few at a time go deeper than all at once.
    seconds_between_faults: float
    latency: float
    sync_seconds: float
    disarms_backstops: bool  # They never fire, so that the close-out alone must end a loss.
    shares_markets: bool  # Otherwise each trade of the owner's freezes the home.
    drift: float
    dexes: int
    is_unified: bool
    spare_actions: int  # What is left of the account's allowance.

    @property
    def features(self):
        has = {"walls": self.walls, "local-answers": self.local_answers}
        has["unshared"] = not self.shares_markets
        return [f"{self.dexes}-dexes", *filter(has.get, has)]


def choose_plan(seed, fault_names):
    random = Random(f"{seed} plan")
    length = random.random()
    shortest, longest = (
        (150, 330) if length < 0.8 else (900, 3000) if length < 0.965 else (7e3, 2e4)
    )
    seconds = random.uniform(shortest, longest)
    bursts = [(0, seconds)]
    if seconds > SHORT_SECONDS:
        starts = sorted(random.uniform(200, seconds - 200) for _ in range(random.randint(1, 2)))
        bursts = [(start, random.uniform(60, 180)) for start in (0, *starts)]

    def moment_in_a_burst():
        start, busy_seconds = random.choice(bursts)
        return start + random.uniform(0.3, 0.9) * busy_seconds

    time_of_day = -moment_in_a_burst() if random.random() < 0.25 else random.uniform(3600, 50_000)
    plan = Plan(
        epoch_ms=FIRST_DAY_MS + int(time_of_day * 1000),
        seconds=seconds,
        bursts=bursts,
        term_seconds=moment_in_a_burst() if random.random() < 0.1 else 30 * 86_400,
        limits=choose_limits(random),
        bots=random.sample(BOTS[:3], random.randint(1, 3)) + ["rogue"] * (random.random() < 0.4),
        faults=random.sample(fault_names, random.choice((2, 4, 6, 9, 14))),
        seconds_between_faults=random.choice((6, 12, 25)),
        latency=random.choice((0.005, 0.02, 0.05, 0.15)),
        sync_seconds=random.choice((0.002, 0.01, 0.05)),
        shares_markets=random.random() < 0.6,
        drift=random.choice((0, random.uniform(-1, 1) * assumptions.MAX_CLOCK_DRIFT)),
        dexes=random.choices((3, 11, 260), (85, 12, 3))[0],
        is_unified=random.random() < 0.3,
        spare_actions=random.choice((3000, 10**6, 10**6)),
        walls=choose_walls(random) if random.random() < 0.3 else {},
        posters=[name for name in BOTS if random.random() < 0.35],
        local_answers=random.random() < 0.75,
        disarms_backstops=Random(f"{seed} backstops").random() < 0.4,
    )
    if plan.walls and "rogue" not in plan.bots:
        plan.bots.append("rogue")
    if plan.limits["format"] == 2:
        plan.faults.insert(0, random.choice(_FIRST_OF_FORMAT_2))
    if plan.faults[0].startswith("slide"):
        plan = replace(plan, disarms_backstops=False)
    if plan.faults[0] == "gain-while-stopped-over-midnight":
        plan = replace(plan, epoch_ms=FIRST_DAY_MS - random.randint(55_000, 70_000))
    elif "steep-funding" in plan.faults and time_of_day > 0:  # It is paid on the hour.
        hour_ms = plan.epoch_ms - plan.epoch_ms % HOUR_MS
        plan = replace(plan, epoch_ms=hour_ms - int(moment_in_a_burst() * 1000))
    return plan


def choose_limits(random):
    """Most mandates have one or two limits that bind, so that the others do not hide them."""
    order = Decimal(random.choice((200, 500, 900)))
    limits = {
        "markets": random.choice(MARKET_LISTS),
        "max_order_usd": order,
        "max_position_usd": order * random.choice((Decimal("1.2"), 2, 2, 4)),
        "max_leverage": random.choice((3, 5, 10)),
        "max_slippage_percent": Decimal(random.choice((2, 6))),
        "max_daily_orders": random.choice((12, 40, 10**5, 10**5, 10**5)),
        "max_daily_notional_usd": order * random.choice((15, 10**5, 10**5, 10**5)),
        "max_daily_loss_usd": random.choice((None, order / 50, order / 20, order / 4)),
    }
    return limits | (choose_format_2(random, limits) if random.random() < 0.8 else FORMAT_1)


def choose_walls(random):
    """By default each client is confined to its own exits."""
    walls = {name: {"exits": "any"} for name in BOTS if random.random() < 0.3}
    if name := random.choice((None, "agent", "rogue")):
        walls.setdefault(name, {})["stop_within"] = Decimal(3)
    return walls or {"rogue": {"exits": "own"}}


def choose_format_2(random, limits):
    order = limits["max_order_usd"]
    loss = random.choice((None, order / 20, order / 4, order / 4, order, order))
    return {
        "format": 2,
        "max_loss_usd": loss,
        "closes_at_max_loss": bool(loss) and random.random() < 0.9,
        "max_position_total_usd": random.choice((None, limits["max_position_usd"], 3 * order)),
    }
