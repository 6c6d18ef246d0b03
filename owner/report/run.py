"""A report from start to end. It needs no password and no running guardian."""

from collections.abc import Collection
from pathlib import Path

from agentkey.clients import GUARDIAN, require_client
from agentkey.home import Home
from journal.file import SPARE_LEDGER
from journal.reading import heading_of, ledger_path, stored_rows
from journal.saved import HANDED_OVER
from mandate.errors import MandateError
from mandate.terms import spell_time
from owner.audit import report as audit
from owner.audit.mandates import Mandates
from owner.audit.matching import Matching
from owner.context import Context, read_at_venue
from owner.report.activity import Activity, senders_of
from owner.report.books import Books, read_books
from owner.report.loss_floors import add_loss_floors, fresh_counts
from owner.report.money import add_money, add_positions
from owner.report.result import Report, Sender
from venue.choice import url_to_look_at
from venue.history import FILLS_KEPT, about_crowded


def run_report(
    context: Context, since_ms: int | None, until_ms: int | None, client: str | None
) -> Report:
    """From `since_ms`, or else the first mandate, up to but not including `until_ms`."""
    home = context.home
    identity, held = home.identity(), home.archive() or [home.require_current().mandate]
    mandates, ledger = Mandates(identity.owner, held), _find_ledger(home)
    if client is not None and client != GUARDIAN:
        rows = stored_rows(ledger) if ledger else ()
        if all(heading_of(row).client != client for row in rows):  # It may have been removed.
            require_client(home, client)
    if since_ms is None:
        # A mandate's time may come from a clock that was ahead of the venue's.
        first = next(stored_rows(ledger), None) if ledger else None
        since_ms = min([*mandates.by_nonce, *([heading_of(first).at_ms] if first else [])])
    since_ms = max(since_ms, 0)
    if until_ms is not None and until_ms <= since_ms:
        message = f"--until must be after the period's start, {spell_time(since_ms)}"
        raise MandateError("usage", f"{message}; a date means 00:00 UTC of that day")
    url = url_to_look_at(context.named_url, identity, identity.network)
    # The venue comes first: a running guardian records an order before it sends it.
    books = read_at_venue(context, url, read_books, mandates, since_ms)
    # A count that was handed over began on another computer, at a time that is not known here.
    fresh_ms = {identity.fresh_nonce, 0 if home.has(HANDED_OVER) else min(mandates.by_nonce)} - {0}
    report = build_report(mandates, books, ledger, since_ms, until_ms, client, fresh_ms)
    if home.has(SPARE_LEDGER):
        text = f"Exits sent while the ledger was unusable are in {SPARE_LEDGER}."
        report.notes["spare-ledger"] = f"{text} Here they show as not in the journal."
    return report


def build_report(
    mandates: Mandates,
    books: dict[str, Books],
    ledger: Path | None,
    since_ms: int,
    until_ms: int | None,
    client: str | None,
    fresh_ms: Collection[int] = (),
) -> Report:
    """`fresh_ms` are the times at which the home says that a count of the loss began afresh."""
    histories = {account: book.history for account, book in books.items()}
    now_ms = max(history.read_at_ms for history in histories.values())
    if since_ms > now_ms:
        raise MandateError("usage", f"--since is after the venue's time, {spell_time(now_ms)}")
    has_ended = until_ms is not None and until_ms <= now_ms
    report = Report(
        accounts=mandates.accounts,
        network=mandates.network,
        client=client,
        since_ms=since_ms,
        until_ms=until_ms if until_ms and has_ended else now_ms + 1,
        history_from_ms=max(since_ms, *(history.fills_from_ms for history in histories.values())),
    )
    crowded_ms = {at_ms for history in histories.values() for at_ms in history.crowded_ms}
    report.crowded_ms = sorted(at_ms for at_ms in crowded_ms if at_ms < report.until_ms)
    # Of the audit's matching, only the pairs are used. Its findings are for `mandate audit`.
    matching = Matching(histories, audit.Period(0, 0), audit.Report())
    senders: dict[int, Sender] = {}
    if ledger:
        (activity := Activity(report, mandates, matching)).read(stored_rows(ledger))
        fresh_ms = {*fresh_ms, *activity.lost_ms, *fresh_counts(list(mandates), activity.began_ms)}
        senders = senders_of(ledger, {p.entry for p in matching.orders if p.entry and p.fills})
    else:
        report.notes["no-journal"] = "No guardian has run in this home, so there is no journal."
    add_money(report, books, matching.orders, senders, list(mandates))
    if client is None:
        add_loss_floors(report, list(mandates), fresh_ms)
        if not has_ended:
            add_positions(report, books, list(mandates))
    if report.crowded_ms:
        report.notes["fills-unread"] = (
            f"{about_crowded(report.crowded_ms)} Any more are missing from every amount, and so"
            " are older fills that the venue has dropped to make room for them."
        )
    report.notes = _explanations(report) | report.notes
    return report


def _find_ledger(home: Home) -> Path | None:
    try:
        return ledger_path(home)
    except MandateError:  # No guardian has run here.
        return None


def _explanations(report: Report) -> dict[str, str]:
    reach = f"The venue keeps an account's newest {FILLS_KEPT:,} fills."
    if report.history_from_ms > report.since_ms:
        reach += (
            f" They reach back only to {spell_time(report.history_from_ms)}, so every amount"
            " starts there. Refusals and limits cover the whole period."
        )
    elif not report.crowded_ms:
        reach += " They reach back over this whole period."
    profit = "Profit is closed PnL, less fees, plus funding, in the markets that a mandate listed."
    if report.client is not None:
        profit = (
            "Profit is the closed PnL of this client's fills, less their fees. Funding and"
            " unrealised PnL belong to the account's positions, so they are left out."
        )
    elif report.unrealised_usd is None:
        profit += " Unrealised PnL is left out, since the venue has no record of its past values."
    else:
        profit += (
            " The total adds the unrealised PnL of the open positions, as the loss limits do. A"
            " position that was opened before the period counts from its entry price."
        )
    return {
        "profit": profit,
        "history": reach,
        "clients": "Closed PnL goes to the client whose order closed the position.",
        "limits": (
            "A limit's use is read when a request is judged, so a loss or a position may have"
            " been larger between two requests."
        ),
    }
