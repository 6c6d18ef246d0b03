"""Gathers what the verdict reads, and fetches what a refusal may have been short of."""

import asyncio
from collections.abc import Awaitable
from decimal import Decimal

from guardian.account.state import Kind
from guardian.account.sync import Watcher
from guardian.journal.entries import NO_USAGE
from guardian.journal.usage import account_usage
from guardian.journal.writer import Ledger
from guardian.settings import Standing
from mandate.actions import Action, UpdateLeverage, assets_of, changes_of, orders_of
from mandate.errors import MandateError
from mandate.refusal import Rule
from mandate.situation import MarketReading, Situation, Usage
from mandate.terms import DAY_MS
from venue.account import look_up_order
from venue.catalog import Perp

FreedCloids = dict[str, tuple[int, str] | None]  # Each with its last sender when it was looked up.


class Situations:
    def __init__(self, standing: Standing, ledger: Ledger, watcher: Watcher) -> None:
        self._standing, self._ledger, self._watcher = standing, ledger, watcher
        self._readings = watcher.readings

    def usage(self, client: str, now_ms: int) -> tuple[Usage, Usage]:
        """Today's, of the account and of this client."""
        by_client = self._ledger.usage(self._readings.account, now_ms // DAY_MS)
        terms, spent_at_ms = self._standing.mandate.terms, self._ledger.fact("spent_at_ms")
        return account_usage(by_client, terms, now_ms, spent_at_ms), by_client.get(client, NO_USAGE)

    def loss_usd(self, client: str) -> Decimal | None:
        limited = self._standing.limits(client).each["max_daily_loss_usd"]
        return self._readings.loss_usd() if limited else None

    def problem(self) -> str | None:
        return self._standing.problem() or self._ledger.problem()

    def gather(self, client: str, action: Action, freed: FreedCloids) -> Situation:
        """For `action` as the client sent it: cloids that we add are new by construction."""
        standing, now_ms = self._standing, self._readings.clock.now_ms()
        usage, client_usage = self.usage(client, now_ms)
        taken = frozenset(c for c in _cloids(action) if self._may_be_taken(c, freed))
        return Situation(
            now_ms=now_ms,
            frozen=standing.frozen,
            policy=standing.policy.account,
            client_policy=standing.policy.of_client(client),
            usage=usage,
            client_usage=client_usage,
            loss_usd=self.loss_usd(client),
            taken_cloids=taken,
            exit_markets=standing.exit_markets,
            markets=self._markets(action),
            unreadable=self.problem(),  # Last, since reading the rest may find damage.
        )

    async def mend(self, action: Action, rule: Rule, freed: FreedCloids) -> bool:
        """Whether a fetch was worth trying, and so a second verdict is."""
        coins = [p.name for p in self._perps(action) if p.name in self._standing.exit_markets]
        reads: list[Awaitable[None]] = []
        if rule is Rule.DUPLICATE_ORDER:
            unsure = (c for c in _cloids(action) if not self._readings.book.is_taken(c))
            reads = [self._free(cloid, freed) for cloid in unsure if self._ledger.sender_of(cloid)]
        elif rule is Rule.LEVERAGE_TOO_HIGH and not isinstance(action, UpdateLeverage):
            # The feed may have repeated the old setting just after a change was confirmed.
            changed = [coin for coin in coins if self._readings.leverage_changed.pop(coin, None)]
            if not changed:
                return False
            reads = [self._read(Kind.LEVERAGE, coin) for coin in changed]
        elif isinstance(action, UpdateLeverage) and coins:
            if coins[0] in self._readings.leverages:  # Else it may be a repeat, and so an exit.
                return False
        elif rule is Rule.MARKET_NOT_ALLOWED:
            if self._standing.exit_markets.dexes() <= self._watcher.reader.catalog_dexes:
                return False
            reads = [self._read(Kind.CATALOG, "")]
        elif rule not in (Rule.STALE_DATA, Rule.POSITION_TOO_LARGE):
            return False
        await self._watcher.mend(coins, *reads)
        return True

    def _read(self, kind: Kind, of: str) -> Awaitable[None]:
        return asyncio.shield(self._watcher.reader.read(kind, of))

    def _perps(self, action: Action) -> list[Perp]:
        perps = self._readings.catalog.perps if self._readings.catalog else {}
        return [perps[asset] for asset in dict.fromkeys(assets_of(action)) if asset in perps]

    def _markets(self, action: Action) -> dict[int, MarketReading | None]:
        if self._readings.catalog is None:
            return dict.fromkeys(assets_of(action))
        targets, markets = [change.oid for change in changes_of(action)], self._perps(action)
        for perp in markets:
            if perp.name in self._standing.exit_markets:
                self._watcher.use(perp.name)
        return {perp.asset: self._readings.market(perp, targets) for perp in markets}

    def _may_be_taken(self, cloid: str, freed: FreedCloids) -> bool:
        sender = self._ledger.sender_of(cloid)
        return self._readings.book.is_taken(cloid) or sender not in (None, freed.get(cloid))

    async def _free(self, cloid: str, freed: FreedCloids) -> None:
        """The ledger knows that a cloid was sent. Only the venue knows how that order ended."""
        sender, reader = self._ledger.sender_of(cloid), self._watcher.reader
        try:
            update = await look_up_order(reader.venue, self._readings.account, cloid)
        except MandateError:
            return
        if update is None or update.status.lower().endswith(("canceled", "rejected")):
            freed[cloid] = sender


def _cloids(action: Action) -> list[str]:
    return [order.cloid for order in orders_of(action) if order.cloid and not order.reduce_only]
