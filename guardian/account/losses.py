"""Updates the key's profit when `Account.is_whole`, and journals each loss limit reached."""

import asyncio
import logging
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from agentkey.clients import GUARDIAN
from guardian.account.profit import Profit
from guardian.account.state import Account, Kind
from guardian.journal.writer import Ledger
from guardian.settings import OwnerSettings
from mandate.markets import Markets, dex_of
from mandate.refusal import Rule
from mandate.terms import DAY_MS, plain

log = logging.getLogger(__name__)
_SAME_MOMENT_MS = 1000
_PATIENCE_SECONDS = 60


class Losses(NamedTuple):
    """What the two loss limits are compared with. Each is None while it is not known."""

    today_usd: Decimal | None
    term_usd: Decimal | None


class LossCount:
    def __init__(
        self, account: Account, settings: OwnerSettings, ledger: Ledger, save: Callable[[], None]
    ) -> None:
        self._account, self._settings, self._ledger, self.save = account, settings, ledger, save
        self._known_at = account.clock.elapsed()
        account.on_reading = self.update

    @property
    def markets(self) -> Markets:
        """The counted markets."""
        return self._settings.key_markets

    def is_lost(self) -> bool:
        """After a lost ledger nobody knows what this key had lost, until the owner signs again."""
        lost_ms = self._ledger.fact("spent_at_ms") or 0
        return self._ledger.is_lost or self._settings.mandate.terms.nonce <= lost_ms

    def profit_usd(self, *, needs_funding: bool = True) -> Decimal | None:
        account, profit = self._account, self._account.profit
        is_ours = profit.agent == self._settings.mandate.terms.agent
        is_covered = is_ours and self._settings.key_markets <= profit.markets
        has_funding = not needs_funding or account.is_fresh(Kind.FUNDING)
        if is_covered and has_funding and account.is_whole(profit.markets):
            return profit.of(account.results_usd())
        return None

    def profit_to_act_on(self) -> Decimal | None:
        """Funding is small, so a failing read of it holds up a close-out for a minute at most."""
        return self.profit_usd(needs_funding=self._seconds_unknown() < _PATIENCE_SECONDS)

    async def watch(self) -> None:
        """Tells the owner when a loss limit cannot act, because the loss cannot be worked out."""
        is_told = False
        while True:
            await asyncio.sleep(_PATIENCE_SECONDS / 6)
            if self.profit_usd() is not None or not self._settings.has_loss_limit():
                self._known_at, is_told = self._account.clock.elapsed(), False
            elif self._seconds_unknown() >= _PATIENCE_SECONDS and not is_told:
                is_told, text = True, "the venue's readings have been missing or unexplained"
                log.warning("%s for a minute, so the loss is not known", text)
                self._note("loss-unknown", f"{text} for a minute, so a loss limit may act late")

    def to_refuse(self) -> Losses:
        """The losses that refuse openings: the worst seen, or more if a newer fill lost money."""
        account, profit, now_ms = self._account, self._account.profit, self._account.clock.now_ms()
        self.update()
        today = account.loss_usd() if self._settings.mandate.terms.format == 1 else None
        if (now := self.profit_usd()) is None:
            return Losses(today, None)
        later = (
            fill.loss_usd for fill in account.fills.later_fills() if fill.coin in profit.markets
        )
        now -= sum(max(loss, Decimal(0)) for loss in later)
        if self._settings.mandate.terms.format >= 2:
            start = profit.day_start_usd if profit.day >= now_ms // DAY_MS else profit.profit_usd
            today = max(profit.daily_loss_usd(now_ms), start - now)
        return Losses(today, max(profit.worst_loss_usd, -now))

    def to_act(self) -> Losses:
        """The losses that cancel orders. Only readings that the fills explain count here."""
        account, profit, terms = self._account, self._account.profit, self._settings.mandate.terms
        is_ours = profit.agent == terms.agent
        today = profit.daily_loss_usd(account.clock.now_ms()) if is_ours else None
        if terms.format == 1:
            today = account.loss_usd(at_reading=True)
        return Losses(today, profit.worst_loss_usd if is_ours else None)

    def update(self) -> None:
        account, settings = self._account, self._settings
        if not account.is_whole(settings.key_markets):
            return
        at_ms, agent = account.positions_ms[""], settings.mandate.terms.agent
        if account.profit.agent != agent:
            account.profit = Profit(agent, funding_read_ms=at_ms, day=at_ms // DAY_MS)
        profit = account.profit
        if not settings.key_markets <= profit.markets and self._has_read(
            settings.key_markets.dexes()
        ):
            self._begin_count(at_ms)
        # Positions on two dexes may offset each other, so both must be read at one moment.
        held = {dex_of(coin) for coin in account.fills.markets if coin in profit.markets}
        times = [account.positions_ms[dex] for dex in held] or [at_ms]
        is_one_moment = max(times) - min(times) <= _SAME_MOMENT_MS
        if is_one_moment and (now := self.profit_to_act_on()) is not None:
            worst = profit.worst_loss_usd, profit.worst_daily_loss_usd
            profit.take_reading(now, max(times))
            if worst != (profit.worst_loss_usd, profit.worst_daily_loss_usd):
                self.save()
        self._journal_limits()

    def _seconds_unknown(self) -> float:
        return self._account.clock.elapsed() - self._known_at

    def _has_read(self, dexes: frozenset[str]) -> bool:
        catalog = self._account.catalog
        listed = dexes.intersection(catalog.dexes) if catalog else dexes
        return all(self._account.is_fresh(Kind.POSITIONS, dex) for dex in listed)

    def _begin_count(self, at_ms: int) -> None:
        account, before = self._account, self._account.profit.markets
        baseline = account.profit.cover(self._settings.key_markets, account.results_usd(), at_ms)
        held = (position for dex in account.positions.values() for position in dex.values())
        new = (p for p in held if p.coin in baseline.markets and p.coin not in before)
        unrealised = sum(position.unrealized_pnl for position in new)
        text = f"profit is counted in {baseline.markets}; the baseline of the markets that are new"
        self._note("count-began", f"{text} is an unrealised PnL of {unrealised:.2f} USD")

    def _journal_limits(self) -> None:
        limits, losses = self._settings.limits(GUARDIAN).narrowest, self.to_act()
        day = self._account.clock.now_ms() // DAY_MS
        for rule, name, loss, period in (
            (Rule.DAILY_LOSS_REACHED, "max_daily_loss_usd", losses.today_usd, day),
            (Rule.LOSS_LIMIT_REACHED, "max_loss_usd", losses.term_usd, 0),
        ):
            limit, told = limits[name][0], self._account.profit.told
            if limit and loss and loss >= limit and told.get(rule) != f"{period} {limit}":
                told[rule.value] = f"{period} {limit}"
                text = f"the loss has reached {loss:.2f} USD, and the limit is {plain(limit)} USD"
                log.warning("%s: %s", rule, text)
                self._note(rule.value, text)

    def _note(self, event: str, detail: str) -> None:
        self._ledger.append_event(self._account.clock.now_ms(), event, detail)
        self.save()
