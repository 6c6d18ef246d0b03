"""Adds up the venue's fills and funding. No amount comes from the journal."""

from decimal import Decimal
from itertools import accumulate

from account.shapes import Fill
from mandate.terms import Terms
from owner.audit.placed import Placed
from owner.report.books import Books
from owner.report.result import ZERO, OpenPosition, Report, Sender, Totals, Trade, day_of


def add_money(
    report: Report,
    books: dict[str, Books],
    orders: list[Placed],
    senders: dict[int, Sender],
    mandates: list[Terms],
) -> None:
    changes: list[tuple[int, Decimal]] = []
    pairs = ((fill, placed) for placed in orders for fill in placed.fills)
    for fill, placed in sorted(pairs, key=lambda pair: (pair[0].time, pair[0].tid or 0)):
        trade = _trade(fill, placed.entry, senders.get(placed.entry or 0, Sender()))
        if not _covers(report, fill.time) or report.client not in (None, trade.client):
            continue
        if not (fill.is_perp and _is_listed(mandates, placed.account, fill.coin)):
            report.other_markets.append(trade)
            continue
        report.fills.append(trade)
        sender = report.not_in_journal
        if trade.client is not None:
            sender = report.by_client.setdefault(trade.client, Totals())
        for totals in (sender, *_totals_for(report, fill.time, fill.coin)):
            totals.add_fill(trade)
        changes.append((fill.time, -fill.loss_usd))
    # Funding is paid on the account's position, which belongs to no one client.
    for account, book in books.items() if report.client is None else ():
        for paid in book.funding:
            if _covers(report, paid.time) and _is_listed(mandates, account, paid.delta.coin):
                for totals in _totals_for(report, paid.time, paid.delta.coin):
                    totals.add_funding(paid.delta.usdc)
                changes.append((paid.time, paid.delta.usdc))
    changes.sort(key=lambda change: change[0])
    report.profit_curve = list(accumulate(changes, lambda sum_, new: (new[0], sum_[1] + new[1])))
    report.by_day = dict(sorted(report.by_day.items()))
    report.by_market = dict(sorted(report.by_market.items()))


def add_positions(report: Report, books: dict[str, Books], mandates: list[Terms]) -> None:
    report.positions = [
        OpenPosition(held.coin, held.szi, held.position_value, held.unrealized_pnl)
        for account, book in books.items()
        for held in book.positions
        if _is_listed(mandates, account, held.coin)
    ]
    report.unrealised_usd = sum((held.unrealised_usd for held in report.positions), ZERO)
    report.total_usd = report.profit_usd + report.unrealised_usd


def _covers(report: Report, time_ms: int) -> bool:
    return report.history_from_ms <= time_ms < report.until_ms


def _is_listed(mandates: list[Terms], account: str, market: str) -> bool:
    return any(t.account.lower() == account and market in t.limits.markets for t in mandates)


def _totals_for(report: Report, time_ms: int, market: str) -> tuple[Totals, ...]:
    day = report.by_day.setdefault(day_of(time_ms), Totals())
    return report, day, report.by_market.setdefault(market, Totals())


def _trade(fill: Fill, entry: int | None, sender: Sender) -> Trade:
    return Trade(
        time_ms=fill.time,
        market=fill.coin,
        side="buy" if fill.side == "B" else "sell",
        size=fill.sz,
        price=fill.px,
        fee_usd=fill.loss_usd + fill.closed_pnl,
        closed_pnl_usd=fill.closed_pnl,
        direction=fill.dir,
        oid=fill.oid,
        client=sender.client,
        entry=entry,
        reason=sender.reason,
    )
