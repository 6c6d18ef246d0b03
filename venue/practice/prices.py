"""A seeded random walk of the marks."""

from decimal import Decimal
from random import Random
from typing import Annotated

from msgspec import Meta

from venue.practice import book
from venue.practice.markets import BY_NAME
from venue.practice.state import State
from venue.practice.wire import Chance, Interval, Setting, Uint

Bps = Annotated[int, Meta(ge=0, le=9000)]
HIGHEST_MARK = Decimal(10**12)


class PricePath(Setting):
    seed: Uint
    coins: list[str]
    step_ms: Interval = 1000
    step_bps: Bps = 5
    gap_chance: Chance = 0
    gap_bps: Bps = 300


def step(state: State, path: PricePath, random: Random) -> None:
    for coin in path.coins:
        if random.random() < path.gap_chance:
            move_ppm = random.choice((-100, 100)) * path.gap_bps
        else:
            move_ppm = random.randint(-100 * path.step_bps, 100 * path.step_bps)
        mark = min(HIGHEST_MARK, (state.marks[coin] * (1_000_000 + move_ppm)).scaleb(-6))
        tick = BY_NAME[coin].tick(mark)
        book.move_mark(state, coin, max(tick, mark.quantize(tick)))
