"""Whose each position is. The venue keeps one for each market, and does not say who traded."""

from collections.abc import Mapping
from decimal import Decimal

import msgspec

from account.counted_order import ZERO
from account.events import Kind
from account.shapes import Fill
from account.state import State
from mandate.markets import Markets, dex_of

_ANY_CLIENT = "*"


class Holdings(msgspec.Struct):
    since_ms: int  # What was placed before this may have gone through another home's guardian.
    read_ms: dict[str, int] = {}  # By dex: the fills up to this time are in `owners`.
    openers: dict[str, set[str]] = {}  # By market, until it is flat: who was allowed to open there.
    owners: dict[str, Decimal] = {}  # By market: the part of the position that is the owner's.
    # By dex, `read_ms` as this run found it. After a restart the venue gives some fills again.
    known_ms: dict[str, int] = {}

    def allow(self, account: State, client: str, market: str) -> None:
        """Notes that the client may be opening here, so that no later limit can trap it."""
        if client not in (openers := self.openers.setdefault(market, set())):
            openers.add(client)
            account.is_unsaved = True

    def may_hold(self, client: str, market: str) -> bool:
        """Whether the position may be this client's. One that was there before the record may."""
        openers = self.openers.get(market, set())
        return dex_of(market) not in self.read_ms or client in openers or _ANY_CLIENT in openers

    def owners_size(self, account: State, market: str) -> Decimal:
        """The owner's part of the position, negative if short."""
        return _part_of(account.likely_size(market), self.owners.get(market, ZERO))

    def update(self, account: State, counted: Markets, shared: Markets) -> None:
        """Takes each dex's first reading, and forgets the openers of markets that are flat."""
        for dex in account.positions.keys() - self.read_ms.keys():
            self.read_ms[dex] = self.known_ms[dex] = account.positions_ms[dex]
            for market, held in account.positions[dex].items():
                if market in counted and (self.since_ms or market not in shared):
                    self.openers.setdefault(market, set()).add(_ANY_CLIENT)
                else:
                    self.owners[market] = held.szi
            account.is_unsaved = True
        for market in [market for market in self.openers if _is_flat(account, market)]:
            del self.openers[market]

    def take_fills(self, account: State, fills: list[Fill], senders: Mapping[int, str]) -> None:
        for fill in sorted(fills, key=lambda fill: fill.time):
            dex = dex_of(fill.coin)
            if not fill.is_perp or fill.time <= self.known_ms.get(dex, fill.time):
                continue
            size = before = self.owners.pop(fill.coin, ZERO)
            is_newest = fill.time >= self.read_ms[dex]
            if is_newest and fill.start_position is not None:
                size = _part_of(fill.start_position, size)
            client = account.orders.client_of(fill.oid) or senders.get(fill.oid)
            # An earlier guardian may have sent an order that has a cloid.
            if client is None and not (self.since_ms and fill.cloid):
                size += fill.change
            if is_newest and fill.start_position is not None:
                size = _part_of(fill.start_position + fill.change, size)
            self.read_ms[dex] = max(self.read_ms[dex], fill.time)
            if size:
                self.owners[fill.coin] = size
            if size or before:
                account.is_unsaved = True


def _is_flat(account: State, market: str) -> bool:
    return (
        not account.position(market)
        and account.is_fresh(Kind.POSITIONS, dex_of(market))
        and not account.coins_held(Markets(frozenset([market])))
        and not account.likely_size(market)
    )


def _part_of(position: Decimal, size: Decimal) -> Decimal:
    """A part is on the position's side, and no larger."""
    return sorted((ZERO, size, position))[1]
