"""Shares out what the venue allows one account: its actions, and its open orders."""

from collections import Counter, defaultdict
from collections.abc import Callable

import msgspec

from account.closing import MAX_OPEN_ORDERS
from guardian.shares import RESERVE_PERCENT, Window, is_fair

_RESERVED_ORDERS = MAX_OPEN_ORDERS * RESERVE_PERCENT // 100
_FIRST_ALLOWANCE = 10_000  # The reserve stops growing here, or a busy account's would be huge.
_UNREAD_ACTIONS_PER_MINUTE = 250  # For each client. The largest batch fits, with some to spare.
_UNIFIED_ACTIONS_PER_DAY = 50_000
_BUSY_DAY_ACTIONS = 10_000  # Until then the daily cap is far off, whatever the account's mode.
_HOUR_MS = 3_600_000


class Used(msgspec.Struct):
    """Who has used the account's actions, as it is kept over a restart."""

    left: int | None = None  # Of the allowance. None until that has been read.
    by_client: dict[str, int] = {}
    by_hour: dict[int, int] = {}  # The account's last day, by hours since 1970.
    undated: int = 0  # Those since the last reading.


class Actions:
    """The account's allowance of actions, which only trading restores, and its daily cap.

    The venue does not say when its day begins or how a batch counts against that cap, and reports
    no figure for it. So every item of a batch counts, for at least 24 hours.
    """

    def __init__(self, elapsed: Callable[[], float]) -> None:
        self.has_daily_cap = True  # Until the venue says that the account is not unified.
        self._by_hour: Counter[int] = Counter()
        self._undated = 0
        self._cap: int | None = None
        self._used = 0
        self._left_before: int | None = None  # When the last run ended.
        self._recent = Window(elapsed)
        self._before_reading: defaultdict[str, Window] = defaultdict(lambda: Window(elapsed))
        self._common: Counter[str] = Counter()
        self._reserve: Counter[str] = Counter()

    def used(self) -> Used:
        left = self._left_before if self._cap is None else self._left()
        return Used(left, self._common + self._reserve, dict(self._by_hour), self._undated)

    def resume(self, used: Used) -> None:
        """Each client's reserve begins whole, so that an earlier run cannot hold up an exit."""
        self._left_before, self._common = used.left, Counter(used.by_client)
        self._by_hour, self._undated = Counter(used.by_hour), used.undated

    def is_busy_day(self) -> bool:
        return self._used_in_day() >= _BUSY_DAY_ACTIONS

    def is_day_scarcer(self) -> bool:
        """Whether less is left of the daily cap than of the allowance."""
        return self._cap is not None and self._left() < self._cap - self._used

    def take_reading(self, used: int, cap: int, now_ms: int) -> None:
        # A reading may lag, so it cannot take back what was counted in the last minute.
        used = max(used, min(self._used, used + self._recent.total()))
        left = self.used().left
        if self._cap is not None:  # The rest of the rise is from the account's other programs.
            self._undated += max(used - self._used, 0)
        self._used, self._cap = used, cap
        self._date_actions(now_ms // _HOUR_MS)
        gained = 0 if left is None else max(self._left() - left, 0)
        # New actions go first to the client that has used the fewest, so a runaway bot is served
        # last.
        for client, _ in reversed((self._common + self._reserve).most_common()):
            for uses in (self._reserve, self._common):
                freed = min(uses[client], gained)
                uses[client] -= freed
                gained -= freed
        if self.is_day_scarcer():  # A long past must not keep a client out of a new day.
            self._common &= Counter(dict.fromkeys(self._common, self._used_in_day()))

    def fits_common(self, client: str, items: int, open_orders: int) -> bool:
        """One action stays back for each open order, so that all of them can be cancelled."""
        if self._cap is None:  # Little may be left, so a flood must wait for the first reading.
            return self._before_reading[client].total() + items <= _UNREAD_ACTIONS_PER_MINUTE
        unspent_reserve = max(self._reserve_size() - self._reserve.total(), 0)
        left = self._left() - open_orders - unspent_reserve
        return is_fair(self._common[client], items, left)

    def fits_reserve(self, client: str, items: int, parties: int, *, may_rest: bool) -> bool:
        """Orders that rest get half, so a bot that keeps moving its stop can still close."""
        share = max(self._reserve_size() // parties, 2)
        return self._reserve[client] + items <= (share // 2 if may_rest else share)

    def count(self, client: str, items: int, from_reserve: int) -> None:
        self._used += items
        self._undated += items
        self._recent.add(items)
        if self._cap is None:
            self._before_reading[client].add(items)
        self._common[client] += items - from_reserve
        self._reserve[client] += from_reserve

    def _date_actions(self, hour: int) -> None:
        self._by_hour[hour] += self._undated
        self._by_hour = Counter({at: n for at, n in self._by_hour.items() if abs(hour - at) <= 24})
        self._undated = 0

    def _used_in_day(self) -> int:
        return self._by_hour.total() + self._undated

    def _left(self) -> int:
        left = (self._cap or 0) - self._used
        left_in_day = _UNIFIED_ACTIONS_PER_DAY - self._used_in_day()
        return min(left, left_in_day) if self.has_daily_cap else left

    def _reserve_size(self) -> int:
        return min(self._cap or 0, _FIRST_ALLOWANCE) * RESERVE_PERCENT // 100


class OrderSlots:
    def __init__(self) -> None:
        self._held_before_reserve: dict[str, int] = {}

    def fits_common(self, client: str, wanted: int, own: int, total: int) -> bool:
        fits = is_fair(own, wanted, MAX_OPEN_ORDERS - _RESERVED_ORDERS - total)
        if fits:
            self._held_before_reserve.pop(client, None)
        return fits

    def fits_reserve(self, client: str, wanted: int, own: int, parties: int) -> bool:
        """Its reserve counts from the fewest orders that it has held since the pool refused it."""
        before = min(own, self._held_before_reserve.get(client, own))
        self._held_before_reserve[client] = before
        return own + wanted <= before + _RESERVED_ORDERS // parties
