"""A report as one HTML file, with no script and no outside request."""

from decimal import Decimal
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mandate.terms import DAY_MS, spell_time
from owner.report import tables
from owner.report.result import ZERO, Report

FILLS_IN_PAGE = 500
SIZE = 1000  # Of both axes of a plot. The style sheet stretches it to the room that it has.


def as_html(report: Report) -> bytes:
    pages = Environment(
        loader=PackageLoader("owner.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = pages.get_template("page.html").render(
        report=report,
        words=tables,
        tables=tables.tables(report, FILLS_IN_PAGE),
        spell_time=spell_time,
        size=SIZE,
        first_day=report.since_ms // DAY_MS,
        last_day=(report.until_ms - 1) // DAY_MS,
        day_ms=DAY_MS,
        profit=_profit_plot(report),
    )
    return page.encode()


def _profit_plot(report: Report) -> dict[str, Any]:
    levels = [ZERO, *(y for _, y in report.profit_curve), *(f.usd for f in report.loss_floors)]
    low, high = min(levels), max(levels)
    start_ms, span_ms = report.history_from_ms, max(report.until_ms - report.history_from_ms, 1)

    def x(time_ms: int) -> int:
        return (time_ms - start_ms) * SIZE // span_ms

    def y(amount: Decimal) -> int:
        return round((high - amount) / (high - low) * SIZE) if high > low else SIZE // 2

    return {"x": x, "y": y, "low": low, "high": high}
