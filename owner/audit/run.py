"""An audit from start to end. Its report also says what it could not check."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from account.shapes import Agent, Fill, LedgerUpdate
from agentkey.home import Home
from agentkey.known_trades import known_through
from journal.entries import MandateEntry, Row
from journal.file import SPARE_LEDGER
from journal.reading import exported_rows, find_ledger, stored_rows
from mandate.actions import CLOID_PREFIX
from mandate.errors import MandateError
from mandate.ethereum import Address, parse_address
from mandate.terms import iso_time
from mandate.verification import Mandate, verify_document
from owner.audit.account import check_agents, check_money, note_other_accounts
from owner.audit.chain import read_entry
from owner.audit.limits import check_limits
from owner.audit.mandates import HANDOVER_MS, Mandates
from owner.audit.matching import Matching
from owner.audit.replay import Replay
from owner.audit.report import Period, Report
from owner.context import Context, read_at_venue
from owner.handover import read_document, trusted_owner
from owner.outside_trades import known_orders
from venue.account import read_agents, read_fills, read_ledger_updates, read_sub_accounts
from venue.catalog import read_dexes
from venue.choice import url_to_look_at
from venue.client import Venue
from venue.history import History, about_crowded, read_history

Rows = Callable[[], Iterator[Row]]
_UNMATCHED = "so an order sent around the guardian shows only if it passed a limit"


@dataclass(frozen=True, slots=True)
class Evidence:
    histories: dict[str, History]  # For each account that a mandate names.
    money: dict[str, list[LedgerUpdate]]  # For those and the owner's, which the key also reaches.
    agents: list[Agent]
    elsewhere: dict[str, list[Fill]]  # The fills of each other account that the key can trade.

    @property
    def read_at_ms(self) -> int:
        return max(history.read_at_ms for history in self.histories.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditOptions:
    files: tuple[Path, ...]  # Exported mandates.
    journal: Path | None
    owner: str | None
    since: int | None  # In unix milliseconds, like `until`.
    until: int | None
    known_agent: tuple[str, ...]
    offline: bool


def run_audit(context: Context, options: AuditOptions) -> tuple[Report, Mandates, str | None]:
    """The report, the mandates that it judged by, and the URL of the venue if one was asked."""
    trusted, home = trusted_owner(context, options.owner), context.home
    agents = [parse_address(address.strip()) for address in options.known_agent]
    if from_home := not (options.files or options.journal):
        mandates, rows = Mandates(trusted, _home_mandates(home, trusted)), _home_rows(home)
        agents += [grant.mandate.terms.agent for grant in [home.pending()] if grant]
    else:
        mandates = Mandates(trusted, (_read_mandate(file, trusted) for file in options.files))
        rows = _file_rows(options.journal) if options.journal else None
    if rows:
        learn_mandates(mandates, rows())
    elif options.offline:
        raise MandateError("usage", "--offline needs a journal")
    since_ms = min(mandates.by_nonce) if options.since is None else max(options.since, 0)
    period = Period(since_ms, 2**63 if options.until is None else options.until)
    if period.until_ms < since_ms:
        raise MandateError("usage", f"--until is before the period starts, at {iso_time(since_ms)}")
    url = evidence = None
    if not options.offline:
        url = _venue_url(context, mandates)
        evidence = read_at_venue(context, url, read_evidence, mandates, period.since_ms)
        if options.since is not None and period.since_ms > evidence.read_at_ms:
            raise MandateError(
                "usage", f"--since is after the venue's time, {iso_time(evidence.read_at_ms)}"
            )
    known = known_orders(rows(), known_through(home) if from_home else None) if rows else set()
    report = _check(mandates, rows() if rows else None, evidence, period, agents, known)
    if from_home:
        text = "This read the home, on the guardian's own computer. Exports checked elsewhere prove"
        report.note("same-computer", f"{text} more.")
        if home.has(SPARE_LEDGER):
            text = f"Exits sent while the ledger was unusable are in {SPARE_LEDGER}, and were not"
            report.note("spare-ledger", f"{text} read.")
    return report, mandates, url


async def read_evidence(venue: Venue, mandates: Mandates, since_ms: int) -> Evidence:
    named = {"", *mandates.markets.dexes()}
    dexes = [dex for dex in await read_dexes(venue) if dex in named]
    accounts, owner = mandates.accounts, mandates.owner.lower()
    reached = [owner, *(sub.lower() for sub in await read_sub_accounts(venue, owner))]
    return Evidence(
        {account: await read_history(venue, account, dexes, since_ms) for account in accounts},
        {
            account: await read_ledger_updates(venue, account, since_ms)
            for account in dict.fromkeys([*accounts, owner])
        },
        await read_agents(venue, owner),
        {user: await read_fills(venue, user, since_ms) for user in reached if user not in accounts},
    )


def _read_mandate(file: Path, owner: Address) -> Mandate:
    try:
        return verify_document(read_document(file), owner)
    except MandateError as error:
        hint = "a journal goes after --journal" if file.suffix == ".jsonl" else error.hint
        raise MandateError(error.code, f"{file}: {error.message}", hint) from None


def _home_mandates(home: Home, owner: Address) -> list[Mandate]:
    """Verified again, since --owner may not be the one that the home names."""
    held = [*home.archive(), home.require_current().mandate]
    return [verify_document(mandate.to_json(), owner) for mandate in held]


def _home_rows(home: Home) -> Rows | None:
    return partial(stored_rows, path) if (path := find_ledger(home)) else None


def _file_rows(path: Path) -> Rows:
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise MandateError("usage", "--journal must name a file, since it is read twice")
    return lambda: exported_rows(path)


def _venue_url(context: Context, mandates: Mandates) -> str:
    """A home that happens to be here must not send another owner's audit to its own venue."""
    identity = None if context.named_url else context.home.find_identity()
    ours = identity and (identity.owner, identity.network) == (mandates.owner, mandates.network)
    return url_to_look_at(context.named_url, identity if ours else None, mandates.network)


def learn_mandates(mandates: Mandates, rows: Iterable[Row]) -> None:
    """Adds the journal's authentic mandates, which say what to ask the venue about.

    Faults are left for `_check` to report, unless they leave no mandate at all.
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


def _check(
    mandates: Mandates,
    rows: Iterable[Row] | None,
    evidence: Evidence | None,
    period: Period,
    other_agents: Collection[str] = (),
    known: Collection[int] = (),
) -> Report:
    """Read `evidence` before `rows`: a running guardian records an order before it sends it."""
    report = Report()
    matching = Matching(evidence.histories if evidence else {}, period, report, known)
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
    _note_known_trades(matching, period, report)
    note_other_accounts(evidence.elsewhere, period, report)
    _note_blind_spots(report)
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
    crowded = sorted({ms for history in histories for ms in history.crowded_ms if ms in period})
    report.covered = not (short or crowded)
    if crowded:
        text = "Any more were not compared, nor older fills that they pushed out of its history."
        report.note("fills-unread", f"{about_crowded(crowded)} {text}")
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


def _note_known_trades(matching: Matching, period: Period, report: Report) -> None:
    """Whoever can write the journal can record a trade as known, so they are never left unsaid."""
    if known := [p for p in matching.orders if p.is_known and p.seen_ms in period]:
        usd = sum(fill.px * fill.sz for placed in known for fill in placed.fills)
        text = f"Outside orders that `mandate unfreeze` recorded as known to you: {len(known)},"
        report.note("known-trades", f"{text} which traded {usd:.2f} USD. They are not findings.")


def _note_blind_spots(report: Report) -> None:
    text = "The venue does not say who signed, so the owner's own trades cannot be told from a"
    report.note("own-trades", f"{text} thief's.")
    text = "The venue keeps no record of marks, leverage settings or who cancelled, and lists"
    report.note("not-recorded", f"{text} neither the unnamed agent nor removed ones.")
