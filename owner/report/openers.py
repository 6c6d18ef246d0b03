"""Who opened each position, so that what the guardian closes is charged to them."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec.structs import replace

from account.history import Start
from owner.report.result import ZERO, Trade


class Openers:
    def __init__(
        self, starts: Mapping[str, Start], earlier: Mapping[tuple[str, bool], str]
    ) -> None:
        """`earlier` is who last opened before the period, by market and whether it bought."""
        # By market, each client's part of the position. None is anyone outside the journal.
        self._parts: dict[str, dict[str | None, Decimal]] = {
            coin: {earlier.get((coin, size > 0)): abs(size)}
            for coin, (size, _) in starts.items()
            if size
        }

    def charge(self, trade: Trade, held: Decimal) -> list[Trade]:
        """Takes a trade, which met a position of `held`. One of the guardian's own is split up."""
        parts = self._parts.setdefault(trade.market, {})
        charged = _split(trade, parts) if trade.cause and parts else [trade]
        is_against = held < 0 if trade.side == "buy" else held > 0
        closed = min(trade.size, abs(held)) if is_against else ZERO
        # A client closes its own part first. What it closes beyond that comes from all alike.
        own = min(closed, parts.get(trade.client, ZERO))
        parts[trade.client] = parts.get(trade.client, ZERO) - own
        kept = (abs(held) - closed) / total if (total := sum(parts.values())) else ZERO
        parts = {client: size * kept for client, size in parts.items()}
        parts[trade.client] += trade.size - closed
        self._parts[trade.market] = {client: size for client, size in parts.items() if size}
        return charged


def _split(trade: Trade, parts: dict[str | None, Decimal]) -> list[Trade]:
    """By size. The part of a position that no client opened stays with the guardian."""
    found, left, total = [], trade, sum(parts.values())
    *others, (last, _) = parts.items()
    for client, size in others:
        names = "size", "fee_usd", "closed_pnl_usd"
        part = {name: round(getattr(trade, name) * size / total, 8) for name in names}
        found.append(replace(trade, client=client or trade.client, **part))
        left = replace(left, **{name: getattr(left, name) - part[name] for name in names})
    return [*found, replace(left, client=last or trade.client)]
