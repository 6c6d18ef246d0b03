"""Where an account is stored, and which of the stored counts a guardian goes on from."""

from typing import Protocol, TypeVar

import msgspec

from account.account import Count
from account.amounts import Trades
from agentkey.folder import read_capped
from agentkey.home import Home
from journal import saved
from journal.saved import Handover, convert
from mandate.errors import printable
from mandate.verification import MAX_FILE_BYTES

T = TypeVar("T")
LAST_ACCOUNT = "last-account/1"  # The fact that names the account that was guarded last.
CATALOG, HOLDINGS = "catalog", "holdings/1"
WIDEST = "widest-limits/1"  # The widest limits under which an opening may still rest.
HANDED_OVER = "count.json"  # The file in which `import` leaves the count that came with the key.


class Load(Protocol):
    def __call__(self, name: str, kind: type[T]) -> T | None: ...


def fact_name(address: str, version: int = 2) -> str:
    return f"account/{version} {address}"


def stored_facts(address: str) -> dict[str, type]:
    """The ledger's facts that hold JSON, by name."""
    counts: dict[str, type] = {fact_name(address, version): saved.Count for version in (1, 2)}
    return counts | {LAST_ACCOUNT: str, CATALOG: saved.Catalog}


def read_handover(home: Home) -> Handover | None:
    if not home.has(HANDED_OVER):
        return None
    try:
        data = read_capped(home.path / HANDED_OVER, MAX_FILE_BYTES)
        return msgspec.json.decode(data, type=Handover)
    except (msgspec.DecodeError, OSError) as error:
        raise home.damaged(HANDED_OVER, printable(str(error), 160)) from None


def newest_count(load: Load, address: str, handed: Handover | None, lost_ms: int) -> Count | None:
    """The newest of the ledger's counts and the one that was imported, made fit for this account.

    `lost_ms` is when the ledger was last lost. What was imported before then is out of date.
    """
    last = load(LAST_ACCOUNT, str) or address
    own = _load(load, last)
    account, count = last, own
    if handed and handed.read_ms > max(own.read_ms if own else -1, lost_ms or -1):
        account, count = handed.account, convert(handed.saved, Count)
        if own and own.profit.fresh_nonce == count.profit.fresh_nonce:
            worst_usd = max(own.profit.worst_loss_usd, count.profit.worst_loss_usd)
            count.profit.worst_loss_usd = worst_usd
    if count is None or account == address:
        return count
    return Count(profit=count.profit.without_history())


def _load(load: Load, address: str) -> Count | None:
    if stored := load(fact_name(address), saved.Count):
        return convert(stored, Count)
    stored = load(fact_name(address, 1), saved.Count)
    return _upgrade(convert(stored, Count)) if stored else None


def _upgrade(count: Count) -> Count:
    """Version 1 kept the profit at the day's start, and no trades by day."""
    profit = count.profit
    profit.given_day, profit.day_profit_usd = profit.day, profit.profit_usd - profit.day_start_usd
    for fill in count.fills.later_fills():
        count.fills.add_to_day(fill.coin, fill.time, Trades.of(fill))
    return count
