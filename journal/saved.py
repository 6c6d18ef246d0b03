"""What is stored of an account, and which of the stored counts a guardian goes on from."""

from typing import Protocol, TypeVar

import msgspec

from account.amounts import Trades
from account.catalog import Catalog
from account.counted_order import CountedOrder
from account.fills import FillHistory
from account.open_orders import FilledUsd
from account.profit import Profit
from agentkey.folder import read_capped
from agentkey.home import Home
from mandate.errors import printable
from mandate.situation import Usage
from mandate.verification import MAX_FILE_BYTES

T = TypeVar("T")
LAST_ACCOUNT = "last-account/1"  # The fact that names the account that was guarded last.
HANDED_OVER = "count.json"  # The file in which `import` leaves the count that came with the key.


class Saved(msgspec.Struct):
    seq: int | None  # The journal's later requests are taken from the journal itself.
    orders: list[CountedOrder]
    fills: FillHistory
    filled_usd: FilledUsd
    profit: Profit
    newest_names: dict[str, list[int | str]] = {}

    @property
    def read_ms(self) -> int:
        return max(self.fills.last_reading_ms.values(), default=0)

    def without_history(self) -> "Saved":
        return Saved(None, [], FillHistory(), {}, self.profit.without_history())


class Handover(msgspec.Struct, tag_field="format", tag="agent-mandate-count/1"):
    """The count that goes with a key to another computer."""

    account: str
    read_ms: int
    saved: Saved
    usage: dict[int, dict[str, Usage]] = {}  # The openings of that day, by client.


class Load(Protocol):
    def __call__(self, name: str, kind: type[T]) -> T | None: ...


def fact_name(address: str, version: int = 2) -> str:
    return f"account/{version} {address}"


def stored_facts(address: str) -> dict[str, type]:
    """The ledger's facts that hold JSON, by name."""
    saved: dict[str, type] = {fact_name(address, version): Saved for version in (1, 2)}
    return saved | {LAST_ACCOUNT: str, "catalog": Catalog, "weights": list[tuple[int, int]]}


def read_handover(home: Home) -> Handover | None:
    if not home.has(HANDED_OVER):
        return None
    try:
        data = read_capped(home.path / HANDED_OVER, MAX_FILE_BYTES)
        return msgspec.json.decode(data, type=Handover)
    except (msgspec.DecodeError, OSError) as error:
        raise home.damaged(HANDED_OVER, printable(str(error), 160)) from None


def newest_count(load: Load, address: str, handed: Handover | None, lost_ms: int) -> Saved | None:
    """The newest of the ledger's counts and the one that was imported, made fit for this account.

    `lost_ms` is when the ledger was last lost. What was imported before then is out of date.
    """
    last = load(LAST_ACCOUNT, str) or address
    own = _load(load, last)
    account, saved = last, own
    if handed and handed.read_ms > max(own.read_ms if own else -1, lost_ms or -1):
        account, saved = handed.account, handed.saved
        if own and own.profit.fresh_nonce == saved.profit.fresh_nonce:
            worst_usd = max(own.profit.worst_loss_usd, saved.profit.worst_loss_usd)
            saved.profit.worst_loss_usd = worst_usd
    return saved if saved is None or account == address else saved.without_history()


def _load(load: Load, address: str) -> Saved | None:
    if saved := load(fact_name(address), Saved):
        return saved
    if saved := load(fact_name(address, 1), Saved):
        _upgrade(saved)
    return saved


def _upgrade(saved: Saved) -> None:
    """Version 1 kept the profit at the day's start, and no trades by day."""
    profit = saved.profit
    profit.given_day, profit.day_profit_usd = profit.day, profit.profit_usd - profit.day_start_usd
    for fill in saved.fills.later_fills():
        saved.fills.add_to_day(fill.coin, fill.time, Trades.of(fill))
