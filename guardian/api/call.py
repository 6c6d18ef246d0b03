"""One validated call, as a handler gets it."""

from dataclasses import dataclass
from typing import Any

from guardian.desk import Desk
from venue.client import Venue


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    desk: Desk
    lookups: Venue  # Paid for from the clients' share of the budget.
    client: str  # Empty on an open route called without a token.
    route: str
    body: Any
    query: Any
    path: Any
    key: str | None
    requests_per_minute: int | None
