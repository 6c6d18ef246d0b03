"""One validated call, as a handler gets it."""

from typing import Any

import msgspec

from guardian.http.access import Access
from venue.client import Venue


class Call(msgspec.Struct, frozen=True, kw_only=True):
    access: Access
    lookups: Venue  # Paid for from the clients' share of the budget.
    client: str  # Empty on an open route called without a token.
    route: str
    body: Any
    query: Any
    path: Any
    key: str | None
    requests_per_minute: int | None

    def ledger_key(self, key: str) -> str:
        """Each client has Idempotency-Keys of its own."""
        return f"{self.client} key {key}"
