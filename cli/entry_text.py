"""A journal entry as one line for a person."""

import msgspec

from guardian.journal.entries import (
    AnswerEntry,
    EventEntry,
    MandateEntry,
    RequestEntry,
    UnjudgedEntry,
)
from guardian.journal.reading import Row, entry_of
from mandate.actions import UpdateLeverage, assets_of, changes_of, orders_of
from mandate.errors import printable
from mandate.terms import iso_time


def entry_line(row: Row) -> str:
    entry = entry_of(row)
    match entry:
        case RequestEntry():
            verdict = f"refused: {entry.refused}" if entry.refused else "approved"
            text = f"{entry.client}: {_asked(entry)}: {verdict}"
        case AnswerEntry():
            said = msgspec.json.encode(entry.answer.statuses() or entry.answer.response).decode()
            text = f"{entry.client}: #{entry.request_seq} {entry.outcome}: {said}"
        case UnjudgedEntry():
            text = f"{entry.client}: refused: {entry.code}: {entry.message}"
        case MandateEntry():
            text = f"mandate {entry.nonce}"
        case EventEntry():
            text = entry.event + (f": {entry.detail}" if entry.detail else "")
        case _:
            text = "the journal begins"
    return f"#{row[0]:<5} {iso_time(entry.at_ms)} {printable(text, 400)}"


def _asked(entry: RequestEntry) -> str:
    def name(asset: int) -> str:
        market = entry.situation.markets.get(asset)
        return market.name if market else f"asset {asset}"

    action, assets = entry.action, assets_of(entry.action)
    if isinstance(action, UpdateLeverage):
        return f"set {name(action.asset)} to {action.leverage}x"
    if not (orders := orders_of(action)):
        return f"cancel {len(assets)} in {', '.join(dict.fromkeys(map(name, assets)))}"
    first, verb = orders[0], "modify to " if changes_of(action) else ""
    text = f"{verb}{'buy' if first.is_buy else 'sell'} {first.size_text} {name(first.asset)}"
    text += f" at {first.price_text}" + " reduce-only" * first.reduce_only
    return text + (f" and {len(orders) - 1} more" if orders[1:] else "")
