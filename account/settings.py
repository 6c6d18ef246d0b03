"""What the owner has set, and what the ledger says. Both reach the account as events."""

from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property

from account.events import Event
from mandate.markets import Markets
from mandate.narrowing import Layers, layers_of
from mandate.permission import ACCOUNT, Bounds, bounds_of
from mandate.policy import Policy
from mandate.senders import FORGOTTEN
from mandate.situation import Usage
from mandate.terms import Terms
from mandate.verification import Mandate

STOPPING = "the guardian is stopping"


class Settings(Event, frozen=True, kw_only=True, dict=True):
    mandate: Mandate
    policy: Policy = Policy()
    exit_markets: Markets = Markets()  # Those of every mandate of this home.
    key_markets: Markets = Markets()  # Those of every mandate of this key.
    shared_markets: Markets = Markets()  # Where the owner trades too.
    clients: frozenset[str] | None = None  # None while their file cannot be read.
    frozen: bool = False
    frozen_clients: frozenset[str] = frozenset()
    problem: str | None = None  # What cannot be read, or `STOPPING`.
    fresh_nonce: int = 0  # The mandate that `new` made after the last revocation.
    imported_since_ms: int = 0  # For an imported key, since when another home may have traded.
    has_imported_count: bool = False
    lost_count: tuple[int, Decimal] = (0, Decimal(0))  # When a ledger was lost, and its loss.
    lost_worst_usd: Decimal = Decimal(0)  # The worst loss until that was read.

    @property
    def terms(self) -> Terms:
        return self.mandate.terms

    @property
    def markets(self) -> Markets:
        return self.mandate.terms.limits.markets

    def limits(self, client: str = ACCOUNT) -> Layers:
        local = self.policy.account, self.policy.of_client(client)
        return layers_of(self.mandate.terms, *local, self.policy.walls_of(client))

    @cached_property
    def bounds(self) -> Bounds:
        return bounds_of({name: self.limits(name) for name in (ACCOUNT, *self.policy.clients)})

    @cached_property
    def has_loss_limit(self) -> bool:
        """Whether the mandate, the policy or any client's section of it limits a loss."""
        each = [self.limits(name).each for name in (ACCOUNT, *self.policy.clients)]
        return any(limits["max_daily_loss_usd"] or limits["max_loss_usd"] for limits in each)

    def is_removed(self, client: str) -> bool:
        return self.clients is not None and client not in self.clients and client != FORGOTTEN


class Journaled(Event, frozen=True, kw_only=True):
    usage: Mapping[str, Usage] = {}  # Today's openings, by client.
    is_lost: bool = False  # What earlier runs recorded is out of reach.
    lost_ms: int = 0  # When a lost ledger was last replaced by a new one.
    problem: str | None = None  # Why the ledger or the guardian itself allows no openings.
    outside_trade: str | None = None  # The trade of someone else's that froze the home.
