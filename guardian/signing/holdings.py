"""Whose each position is. The venue keeps one for each market, and does not say who traded."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import msgspec

from account.shapes import Fill
from account.state import Account, Kind
from guardian.signing.ownership import placed_by
from journal.writer import Ledger
from mandate.markets import Markets, dex_of

FACT = "holdings/1"  # With the account's address, this names it in the ledger.
_ANY_CLIENT = "*"
_ZERO = Decimal(0)


class Saved(msgspec.Struct):
    since_ms: int  # What was placed before this may have gone through another home's guardian.
    read_ms: dict[str, int] = {}  # By dex: the fills up to this time are in `owners`.
    openers: dict[str, set[str]] = {}  # By market, until it is flat: who was allowed to open there.
    owners: dict[str, Decimal] = {}  # By market: the part of the position that is the owner's.


class Holdings:
    def __init__(
        self,
        account: Account,
        ledger: Ledger,
        counted: Callable[[], Markets],
        shared: Callable[[], Markets],
        *,
        is_imported: bool,
    ) -> None:
        self._account, self._ledger, self._counted, self._shared = account, ledger, counted, shared
        self._name = f"{FACT} {account.address}"
        # What an earlier guardian left is anyone's, because its exits must pass. In a new home,
        # all that is open is the owner's.
        has_past = is_imported or ledger.is_lost or ledger.fact("spent_at_ms")
        self._saved = Saved(account.clock.now_ms() if has_past or ledger.fact(self._name) else 0)
        with suppress(msgspec.DecodeError, TypeError):  # No limit depends on it, so it begins anew.
            self._saved = msgspec.json.decode(ledger.fact(self._name), type=Saved)
        self.since_ms = self._saved.since_ms
        # After a restart the venue gives some fills again.
        self._known_ms = dict(self._saved.read_ms)
        account.on_new_fills.append(self._take_fills)

    def allow(self, client: str, market: str) -> None:
        """Notes that the client may be opening here, so that no later limit can trap it."""
        if client not in (openers := self._saved.openers.setdefault(market, set())):
            openers.add(client)
            self._save()

    def may_hold(self, client: str, market: str) -> bool:
        """Whether the position may be this client's. One that was there before the record may."""
        openers = self._saved.openers.get(market, set())
        is_unread = dex_of(market) not in self._saved.read_ms
        return is_unread or client in openers or _ANY_CLIENT in openers

    def owners_size(self, market: str) -> Decimal | None:
        """The owner's part of the position, negative if short. None unless the market is shared."""
        if market not in self._shared():
            return None
        self.update()
        return _part_of(self._account.likely_size(market), self._saved.owners.get(market, _ZERO))

    def update(self) -> None:
        """Takes each dex's first reading, and forgets the openers of markets that are flat."""
        account, saved = self._account, self._saved
        for dex in account.positions.keys() - saved.read_ms.keys():
            saved.read_ms[dex] = self._known_ms[dex] = account.positions_ms[dex]
            for market, held in account.positions[dex].items():
                if market in self._counted() and (saved.since_ms or market not in self._shared()):
                    saved.openers.setdefault(market, set()).add(_ANY_CLIENT)
                else:
                    saved.owners[market] = held.szi
            self._save()
        for market in [market for market in saved.openers if self._is_flat(market)]:
            del saved.openers[market]
            self._save()

    def _is_flat(self, market: str) -> bool:
        account = self._account
        return (
            not account.position(market)
            and account.is_fresh(Kind.POSITIONS, dex_of(market))
            and not account.coins_held(Markets(frozenset([market])))
            and not account.likely_size(market)
        )

    def _take_fills(self, fills: list[Fill]) -> None:
        self.update()
        saved = self._saved
        for fill in sorted(fills, key=lambda fill: fill.time):
            dex = dex_of(fill.coin)
            if not fill.is_perp or fill.time <= self._known_ms.get(dex, fill.time):
                continue
            size = before = saved.owners.pop(fill.coin, _ZERO)
            is_newest = fill.time >= saved.read_ms[dex]
            if is_newest and fill.start_position is not None:
                size = _part_of(fill.start_position, size)
            client = placed_by(self._account.orders, self._ledger, fill.oid, fill.cloid)
            # An earlier guardian may have sent an order that has a cloid.
            if client is None and not (saved.since_ms and fill.cloid):
                size += fill.change
            if is_newest and fill.start_position is not None:
                size = _part_of(fill.start_position + fill.change, size)
            saved.read_ms[dex] = max(saved.read_ms[dex], fill.time)
            if size:
                saved.owners[fill.coin] = size
            if size or before:
                self._save()

    def _save(self) -> None:
        self._ledger.set_fact(self._name, msgspec.json.encode(self._saved))


def _part_of(position: Decimal, size: Decimal) -> Decimal:
    """A part is on the position's side, and no larger."""
    return sorted((_ZERO, size, position))[1]
