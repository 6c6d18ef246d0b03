"""Writes the manual's tables of rules and of conditions: `python -m tests.docs.tables`."""

import re

from account.conditions import TABLE
from mandate import Rule
from mandate.rules import FOR_EXITS
from tests.support.outside import PROJECT


def rule_rows(old_rows):
    """The last column is written by hand in the page, and is kept."""
    meanings = {cells[0]: cells[-1] for cells in old_rows}
    for_exits = {rule.__name__.replace("_", "-") for rule in FOR_EXITS}
    for rule in Rule:
        applies_to = "All" if rule in for_exits else "Openings"
        yield f"`{rule}`", applies_to, meanings.get(f"`{rule}`", "")


def condition_rows(_old_rows):
    for code, row in TABLE.items():
        yield f"`{code}`", row.level, row.title[0].upper() + row.title[1:]


TABLES = {
    "docs/limits.md": ("| Rule | Applies to | Refused when |", rule_rows),
    "docs/alerts.md": ("| Code | Level | Title |", condition_rows),
}


def up_to_date(page):
    """The page's text as it should be."""
    heading, make_rows = TABLES[page]
    text = (PROJECT / page).read_text()
    table = re.search(rf"{re.escape(heading)}\n[-|]+\n((?:\|.*\n)*)", text)
    old_rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in table[1].splitlines()]
    rows = "".join(f"| {' | '.join(cells)} |\n" for cells in make_rows(old_rows))
    return text[: table.start(1)] + rows + text[table.end(1) :]


if __name__ == "__main__":
    for page in TABLES:
        (PROJECT / page).write_text(up_to_date(page))
