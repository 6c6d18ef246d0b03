"""A measured figure beside its goal."""

import random
from dataclasses import dataclass
from statistics import median


@dataclass
class Goal:
    name: str
    value: float
    detail: str
    at_least: float = 0
    at_most: float = float("inf")

    @property
    def met(self):
        return self.at_least <= self.value <= self.at_most

    def __str__(self):
        goal = f">= {self.at_least}" if self.at_least else f"<= {self.at_most}"
        verdict = "met" if self.met else "MISSED"
        return f"{verdict:<6} {self.name}: {self.value:.2f} (goal {goal}; {self.detail})"


def take_turns(cases, rounds):
    """Each case's result for each round. The order is shuffled, so that drift favours none."""
    results, shuffler = {name: [] for name in cases}, random.Random(1)
    for _ in range(rounds):
        for name in shuffler.sample(list(cases), len(cases)):
            results[name].append(cases[name]())
    return results


def ratio(above, below):
    """The median of the rounds' own ratios."""
    return median(a / b for a, b in zip(above, below, strict=True))
