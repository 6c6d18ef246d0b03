"""The owner's local policy, which narrows the mandate for the account and for each client."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mandate.narrowing import Narrowing
from mandate.senders import BACKSTOP, GUARDIAN
from mandate.walls import DEFAULT_WALLS, NO_WALLS, Walls

_NO_NARROWING = Narrowing()


@dataclass(frozen=True, slots=True)
class Policy:
    text: str | None = None  # None when there is no file.
    account: Narrowing = _NO_NARROWING
    clients: Mapping[str, Narrowing] = field(default_factory=dict)
    walls: Mapping[str, Walls] = field(default_factory=dict)
    default_walls: Walls = DEFAULT_WALLS

    def of_client(self, name: str | None) -> Narrowing:
        return self.clients.get(name or "", _NO_NARROWING)

    def walls_of(self, name: str | None) -> Walls:
        """No section can wall in the guardian, which must be able to cancel and close anything."""
        own = {GUARDIAN: NO_WALLS, BACKSTOP: DEFAULT_WALLS}
        return own.get(name or "") or self.walls.get(name or "", self.default_walls)

    def market_names(self) -> set[str]:
        lists = (section.markets for section in (self.account, *self.clients.values()))
        return {name for markets in lists if markets for name in markets.items()}
