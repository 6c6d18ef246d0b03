"""Keeps the count of the loss up to date, and notes each loss limit that is reached."""

from collections import deque
from decimal import Decimal
from typing import NamedTuple

from account.amounts import Range
from account.counted_markets import markets_to_count
from account.events import Kind
from account.profit import Profit
from account.settings import Journaled, Settings
from account.shapes import Fill
from account.state import State
from account.valuation import is_exact, profit_now, reading_times, worst_profit_usd
from mandate.markets import Markets
from mandate.refusal import Rule
from mandate.terms import DAY_MS, plain

_PATIENCE_SECONDS = 60
# The venue's readings arrive one by one. A figure that lacks some counts once it has stood this
# long, or half of a hedge would pass for a loss. After a start there is more to arrive.
_STAND_SECONDS, _START_SECONDS = 1, 4


class Losses(NamedTuple):
    """What the two loss limits are compared with. Each is None while it is not known."""

    today_usd: Decimal | None
    term_usd: Decimal | None


class _Figure(NamedTuple):
    seen_at: float
    profit: Range
    today: Range | None
    day: int


class LossCount:
    def __init__(self, account: State, settings: Settings, journaled: Journaled) -> None:
        self._account, self.journaled = account, journaled
        self._known_at = account.clock.elapsed  # Infinite once the owner was told that it is not.
        self._recent: deque[_Figure] = deque()
        self._settings = settings
        # A lost ledger no longer says which of this key's earlier markets the agent has left.
        is_unknown = self.is_lost() and not account.profit.baselines
        self._inherited = settings.key_markets if is_unknown else Markets()
        self.follow(settings)
        if self._lacks_imported_count():
            fills = account.fills
            fills.counted_from_ms = fills.counted_from_ms or settings.imported_since_ms

    def follow(self, settings: Settings) -> None:
        """Only the mandate that `new` made after a revocation begins the count afresh."""
        self._settings = settings
        if self._account.profit.fresh_nonce < settings.fresh_nonce <= settings.terms.nonce:
            self._account.profit = Profit(fresh_nonce=settings.fresh_nonce)
            self._recent.clear()
        self._restore()

    def _restore(self) -> None:
        """The first mandate after a lost ledger takes over the loss that the ledger held."""
        profit, (lost_ms, loss_usd) = self._account.profit, self._settings.lost_count
        is_due = max(profit.restored_ms, self._settings.fresh_nonce) < lost_ms == self._lost_ms()
        if is_due and not self.is_lost():
            profit.restore(lost_ms, loss_usd, self._settings.lost_worst_usd)
            self._recent.clear()
            self._account.is_unsaved = True

    def _lost_ms(self) -> int:
        return max(self.journaled.lost_ms, self._account.profit.lost_ms)

    @property
    def markets(self) -> Markets:
        """The counted markets."""
        counted, allowed = self._account.profit.markets, self._allowed()
        return counted if allowed <= counted else counted | allowed

    def is_lost(self) -> bool:
        """After a lost ledger nobody knows what had been lost, until the owner signs again."""
        return self.journaled.is_lost or self._settings.terms.nonce <= self._lost_ms()

    def is_stopped_out(self) -> bool:
        """A backstop has fired, or the positions are being closed. The limit counts as reached."""
        profit = self._account.profit
        return self._settings.terms.nonce <= profit.fired_ms or profit.close_out == "under-way"

    def profit_usd(self) -> Decimal | None:
        """The worse end of the profit at the last reading, if it has one."""
        account, profit, terms = self._account, self._account.profit, self._settings.terms
        is_covered = profit.agent == terms.agent and terms.limits.markets <= profit.markets
        if is_covered and account.is_fresh(Kind.FUNDING) and account.is_whole(profit.markets):
            return profit.of(account.fills).worst
        return None

    def to_refuse(self) -> Losses:
        """The losses that refuse openings: the worst seen, or the worse end now if that is more."""
        account, profit, now_ms = self._account, self._account.profit, self._account.clock.now_ms()
        is_format_1 = self._settings.terms.format == 1
        today = account.loss_usd() if is_format_1 else None
        if self.profit_usd() is None:
            return Losses(today, None)
        now, day = worst_profit_usd(account), now_ms // DAY_MS
        if not is_format_1 and (start := profit.at_midnight(account.fills, day)):
            seen = profit.worst_daily_loss_usd if profit.day >= day else Decimal(0)
            today = max(seen, start.worst - now)
        return Losses(today, max(profit.worst_loss_usd, -now))

    def to_act(self) -> Losses:
        """The losses that cancel openings, as of the last reading that counted."""
        account = self._account
        if self._settings.terms.format == 1:
            return Losses(account.loss_usd(at_reading=True), account.profit.loss_usd)
        today = account.profit.daily_loss_usd(account.clock.now_ms())
        return Losses(today, account.profit.loss_usd)

    def update(self) -> None:
        self._restore()
        self._follow_markets()
        account, profit = self._account, self._account.profit
        if profit.baselines and (figure := self._figure_that_counts()):
            before = profit.worst_loss_usd, profit.worst_daily_loss_usd, profit.agent
            profit.take_reading(figure.profit, figure.today, figure.day)
            # A gain that rests on a guess about missing fills must not be given up.
            is_explained = account.positions and account.fills.is_whole(profit.markets)
            if profit.agent != (agent := self._settings.terms.agent) and is_explained:
                profit.pass_to(agent, account.fills)
                self._recent.clear()
            if before != (profit.worst_loss_usd, profit.worst_daily_loss_usd, profit.agent):
                account.is_unsaved = True
        self._note_limits()
        self._note_doubt()

    def look_for_another_count(self, fills: list[Fill]) -> None:
        """A file that was exported before any trade must not give a later loss back."""
        account, profit = self._account, self._account.profit
        began_ms = profit.baselines[0].at_ms if profit.baselines else account.clock.now_ms()
        earlier = (fill for fill in fills if fill.time < began_ms and fill.coin in self.markets)
        if self._lacks_imported_count() and not profit.lost_ms and any(f.cloid for f in earlier):
            profit.lost_ms = max(began_ms, self._settings.terms.nonce)
            text = (
                "a bot has traded these markets since the key was made, and its count of the loss"
            )
            account.note(Rule.LOSS_LIMIT_REACHED.value, f"{text} did not come with the key")

    def _lacks_imported_count(self) -> bool:
        return bool(self._settings.imported_since_ms) and not self._settings.has_imported_count

    def _figure_that_counts(self) -> _Figure | None:
        account, recent, now = self._account, self._recent, self._account.clock.elapsed
        profit, day = profit_now(account), max(reading_times(account)) // DAY_MS
        start = account.profit.at_midnight(account.fills, day)
        recent.append(figure := _Figure(now, profit, profit - start if start else None, day))
        if is_exact(account):
            recent.clear()
            return figure
        while len(recent) > 1 and recent[1].seen_at <= now - _STAND_SECONDS:
            recent.popleft()
        if recent[0].seen_at > now - _STAND_SECONDS or now - account.started_at < _START_SECONDS:
            return None
        return max(recent, key=lambda each: each.profit.best)

    def _allowed(self) -> Markets:
        markets = self._settings.markets
        return markets | self._inherited if self._inherited != Markets() else markets

    def _follow_markets(self) -> None:
        account, profit, before = self._account, self._account.profit, self._account.profit.markets
        if (markets := markets_to_count(account, self._allowed())) == before:
            return None
        if not profit.baselines:
            profit.agent = self._settings.terms.agent
        profit.count(markets, account.fills, max(account.positions_ms.values(), default=0))
        if self._inherited <= markets:
            self._inherited = Markets()
        if markets <= before:
            return account.note("count-narrowed", f"profit is counted in {markets}")
        held = (position for dex in account.positions.values() for position in dex.values())
        new = (p for p in held if p.coin in markets and p.coin not in before)
        unrealised = sum(position.unrealized_pnl for position in new)
        text = f"profit is counted in {markets}; the baseline of the markets that are new"
        return account.note("count-began", f"{text} is an unrealised PnL of {unrealised:.2f} USD")

    def _note_limits(self) -> None:
        limits, losses = self._settings.limits().narrowest, self.to_act()
        day = self._account.clock.now_ms() // DAY_MS
        for rule, name, loss, period in (
            (Rule.DAILY_LOSS_REACHED, "max_daily_loss_usd", losses.today_usd, day),
            (Rule.LOSS_LIMIT_REACHED, "max_loss_usd", losses.term_usd, 0),
        ):
            limit, told = limits[name][0], self._account.profit.told
            if limit and loss and loss >= limit and told.get(rule) != f"{period} {limit}":
                told[rule.value] = f"{period} {limit}"
                text = f"the loss has reached {loss:.2f} USD, and the limit is {plain(limit)} USD"
                self._account.note(rule.value, text)

    def _note_doubt(self) -> None:
        """Tells the owner when nothing can open, because the loss cannot be worked out."""
        now = self._account.clock.elapsed
        if not self._settings.has_loss_limit or self.profit_usd() is not None:
            self._known_at = now
        elif now - self._known_at >= _PATIENCE_SECONDS:
            self._known_at = float("inf")
            text = "the venue's readings have been missing or unexplained for a minute"
            then = "Nothing opens, and the limits act on the part of the loss that is certain"
            self._account.note("loss-unknown", f"{text}. {then}")
