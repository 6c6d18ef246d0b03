"""A report's words and tables, which the terminal and the HTML page both show."""

from collections.abc import Iterable, Iterator
from decimal import ROUND_DOWN, Decimal
from typing import NamedTuple

from tabulate import tabulate

from mandate.errors import printable
from mandate.limits import LIMITS, NAME_OF_FLAG
from mandate.terms import iso_time, plain, spell_time
from owner.journal import shown_reason
from owner.report.result import LOSS_EVENTS, Report, Totals, Trade, Use, day_of

FILLS_IN_TERMINAL = 10
_PROSE = ("Reason", "Its message")  # The columns that hold whole sentences.


class Table(NamedTuple):
    title: str
    columns: list[str]  # One that begins with ">" holds numbers, and is aligned to the right.
    rows: list[list[str]]
    remark: str = ""

    @property
    def names(self) -> list[str]:
        return [column.removeprefix(">") for column in self.columns]

    @property
    def styles(self) -> list[str]:
        return ["number" if c.startswith(">") else "prose" * (c in _PROSE) for c in self.columns]


def usd(amount: Decimal) -> str:
    return f"{amount:z,.2f}"


def percent(use: Use) -> str:
    """Rounded down, so that 100% means that the limit was reached."""
    return f"{(use.share * 100).to_integral_value(ROUND_DOWN):f}%"


def subject(report: Report) -> str:
    whose = f"Client {printable(report.client)} of" if report.client else "Account"
    period = f"{spell_time(report.since_ms)} to {spell_time(report.until_ms)}"
    return f"{whose} {', '.join(report.accounts)} on {report.network}, {period}"


def warnings(report: Report) -> Iterator[str]:
    if report.history_from_ms > report.since_ms:
        yield report.notes["history"]
    if report.crowded_ms:
        yield report.notes["fills-unread"]
    if count := len(_not_in_journal(report)):
        yield (
            f"The journal lacks {count} of the account's fills. Your own trades and liquidations"
            " look like this, and so does a stolen key. If you cannot explain one, run"
            " `mandate audit`, then `mandate revoke`."
        )
    grave = (*LOSS_EVENTS, "close-out", "backstop")
    yield from (report.notes[name] for name in grave if name in report.notes)


def nothing_traded(report: Report) -> str:
    if report.client:
        return "This client traded nothing in this period."
    return "Nothing was traded in the agent's markets in this period."


def footnotes(report: Report) -> list[str]:
    warned = set(warnings(report))
    return [text for text in report.notes.values() if text not in warned]


def headline(report: Report) -> list[tuple[str, str]]:
    total = report.total_usd
    amounts = {
        "Profit, with unrealised PnL": total,
        "Realised profit": report.profit_usd,
        "Change in unrealised PnL": None if total is None else total - report.profit_usd,
        "Closed PnL": report.closed_pnl_usd,
        "Fees": report.fees_usd,
        "Funding": None if report.client else report.funding_usd,
        "Volume": report.volume_usd,
    }
    first, *rest = [(name, f"{usd(v)} USD") for name, v in amounts.items() if v is not None]
    losses = [
        (f"{name} that the guardian saw", f"{usd(use.used)} of {plain(use.limit)} USD")
        for flag, name in (("max-loss", "Worst loss"), ("max-daily-loss", "Worst daily loss"))
        if flag in report.limits and (use := report.limits[flag].largest)
    ]
    return [first, *losses, *rest]


def tables(report: Report, most_fills: int) -> list[Table]:
    """Those that have a row. Text from clients and the venue is made printable here."""
    senders = dict(sorted(report.by_client.items()))
    if report.not_in_journal.fill_count:
        senders["(not in the journal)"] = report.not_in_journal
    if funding := report.funding_usd:
        senders["(funding)"] = Totals(profit_usd=funding, funding_usd=funding)
    apart = _fills("Fills that the journal lacks", _not_in_journal(report), most_fills)
    if report.other_markets:
        text = "Those outside the agent's markets are in no total."
        apart = apart._replace(remark=f"{apart.remark} {text}".strip())
    found = [
        _totals("Day", report.by_day),
        _totals("Market", report.by_market),
        _totals("Client", senders),
        _positions(report),
        apart,
        _limits(report),
        _refusals(report),
        _fills("Fills through the guardian", [f for f in report.fills if f.client], most_fills),
    ]
    shown = [
        table._replace(rows=[[printable(cell, 160) for cell in row] for row in table.rows])
        for table in found
    ]
    return [table for table in (*shown, _reasons(report, most_fills)) if table.rows]


def as_lines(report: Report) -> Iterator[str]:
    yield subject(report)
    yield from (f"\nWarning: {text}" for text in warnings(report))
    yield ""
    if not report.fills:
        yield f"{nothing_traded(report)}\n"
    yield from _aligned(["", ">"], headline(report))
    for table in tables(report, FILLS_IN_TERMINAL):
        yield f"\n{table.title}"
        yield from (f"  {line}" for line in _aligned(table.columns, [table.names, *table.rows]))
        if table.remark:
            yield f"  {table.remark}"
    yield ""
    yield from (f"Note: {text}" for text in footnotes(report))


def _aligned(columns: list[str], rows: Iterable[Iterable[str]]) -> list[str]:
    sides = ["right" if column.startswith(">") else "left" for column in columns]
    return tabulate(rows, tablefmt="plain", colalign=sides, disable_numparse=True).split("\n")


def _not_in_journal(report: Report) -> list[Trade]:
    fills = (fill for fill in report.fills + report.other_markets if fill.client is None)
    return sorted(fills, key=lambda fill: fill.time_ms)


def _totals(by: str, groups: dict[str, Totals]) -> Table:
    columns = [by, ">Realised", ">Closed PnL", ">Fees", ">Funding", ">Volume", ">Fills"]
    rows = []
    for name, sums in groups.items():
        parts = sums.closed_pnl_usd, sums.fees_usd, sums.funding_usd, sums.volume_usd
        rows.append([name, usd(sums.profit_usd), *map(usd, parts), str(sums.fill_count)])
    return Table(f"By {by.lower()}, in USD", columns, rows)


def _positions(report: Report) -> Table:
    rows = [
        [held.market, plain(held.size), usd(held.value_usd), usd(held.unrealised_usd)]
        for held in report.positions
    ]
    return Table("Open positions", ["Market", ">Size", ">Value", ">Unrealised PnL"], rows)


def _fills(title: str, fills: list[Trade], most: int) -> Table:
    rows = [
        [
            iso_time(fill.time_ms),
            f"{fill.side} {plain(fill.size)} {fill.market} at {plain(fill.price)}",
            fill.direction,
            usd(fill.closed_pnl_usd),
            usd(fill.fee_usd),
            _origin(fill),
        ]
        for fill in fills[-most:]
    ]
    remark = f"These are the newest {most} of {len(fills):,}; --json lists all."
    columns = ["Time", "Trade", "Kind", ">Closed PnL", ">Fee", "From"]
    return Table(title, columns, rows, remark if len(fills) > most else "")


def _origin(fill: Trade) -> str:
    return f"{fill.cause}, for {fill.client}" if fill.cause else fill.client or f"order {fill.oid}"


def _reasons(report: Report, most: int) -> Table:
    """One row for each request that has a reason and a fill, at its first fill."""
    first: dict[int | None, list[str]] = {}
    for fill in report.fills:
        if fill.reason and fill.entry not in first:
            texts = iso_time(fill.time_ms), f"{fill.side} {fill.market}", str(fill.client)
            first[fill.entry] = [*map(printable, texts), shown_reason(fill.reason)]
    remark = "These are the clients' own words, which nothing has checked."
    if len(first) > most:
        remark += f" They are the newest {most} of {len(first):,}; --json lists all."
    rows = list(first.values())[-most:]
    return Table("Reasons for the trades", ["Time", "Trade", "From", "Reason"], rows, remark)


def _limits(report: Report) -> Table:
    rows = []
    for flag, approach in report.limits.items():
        use, show = approach.nearest, LIMITS[NAME_OF_FLAG[flag]].show
        amounts = show(round(use.used, 2)), show(use.limit)
        when = iso_time(use.time_ms) if use.entry else day_of(use.time_ms)
        rows.append([flag, percent(use), *amounts, use.source, when])
    columns = ["Limit", ">Share", ">Used", ">Of", "Set by", "Time"]
    return Table("Nearest approach to each limit", columns, rows)


def _refusals(report: Report) -> Table:
    ranked = sorted(report.refusals.items(), key=lambda item: -item[1].count)
    rows = [[rule, str(r.count), iso_time(r.last_ms), r.last_message] for rule, r in ranked]
    return Table("Refusals by rule", ["Rule", ">Count", "Last", "Its message"], rows)
