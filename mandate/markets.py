"""Sets of perp markets, by name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

DEX = r"[A-Za-z0-9]+"
MARKET = re.compile(rf"(?:{DEX}:)?[A-Za-z0-9][A-Za-z0-9._-]*")
WHOLE_DEX = re.compile(rf"all (?:({DEX}) )?perps")


def dex_of(market: str) -> str:
    """ "xyz" for xyz:TSLA, and "" for a market of the first dex."""
    return market.rpartition(":")[0]


@dataclass(frozen=True, slots=True)
class Markets:
    names: frozenset[str] = frozenset()
    whole_dexes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, items: Iterable[str]) -> Self:
        """From items such as BTC and `all xyz perps`. A name that a whole dex covers is dropped."""
        names, dexes = set(), set()
        for item in items:
            if whole := WHOLE_DEX.fullmatch(item):
                dexes.add(whole[1] or "")
            elif MARKET.fullmatch(item):
                names.add(item)
            else:
                raise ValueError(f"{item[:40]!a} is not a market name")
        return cls(frozenset(name for name in names if dex_of(name) not in dexes), frozenset(dexes))

    def items(self) -> list[str]:
        whole = (f"all {dex} perps" if dex else "all perps" for dex in self.whole_dexes)
        return sorted([*self.names, *whole])

    def dexes(self) -> frozenset[str]:
        return self.whole_dexes | {dex_of(name) for name in self.names}

    def __str__(self) -> str:
        return ", ".join(self.items())

    def __contains__(self, market: str) -> bool:
        return market in self.names or dex_of(market) in self.whole_dexes

    def __le__(self, other: "Markets") -> bool:
        return self.whole_dexes <= other.whole_dexes and all(name in other for name in self.names)

    def __or__(self, other: "Markets") -> "Markets":
        return Markets.of(self.items() + other.items())

    def __and__(self, other: "Markets") -> "Markets":
        shared = (name for name in self.names | other.names if name in self and name in other)
        return Markets(frozenset(shared), self.whole_dexes & other.whole_dexes)
