"""The page's plots, as inline SVG. Labels stay outside it, so that they keep their size."""

from decimal import Decimal
from xml.etree.ElementTree import Element, SubElement

from mandate.terms import DAY_MS, spell_time
from owner.report.result import ZERO, Approach, Report
from owner.report.tables import percent, usd

SIZE = 1000  # Of both axes. The style sheet stretches a plot to the room that it has.


def add(parent: Element, tag: str, text: str = "", css: str = "", **attributes: str) -> Element:
    """All text enters the page here, and is escaped when the tree is written."""
    child = SubElement(parent, tag, attributes | ({"class": css} if css else {}))
    child.text = text
    return child


def plot_profit(parent: Element, report: Report) -> None:
    levels = [ZERO, *(y for _, y in report.profit_curve), *(f.usd for f in report.loss_floors)]
    low, high = min(levels), max(levels)
    start_ms, span_ms = report.history_from_ms, max(report.until_ms - report.history_from_ms, 1)

    def x(time_ms: int) -> int:
        return (time_ms - start_ms) * SIZE // span_ms

    def y(amount: Decimal) -> int:
        return round((high - amount) / (high - low) * SIZE) if high > low else SIZE // 2

    figure = add(parent, "figure", css="profit")
    add(figure, "div", f"{usd(high)} USD", "axis")
    svg = _svg(figure, f"Profit over time, ending at {usd(report.profit_usd)} USD")
    add(svg, "path", css="zero", d=f"M0 {y(ZERO)}H{SIZE}")
    for floor in report.loss_floors:
        add(svg, "path", css=floor.flag, d=f"M{x(floor.from_ms)} {y(floor.usd)}H{x(floor.to_ms)}")
    steps = "".join(f"H{x(time_ms)}V{y(amount)}" for time_ms, amount in report.profit_curve)
    add(svg, "path", css="curve", d=f"M0 {y(ZERO)}{steps}H{SIZE}")
    add(figure, "div", f"{usd(low)} USD", "axis")
    _ends(figure, spell_time(start_ms), spell_time(report.until_ms))
    legend = add(figure, "figcaption")
    add(legend, "span", "profit", "key curve")
    for flag in sorted({floor.flag for floor in report.loss_floors}):
        add(legend, "span", flag, f"key {flag}")
    text = "No loss limit applies to this curve."
    if report.loss_floors:
        text = "The limits also count unrealised PnL, which this curve leaves out."
    add(legend, "p", text)


def plot_use(parent: Element, report: Report, flag: str, approach: Approach) -> None:
    """A bar for each day, under a line at the limit."""
    first_day = report.since_ms // DAY_MS
    width = SIZE / ((report.until_ms - 1) // DAY_MS - first_day + 1)
    top = max(float(approach.nearest.share), 1)
    figure = add(parent, "figure", css="use")
    add(figure, "figcaption", f"{flag}: {percent(approach.nearest)} at most")
    svg = _svg(figure, f"Each day's highest use of {flag}")
    for day, use in approach.days.items():
        left = (use.time_ms // DAY_MS - first_day + 0.1) * width
        height = float(use.share) / top * SIZE
        box = {"x": left, "y": SIZE - height, "width": 0.8 * width, "height": height}
        place = {name: f"{value:.2f}" for name, value in box.items()}
        # Any other limit may be used in full without stopping the trading.
        is_reached = use.share >= 1 and flag.endswith("loss")
        bar = add(svg, "rect", "", "reached" if is_reached else "", **place)
        add(bar, "title", f"{day}: {percent(use)}")
    add(svg, "path", css="zero", d=f"M0 {SIZE}H{SIZE}")
    add(svg, "path", css="max-loss", d=f"M0 {SIZE - SIZE / top:.0f}H{SIZE}")
    _ends(figure, spell_time(report.since_ms)[:10], spell_time(report.until_ms - 1)[:10])


def _svg(parent: Element, label: str) -> Element:
    frame = {"viewBox": f"0 0 {SIZE} {SIZE}", "preserveAspectRatio": "none", "aria-label": label}
    return add(parent, "svg", "", "", role="img", **frame)


def _ends(parent: Element, left: str, right: str) -> None:
    row = add(parent, "div", css="axis ends")
    add(row, "span", left)
    add(row, "span", right)
