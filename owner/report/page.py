"""A report as one HTML file, with no script and no outside request."""

from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from owner.report.plots import add, plot_profit, plot_use
from owner.report.result import Report
from owner.report.tables import REASON, Table, footnotes, headline, subject, tables, warnings

FILLS_IN_PAGE = 500
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def as_html(report: Report) -> bytes:
    page = Element("html", lang="en")
    head, body = add(page, "head"), add(page, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", content=_POLICY).set("http-equiv", "Content-Security-Policy")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "link", rel="icon", href="data:,")  # Or a browser would ask for /favicon.ico.
    add(head, "title", "Trading report")
    add(head, "style", files("owner.report").joinpath("page.css").read_text())
    add(body, "h1", "Trading report")
    add(body, "p", subject(report), "quiet")
    for text in warnings(report):
        add(body, "p", text, "warning")
    figures = add(body, "dl")
    for name, amount in headline(report):
        figure = add(figures, "div")
        add(figure, "dt", name)
        add(figure, "dd", amount)
    for text in footnotes(report):
        add(body, "p", text, "quiet")
    add(body, "h2", "Profit against the loss limits")
    plot_profit(body, report)
    if report.limits:
        add(body, "h2", "Each day's highest use of each limit")
        plots = add(body, "div", css="uses")
        for flag, approach in report.limits.items():
            plot_use(plots, report, flag, approach)
    for table in tables(report, FILLS_IN_PAGE):
        _add_table(body, table)
    return b"<!doctype html>\n" + tostring(page, "unicode", method="html").encode()


def _add_table(body: Element, table: Table) -> None:
    add(body, "h2", table.title)
    if table.remark:
        add(body, "p", table.remark, "quiet")
    element = add(add(body, "div", css="scrolls", tabindex="0"), "table")
    styles = [
        "number" if column.startswith(">") else "prose" * (column == REASON)
        for column in table.columns
    ]
    names = [column.removeprefix(">") for column in table.columns]
    for tag, cells in (("th", names), *(("td", row) for row in table.rows)):
        line = add(element, "tr")
        for cell, css in zip(cells, styles, strict=True):
            add(line, tag, cell, css)
