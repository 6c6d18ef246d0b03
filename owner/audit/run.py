"""An audit from start to end, with what it has to admit that it did not see."""

from collections.abc import Collection, Iterable

from guardian.journal.entries import MandateEntry
from guardian.journal.reading import Row
from mandate.actions import CLOID_PREFIX
from mandate.errors import MandateError
from mandate.terms import iso_time
from mandate.verification import verify_document
from owner.audit.account import check_agents, check_money
from owner.audit.chain import read_entry
from owner.audit.evidence import Evidence
from owner.audit.limits import check_limits
from owner.audit.mandates import HANDOVER_MS, Mandates
from owner.audit.matching import Matching
from owner.audit.replay import Replay
from owner.audit.report import Period, Report

_UNMATCHED = "so an order sent around the guardian shows only if it passed a limit"


def learn_mandates(mandates: Mandates, rows: Iterable[Row]) -> None:
    """Adds the journal's authentic mandates, which say what to ask the venue about.

    Faults are left for `audit` to report, unless they leave no mandate at all.
    """
    fault = MandateError("no-mandate", "the journal holds no mandate", "name an exported mandate")
    try:
        for row in rows:
            if b'"document"' in row[2] and isinstance(entry := read_entry(row), MandateEntry):
                try:
                    mandates.add(verify_document(entry.document, mandates.owner))
                except MandateError as error:
                    message = f"journal entry {row[0]}: {error.message}"
                    fault = MandateError(error.code, message, error.hint)
    except MandateError as error:
        fault = error
    if not mandates.by_nonce:
        raise fault


def audit(
    mandates: Mandates,
    rows: Iterable[Row] | None,
    evidence: Evidence | None,
    period: Period,
    other_agents: Collection[str] = (),
) -> Report:
    """Read `evidence` before `rows`: a running guardian records an order before it sends it."""
    report = Report()
    matching = Matching(evidence.histories if evidence else {}, period, report)
    if rows is None:
        text = "With no journal, no chain, verdict or anchor was checked and no order was matched,"
        report.note("no-journal", f"{text} {_UNMATCHED}.")
    else:
        replay = Replay(mandates, matching, report)
        replay.run(rows)
        if replay.chain.whole:
            matching.report_leftovers(replay.chain.end_ms)
            _note_late_mandates(mandates, report)
        else:
            text = "The journal is not whole. Its counts were not all checked, nor what it lacks,"
            report.note("partial-journal", f"{text} {_UNMATCHED}.")
    if evidence is None:
        text = "The venue was not asked, so a journal that was rebuilt or cut short can pass."
        report.note("offline", text)
        return report
    check_limits(matching.orders, mandates, period, report)
    check_money(evidence.money, period, report)
    check_agents(evidence.agents, [*other_agents, *(terms.agent for terms in mandates)], report)
    _note_reach(evidence, matching, period, report)
    _note_blind_spots(mandates, report)
    return report


def _note_late_mandates(mandates: Mandates, report: Report) -> None:
    newest = max(mandates.by_nonce)
    if newest not in mandates.adopted_ms:
        report.note("mandate-not-adopted", f"The guardian never took up mandate {newest}.")
    for nonce, at_ms in list(mandates.adopted_ms.items())[1:]:
        if at_ms > nonce + HANDOVER_MS:
            text = f"Mandate {nonce}, drafted at {iso_time(nonce)}, replaced the one before it"
            report.note("mandate-adopted-late", f"{text} only at {iso_time(at_ms)}.")


def _note_reach(evidence: Evidence, matching: Matching, period: Period, report: Report) -> None:
    histories = evidence.histories.values()
    report.period = Period(period.since_ms, min(period.until_ms, evidence.read_at_ms))
    report.orders = sum(placed.seen_ms in period for placed in matching.orders)
    report.fills = sum(fill.time in period for placed in matching.orders for fill in placed.fills)
    starts = {
        "orders": max(history.orders_from_ms for history in histories),
        "fills": max(history.fills_from_ms for history in histories),
    }
    short = [f"{what} from {iso_time(ms)}" for what, ms in starts.items() if ms > period.since_ms]
    report.covered = not short
    if short:
        text = f"The venue's history is too short for the period: it has {' and '.join(short)}."
        report.note(
            "history-too-short", f"{text} Earlier ones were not compared; audit more often."
        )
    earlier = (placed for placed in matching.orders if placed.seen_ms < period.since_ms)
    if any(p.entry is None and (p.cloid or "").startswith(CLOID_PREFIX) for p in earlier):
        text = (
            "A guardian also traded before the period. Give its mandates and journal to see that."
        )
        report.note("earlier-orders", text)


def _note_blind_spots(mandates: Mandates, report: Report) -> None:
    text = "The venue does not say who signed, so the owner's own trades cannot be told from a"
    report.note("own-trades", f"{text} thief's.")
    text = "The venue keeps no record of marks, leverage settings or who cancelled, and lists"
    report.note("not-recorded", f"{text} neither the unnamed agent nor removed ones.")
    text = f"Orders were read for {', '.join(mandates.accounts)} only. The key can also trade"
    report.note("other-accounts", f"{text} the owner's other accounts.")
