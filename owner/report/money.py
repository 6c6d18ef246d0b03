"""Adds up the venue's fills and funding. No amount comes from the journal."""

from collections.abc import Iterator
from decimal import Decimal

from account.history import PastAccount, by_time, starts_of
from account.shapes import Fill, Payment
from mandate.markets import Markets
from mandate.terms import plain
from owner.audit.placed import Placed
from owner.report.openers import Openers
from owner.report.result import ZERO, OpenPosition, Report, Sender, Totals, Trade, day_of
from venue.history import Books

Marks = dict[str, Decimal]
Allowed = list[tuple[int, Markets]]  # From when each mandate's markets were the account's.


def add_money(
    report: Report,
    books: Books,
    allowed: Allowed,
    orders: list[Placed],
    senders: dict[int, Sender],
    earlier_openers: dict[tuple[str, bool], str],
) -> list[tuple[int, Decimal]]:
    """Adds one account to the report. Returns each change of its profit, with the time."""
    fills = [fill for fill in books.history.all_fills if fill.time >= report.history_from_ms]
    starts = starts_of(fills, books.positions)
    for coin, start in starts.items():
        before = (px for at_ms, px in books.prices.get(coin, ()) if at_ms <= report.history_from_ms)
        starts[coin] = start._replace(mark=[start.mark, *before][-1])
    account, openers = PastAccount(starts, Markets()), Openers(starts, earlier_openers)
    entries = {placed.oid: placed.entry for placed in orders}
    changes = []
    for at_ms, event in sorted(_events(report, books, allowed, fills), key=lambda each: each[0]):
        if at_ms >= report.until_ms:
            break
        before_usd = account.profit.profit_usd
        match event:
            case Markets():
                account.allow(event)
            case Fill():
                entry = entries[event.oid]
                trade = _trade(event, entry, senders.get(entry or 0, Sender()))
                if event.is_perp and account.counts(event.coin):
                    _add_trade(report, openers.charge(trade, account.size(event.coin)))
                elif report.client in (None, trade.client):
                    report.other_markets.append(trade)
                if event.is_perp:
                    account.take_fill(event)
            case list():
                account.take_funding(event)
                # It is paid on the account's position, which belongs to no one client.
                for paid in (p for p in event if account.counts(p.coin) and not report.client):
                    for totals in _totals_for(report, at_ms, paid.coin):
                        totals.add_funding(paid.usdc)
            case _:
                account.take_marks(event)
        if change_usd := account.profit.profit_usd - before_usd:
            changes.append((at_ms, change_usd))
    if report.client is None and not report.has_ended:
        report.positions += (
            OpenPosition(held.coin, held.szi, held.position_value, held.unrealized_pnl)
            for held in books.positions.values()
            if account.counts(held.coin)
        )
    return changes


def add_profit(report: Report, changes: list[tuple[int, Decimal]]) -> None:
    """Ends the sums, once every account has been added."""
    report.fills.sort(key=lambda fill: fill.time_ms)
    report.by_day = dict(sorted(report.by_day.items()))
    report.by_market = dict(sorted(report.by_market.items()))
    if report.client is not None:
        changes = [(fill.time_ms, fill.closed_pnl_usd - fill.fee_usd) for fill in report.fills]
    so_far = ZERO
    for at_ms, usd in sorted(changes, key=lambda change: change[0]):
        so_far = Decimal(plain(so_far + usd))
        report.profit_curve.append((at_ms, so_far))
    if report.client is None:
        report.total_usd = so_far
        if not report.has_ended:
            report.unrealised_usd = sum((held.unrealised_usd for held in report.positions), ZERO)


def _events(
    report: Report, books: Books, allowed: Allowed, fills: list[Fill]
) -> Iterator[tuple[int, Markets | Marks | Fill | list[Payment]]]:
    yield from allowed
    marks: dict[int, Marks] = {}
    for coin, prices in books.prices.items():
        for at_ms, price in prices:
            marks.setdefault(at_ms, {})[coin] = price
    yield from (each for each in marks.items() if each[0] > report.history_from_ms)
    yield from ((fill.time, fill) for fill in fills)
    yield from by_time(p for p in books.funding if p.time >= report.history_from_ms).items()
    yield books.history.read_at_ms, {coin: held.mark for coin, held in books.positions.items()}


def _add_trade(report: Report, parts: list[Trade]) -> None:
    """The parts are those of one fill, each with the client that it is charged to."""
    for index, trade in enumerate(p for p in parts if report.client in (None, p.client)):
        report.fills.append(trade)
        sender = report.not_in_journal
        if trade.client is not None:
            sender = report.by_client.setdefault(trade.client, Totals())
        sender.add_fill(trade)
        for totals in _totals_for(report, trade.time_ms, trade.market):
            totals.add_fill(trade, count=0 if index else 1)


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
        cause=sender.cause,
    )
