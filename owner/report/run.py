"""A report from start to end. It needs no password and no running guardian."""

from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

from agentkey.clients import require_client
from journal.counts import HANDED_OVER
from journal.entries import heading_of
from journal.file import SPARE_LEDGER
from journal.reader import open_journal
from journal.reading import find_ledger, stored_rows
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.senders import GUARDIAN
from mandate.terms import spell_time
from mandate.verification import Mandate
from owner.audit import report as audit
from owner.audit.mandates import Mandates
from owner.audit.matching import Matching
from owner.context import Context, read_at_venue
from owner.report.activity import Activity, sender_of
from owner.report.loss_floors import about_loss_limits, add_loss_floors, fresh_counts, profit_at
from owner.report.money import Allowed, add_money, add_profit
from owner.report.result import Report
from venue.catalog import read_dexes
from venue.choice import url_to_look_at
from venue.client import Venue
from venue.history import FILLS_KEPT, Books, about_crowded, read_books, with_prices


def run_report(
    context: Context, since_ms: int | None, until_ms: int | None, client: str | None
) -> Report:
    """From `since_ms`, or else the first mandate, up to but not including `until_ms`."""
    home = context.home
    identity, held = home.identity(), home.archive() or [home.require_current().mandate]
    mandates, ledger = Mandates(identity.owner, held), find_ledger(home)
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
    books = read_at_venue(context, url, read_all_books, mandates, since_ms, until_ms)
    # A count that was handed over began on another computer, at a time that is not known here.
    fresh_ms = {identity.fresh_nonce, 0 if home.has(HANDED_OVER) else min(mandates.by_nonce)} - {0}
    report = build_report(mandates, books, ledger, since_ms, until_ms, client, fresh_ms)
    if home.has(SPARE_LEDGER):
        text = f"Exits sent while the ledger was unusable are in {SPARE_LEDGER}."
        report.notes["spare-ledger"] = f"{text} Here they show as not in the journal."
    return report


def read_loss(context: Context, held: list[Mandate]) -> tuple[Decimal, Decimal]:
    """By the venue's history: the loss now, which is negative for a gain, and the worst one."""
    identity = context.home.identity()
    mandates = Mandates(identity.owner, held)
    first_ms = min(mandates.by_nonce)
    since_ms = identity.fresh_nonce or min(identity.imported_since_ms or first_ms, first_ms)
    url = url_to_look_at(context.named_url, identity, identity.network)
    books = read_at_venue(context, url, read_all_books, mandates, since_ms)
    # The journal is left out, since it does not know when the earlier mandates were taken up.
    report = build_report(mandates, books, None, since_ms, None, None)
    if report.history_from_ms > report.since_ms or report.crowded_ms:
        message = "the venue no longer has every fill since the count of the loss began"
        hint = "`mandate revoke` and then `mandate new` begin a new count"
        raise MandateError("loss-unknown", message, hint)
    rotations = [new.nonce for old, new in pairwise(mandates) if new.agent != old.agent]

    def loss_at(time_ms: int) -> Decimal:
        # A new key takes over a loss but no gain, so the highest profit at a rotation is its zero.
        zero = max(profit_at(report, at_ms) for at_ms in (0, *rotations) if at_ms <= time_ms)
        return zero - profit_at(report, time_ms)

    worst_usd = max((loss_at(at_ms) for at_ms, _ in report.profit_curve), default=Decimal(0))
    return loss_at(report.until_ms), worst_usd


async def read_all_books(
    venue: Venue, mandates: Mandates, since_ms: int, until_ms: int | None = None
) -> dict[str, Books]:
    """By account, for each that a mandate names."""
    dexes, found = mandates.markets.dexes().intersection(await read_dexes(venue)), {}
    for account in mandates.accounts:
        books = await read_books(venue, account, dexes, since_ms)
        found[account] = await with_prices(venue, books, mandates.markets, since_ms, until_ms)
    return found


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
        has_ended=has_ended,
        history_from_ms=max(since_ms, *(history.fills_from_ms for history in histories.values())),
    )
    crowded_ms = {at_ms for history in histories.values() for at_ms in history.crowded_ms}
    report.crowded_ms = sorted(at_ms for at_ms in crowded_ms if at_ms < report.until_ms)
    # Of the audit's matching, only the pairs are used. Its findings are for `mandate audit`.
    matching = Matching(histories, audit.Period(0, 0), audit.Report())
    activity, senders = Activity(report, mandates, matching), {}
    if ledger:
        with open_journal(ledger) as journal:
            activity.read(journal)
            filled = {placed.entry for placed in matching.orders if placed.entry and placed.fills}
            senders = {seq: sender_of(journal.record_at(seq).request) for seq in filled}
    else:
        report.notes["no-journal"] = "No guardian has run in this home, so there is no journal."
    changes = []
    for account, book in books.items():
        orders = [placed for placed in matching.orders if placed.account == account]
        allowed = _allowed(mandates, account)
        changes += add_money(report, book, allowed, orders, senders, activity.earlier_openers)
    add_profit(report, changes)
    if client is None:
        fresh_ms = {*fresh_ms, *fresh_counts(list(mandates), activity.began_ms)}
        add_loss_floors(report, list(mandates), fresh_ms)
    if fired := [fill.time_ms for fill in report.fills if fill.cause == "backstop"]:
        report.notes["backstop"] = (
            "A stop that the guardian kept at the venue to hold the loss limit fired at"
            f" {spell_time(fired[-1])}."
        )
    report.notes["loss-limits"] = about_loss_limits(report, list(mandates))
    if report.crowded_ms:
        report.notes["fills-unread"] = (
            f"{about_crowded(report.crowded_ms)} Any more are missing from every amount, and so"
            " are older fills that the venue has dropped to make room for them."
        )
    report.notes = _explanations(report) | report.notes
    return report


def _allowed(mandates: Mandates, account: str) -> Allowed:
    """The first mandate covers all earlier time. A later one begins when a guardian took it up."""
    found: Allowed = []
    # The journal's first mandate may have been in force before it, in another home or ledger.
    adopted_ms = dict(sorted(mandates.adopted_ms.items())[1:])
    for terms in mandates:
        at_ms = adopted_ms.get(terms.nonce, terms.nonce) if found else 0
        is_its_own = terms.account.lower() == account
        found.append((at_ms, terms.limits.markets if is_its_own else Markets()))
    return found


def _explanations(report: Report) -> dict[str, str]:
    reach = f"The venue keeps an account's newest {FILLS_KEPT:,} fills."
    if report.history_from_ms > report.since_ms:
        reach += (
            f" They reach back only to {spell_time(report.history_from_ms)}, so every amount"
            " starts there. Refusals and limits cover the whole period."
        )
    elif not report.crowded_ms:
        reach += " They reach back over this whole period."
    profit = (
        "Profit is closed PnL, less fees, plus funding, plus the change in unrealised PnL, in the"
        " agent's markets, as the loss limits count it. Past values come from the venue's candles"
        " and the account's fills, so the curve can miss a short dip."
    )
    if report.client is not None:
        profit = (
            "Realised profit is the closed PnL of this client's fills, less their fees. Funding and"
            " unrealised PnL belong to the account's positions, so they are left out."
        )
    return {
        "profit": profit,
        "history": reach,
        "clients": (
            "Closed PnL goes to the client whose order closed the position. What the guardian"
            " closed goes to the clients that had opened it."
        ),
        "limits": (
            "A loss is the worst that the guardian saw on a UTC day of the period. Other limits"
            " are read when a request is judged, so a position may have been larger in between."
        ),
    }
