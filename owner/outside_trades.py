"""The outside trades as the owner meets them: in `status`, in `unfreeze` and in the audit."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from agentkey.home import FROZEN, Home
from agentkey.known_trades import know_through, known_through
from agentkey.sharing import share_markets
from guardian.control import ask_guardian
from guardian.outside.record import FACT, TRADE_EVENT, KnownOrders, Record, Unknown
from journal.entries import EventEntry, Row, entry_of
from journal.reader import open_journal
from journal.reading import ledger_path, stored_rows
from mandate.errors import MandateError, printable
from mandate.markets import Markets
from owner.ceremony.checks import local_ms
from owner.status.counts import read_carried

_MARK = f'"event":"{TRADE_EVENT}'.encode()  # The name of the other event begins with it too.


def read_unknown(home: Home) -> Unknown | None:
    """The outside trades that the owner has not been shown by `unfreeze`."""
    if not home.identity().ledger_id:
        return None
    with open_journal(ledger_path(home)) as journal:
        record = journal.load(FACT, Record)
    unknown = record.unknown if record else None
    return unknown if unknown and unknown.newest_hash != known_through(home) else None


def unfreeze_home(home: Home) -> tuple[list[str], dict[str, str] | None]:
    """The outside trades, and by its code what still stops openings if a guardian answered."""
    _ask_stoppages(home)  # A guardian saves its journal before it answers.
    return lift_freeze(home), _ask_stoppages(home)


def _ask_stoppages(home: Home) -> dict[str, str] | None:
    with suppress(MandateError, OSError):
        if running := ask_guardian(home, {"command": "status"}):
            return dict(running["stoppages"])
    return None


def lift_freeze(home: Home) -> list[str]:
    """Records that the owner knows of the outside trades, unfreezes, and returns those trades."""
    trades, newest_hash = [], None
    with suppress(MandateError):  # With a damaged ledger nothing opens, frozen or not.
        if unknown := read_unknown(home):
            for row in stored_rows(ledger_path(home), after=unknown.oldest_seq - 1):
                entry = entry_of(row) if _MARK in row[2] else None
                if isinstance(entry, EventEntry) and entry.event == TRADE_EVENT:
                    trades.append(printable(entry.detail or "", 400))
                    newest_hash = row[1].hex()
    if newest_hash:  # Without this, the guardian would freeze the home again.
        know_through(home, newest_hash)
    home.remove(FROZEN)
    return trades


def share_counted_markets(home: Home) -> Markets:
    markets = home.require_current().mandate.terms.limits.markets
    if carried := read_carried(home, local_ms()):
        markets |= carried.markets
    share_markets(home, markets)
    return markets


def spell(trades: list[str], shared: Markets | None) -> Iterator[str]:
    """What `unfreeze` says of the trades that are now known, and the markets that it shared."""
    if trades:
        yield "The guardian did not send these trades:"
        yield from (f"  {trade}" for trade in trades)
        yield (
            "They are now recorded as known to you, so alerts and the audit no longer raise them."
            " If one was neither yours nor the venue's, the key is stolen: run `mandate revoke`."
        )
    if shared is not None:
        yield (
            f"You now share {shared} with the agent. Your trades there freeze nothing and count"
            " towards its limits, and a close-out closes your part of a position too."
            " `mandate policy stop-sharing` ends that."
        )


def known_orders(rows: Iterable[Row], through: str | None) -> set[int]:
    """The oids that the owner knows of. The journal may not record `through` yet."""
    known = KnownOrders()
    with suppress(MandateError):  # The audit reports the fault, and the rest stays unknown.
        for row in rows:
            if _MARK in row[2]:
                known.take(entry_of(row))
                if row[1].hex() == through:
                    known.know_all()
    return known.oids
