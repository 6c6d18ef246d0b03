"""What one key has made or lost in the markets that its mandates have listed.

Profit is closed PnL, less fees, plus funding, plus the change in unrealised PnL. It comes from
fills and positions alone, so deposits, transfers and other markets play no part.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import msgspec

from guardian.clock import MAX_LAG_MS
from mandate.markets import Markets
from mandate.terms import DAY_MS
from venue.shapes import Funding

_ZERO = Decimal(0)
_HOUR_MS = 3_600_000


class Baseline(msgspec.Struct):
    markets: Markets  # Any of these that no earlier baseline covers is counted from here.
    at_ms: int
    result_usd: Decimal  # What they had made by then.


class Profit(msgspec.Struct):
    """The ledger stores this, so neither a rebound nor a restart lifts a loss limit."""

    agent: str = ""
    baselines: list[Baseline] = []
    funding_usd: Decimal = _ZERO
    funding_read_ms: int = 0  # When funding was last asked for, by the venue's clock.
    funding_counted: dict[str, int] = {}  # The time of each recent payment.
    profit_usd: Decimal = _ZERO  # At the last whole reading.
    worst_loss_usd: Decimal = _ZERO
    day: int = 0
    day_start_usd: Decimal = _ZERO
    worst_daily_loss_usd: Decimal = _ZERO
    close_out: Literal["under-way", "done"] | None = None
    closed_at_usd: Decimal = _ZERO  # The loss at which the last close-out began.
    told: dict[str, str] = {}  # For each limit that is reached, what was journaled about it.

    @property
    def markets(self) -> Markets:
        return self.baselines[-1].markets if self.baselines else Markets()

    def cover(self, markets: Markets, results: dict[str, Decimal], at_ms: int) -> Baseline:
        """Begins to count the markets that are new. `results` is what each has made so far."""
        new = (usd for coin, usd in results.items() if coin in markets and coin not in self.markets)
        self.baselines.append(Baseline(self.markets | markets, at_ms, sum(new, _ZERO)))
        return self.baselines[-1]

    def of(self, results: dict[str, Decimal]) -> Decimal:
        made = sum((usd for coin, usd in results.items() if coin in self.markets), _ZERO)
        return made + self.funding_usd - sum(baseline.result_usd for baseline in self.baselines)

    def take_reading(self, profit_usd: Decimal, at_ms: int) -> None:
        if at_ms // DAY_MS > self.day:  # A day begins at the last reading before its midnight.
            self.day, self.day_start_usd = at_ms // DAY_MS, self.profit_usd
            self.worst_daily_loss_usd = _ZERO
        self.profit_usd = profit_usd
        self.worst_loss_usd = max(self.worst_loss_usd, -profit_usd)
        self.worst_daily_loss_usd = max(self.worst_daily_loss_usd, self.day_start_usd - profit_usd)

    def daily_loss_usd(self, now_ms: int) -> Decimal:
        return self.worst_daily_loss_usd if self.day >= now_ms // DAY_MS else _ZERO

    def funding_age_seconds(self, now_ms: int) -> float:
        """Funding is paid on the hour, so a read well after that stays fresh until the next."""
        is_final = self.funding_read_ms >= now_ms - now_ms % _HOUR_MS + 2 * MAX_LAG_MS
        return 0 if is_final or not self.agent else (now_ms - self.funding_read_ms) / 1000

    def take_funding(self, rows: Iterable[Funding], from_ms: int, asked_ms: int) -> None:
        """`rows` are all since `from_ms`. No later request begins before that."""
        for row in rows:
            coin, key = row.delta.coin, f"{row.delta.coin} {row.time}"
            is_covered = any(coin in b.markets and b.at_ms < row.time for b in self.baselines)
            if is_covered and key not in self.funding_counted:
                self.funding_counted[key] = row.time
                self.funding_usd += row.delta.usdc
        self.funding_counted = {
            k: time for k, time in self.funding_counted.items() if time >= from_ms
        }
        self.funding_read_ms = max(self.funding_read_ms, asked_ms)
