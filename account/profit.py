"""What the agent has made or lost in the counted markets, whichever key it used.

Profit is closed PnL, less fees, plus funding, plus the change in unrealised PnL. It comes from
fills and positions alone, so deposits, transfers and other markets play no part.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Literal

import msgspec

from account.amounts import Range
from account.clock import MAX_LAG_MS
from account.fills import FillHistory
from account.shapes import Funding
from mandate.markets import Markets
from mandate.terms import DAY_MS

HOUR_MS = 3_600_000
_ZERO = Decimal(0)


class Baseline(msgspec.Struct):
    """A change of the counted markets, which must leave the profit as it was."""

    markets: Markets  # These are counted from here on.
    at_ms: int
    result_usd: Decimal  # What the markets that join had made by then, less those that leave.
    doubt_usd: Decimal = _ZERO

    @property
    def result(self) -> Range:
        return Range(self.result_usd, self.result_usd + self.doubt_usd)


class Profit(msgspec.Struct):
    """The ledger stores this, so neither a rebound, a restart nor a new key lifts a loss limit."""

    agent: str = ""  # The key that was in use at the last reading.
    fresh_nonce: int = 0  # The home's, when this count began.
    lost_ms: int = 0  # When the home that handed this count over last lost its ledger.
    restored_ms: int = 0  # When the last ledger was lost whose loss has been added back.
    baselines: list[Baseline] = []
    carried_usd: Decimal = _ZERO  # The profit that another account's count had reached.
    forgone_usd: Decimal = _ZERO  # The gains of earlier keys, which are not carried over.
    funding_usd: Decimal = _ZERO
    funding_by_day: dict[int, Decimal] = {}
    funding_read_ms: int = 0  # When funding was last asked for, by the venue's clock.
    funding_counted: dict[str, int] = {}  # The time of each recent payment.
    # At the last reading, by the worse end. A fill that turns up late corrects them.
    profit_usd: Decimal = _ZERO
    day_profit_usd: Decimal = _ZERO
    # By the better end, so these losses did happen.
    worst_loss_usd: Decimal = _ZERO
    worst_daily_loss_usd: Decimal = _ZERO
    day: int = 0
    worst_by_day: dict[int, tuple[Decimal, Decimal]] = {}  # Those two as each day ended.
    earlier_day: tuple[int, Decimal] = (0, _ZERO)  # With its worst loss, in case it has not ended.
    # For this one day the trades are not at hand, and its start is taken from `day_start_usd`.
    given_day: int | None = None
    day_start_usd: Decimal = _ZERO
    close_out: Literal["under-way", "done"] | None = None
    fired_ms: int = 0  # When a backstop last fired.
    closed_at_usd: Decimal = _ZERO  # The loss at which the last close-out began.
    told: dict[str, str] = {}  # For each limit that is reached, what was journaled about it.

    @property
    def markets(self) -> Markets:
        return self.baselines[-1].markets if self.baselines else Markets()

    @property
    def loss_usd(self) -> Decimal:
        """What the limit on the loss is compared with."""
        return max(self.worst_loss_usd, -self.profit_usd)

    def daily_loss_usd(self, now_ms: int) -> Decimal:
        if self.day < now_ms // DAY_MS:
            return _ZERO
        return max(self.worst_daily_loss_usd, -self.day_profit_usd)

    def markets_at(self, at_ms: int) -> Markets:
        earlier = (each.markets for each in reversed(self.baselines) if each.at_ms < at_ms)
        return next(earlier, Markets())

    def count(self, markets: Markets, fills: FillHistory, at_ms: int) -> None:
        """Makes these the counted markets from the newest reading on."""
        change = _result(fills, markets) - _result(fills, self.markets)
        if not self.baselines:
            self.funding_read_ms = at_ms
        self.baselines.append(Baseline(markets, at_ms, change.worst, change.best - change.worst))

    def of(self, fills: FillHistory) -> Range:
        """The profit at the newest reading of each dex."""
        usd = self.funding_usd + self.carried_usd - self.forgone_usd
        made = _result(fills, self.markets) + Range.exactly(usd)
        return made - sum((baseline.result for baseline in self.baselines), Range())

    def at_midnight(self, fills: FillHistory, day: int) -> Range | None:
        """The profit when this day began, or None while that is not known."""
        if day == self.given_day:
            return Range.exactly(self.day_start_usd - self.forgone_usd)
        if (made := fills.result_at_midnight(self.markets_at(day * DAY_MS), day)) is None:
            return None
        since = sum(usd for paid_on, usd in self.funding_by_day.items() if paid_on >= day)
        made += Range.exactly(self.funding_usd - since + self.carried_usd - self.forgone_usd)
        return made - sum((b.result for b in self.baselines if b.at_ms < day * DAY_MS), Range())

    def take_reading(self, profit: Range, today: Range | None, day: int) -> None:
        self.profit_usd = profit.worst
        self.worst_loss_usd = max(self.worst_loss_usd, -profit.best)
        if day > self.day:
            self.earlier_day = self.day, self.worst_daily_loss_usd
            self.day, self.day_profit_usd, self.worst_daily_loss_usd = day, _ZERO, _ZERO
        if today and day == self.day:
            self.day_profit_usd = today.worst
            self.worst_daily_loss_usd = max(self.worst_daily_loss_usd, -today.best)
        self.worst_by_day[self.day] = self.worst_loss_usd, self.worst_daily_loss_usd

    def pass_to(self, agent: str, fills: FillHistory) -> None:
        """A new key takes over the loss, but no gain."""
        gain_usd = max(self.of(fills).worst, _ZERO)
        self.agent, self.profit_usd = agent, self.profit_usd - gain_usd
        self.forgone_usd += gain_usd

    def restore(self, lost_ms: int, loss_usd: Decimal, worst_usd: Decimal) -> None:
        """Adds, once, the loss that a lost ledger held. It is no part of any day's loss."""
        if self.restored_ms < lost_ms:
            self.restored_ms = lost_ms
            self.worst_loss_usd = max(self.worst_loss_usd, worst_usd)
            self.carried_usd -= loss_usd
            self.profit_usd -= loss_usd
            self.day_start_usd -= loss_usd

    def without_history(self) -> "Profit":
        """The same losses, to go on from where the fills behind them are not at hand."""
        carried_usd = min(self.profit_usd, _ZERO)
        return msgspec.structs.replace(
            self,
            baselines=[],
            carried_usd=carried_usd,
            forgone_usd=_ZERO,
            funding_usd=_ZERO,
            funding_by_day={},
            profit_usd=carried_usd,
            given_day=self.day,
            day_start_usd=carried_usd - self.day_profit_usd,
        )

    def go_back_to(self, now_ms: int) -> None:
        """After a wrong time."""
        if self.day > (day := now_ms // DAY_MS):
            earlier_usd = self.earlier_day[1] if self.earlier_day[0] == day else _ZERO
            self.day, self.worst_daily_loss_usd = day, max(self.worst_daily_loss_usd, earlier_usd)
        self.funding_read_ms = min(self.funding_read_ms, now_ms)
        for baseline in self.baselines:
            baseline.at_ms = min(baseline.at_ms, now_ms)

    def funding_age_seconds(self, now_ms: int) -> float:
        """Funding is paid on the hour, so a read well after that stays fresh until the next."""
        is_final = self.funding_read_ms >= now_ms - now_ms % HOUR_MS + 2 * MAX_LAG_MS
        return 0 if is_final or not self.baselines else (now_ms - self.funding_read_ms) / 1000

    def take_funding(self, rows: Iterable[Funding], from_ms: int, to_ms: int) -> None:
        """`rows` are all from `from_ms` to `to_ms`. No later request begins before `from_ms`."""
        for row in rows:
            coin, key, day = row.delta.coin, f"{row.delta.coin} {row.time}", row.time // DAY_MS
            if coin in self.markets_at(row.time) and key not in self.funding_counted:
                self.funding_counted[key] = row.time
                self.funding_usd += row.delta.usdc
                self.funding_by_day[day] = self.funding_by_day.get(day, _ZERO) + row.delta.usdc
        self.funding_counted = {k: at for k, at in self.funding_counted.items() if at >= from_ms}
        days = self.funding_by_day.items()
        self.funding_by_day = {day: usd for day, usd in days if day >= from_ms // DAY_MS - 1}
        self.funding_read_ms = max(self.funding_read_ms, to_ms)


def _result(fills: FillHistory, markets: Markets) -> Range:
    return sum(map(fills.result, fills.traded(markets)), Range())
