"""Pairs the journal's orders with the venue's, one to one.

The venue's history is bounded, so it is kept in memory. The journal is read one entry at a time.
"""

from collections.abc import Collection, Iterator
from decimal import Decimal

from account.statuses import Status, statuses_of
from journal.entries import RequestEntry
from journal.records import Record
from mandate.actions import CLOID_PREFIX, Order, orders_of
from mandate.verdict import ACTION_LIFE_MS
from owner.audit.placed import CLOCK_SLACK_MS, Placed, follows_position, placed_orders
from owner.audit.report import Code, Period, Report
from venue.history import History


class Matching:
    def __init__(
        self,
        histories: dict[str, History],
        period: Period,
        report: Report,
        known: Collection[int] = (),
    ) -> None:
        """`known` are the oids of the outside orders that the owner knows of."""
        self._histories, self._period, self._report = histories, period, report
        self.orders = [
            placed
            for account, history in histories.items()
            for placed in placed_orders(account, history)
        ]
        for placed in self.orders:
            placed.is_known = placed.oid in known
        self._by_oid = {(placed.account, placed.oid): placed for placed in self.orders}
        self._by_cloid: dict[str, list[Placed]] = {}
        self._by_trigger: dict[Decimal | None, list[Placed]] = {}  # Those with no cloid.
        for placed in self.orders:
            if placed.cloid:
                self._by_cloid.setdefault(placed.cloid, []).append(placed)
            elif sent := placed.as_sent:
                self._by_trigger.setdefault(sent.trigger_px, []).append(placed)
        self._guesses: dict[Placed, tuple[int, RequestEntry, Order]] = {}  # Paired by cloid alone.
        self._senders: dict[str, int] = {}  # For the venue's cloids, the last entry that sent each.
        self._anchors: set[str] = set()  # The venue's cloids that derive from the journal's hashes.

    def confirm_anchor(self, cloid: str) -> bool:
        """Whether the venue has this cloid, which was derived from a hash of the journal."""
        if found := cloid in self._by_cloid:
            self._anchors.add(cloid)
        return found

    def take(self, record: Record) -> None:
        """An approved request, with its last answer if it has one.

        If the venue never answered, the guardian found the oid by its cloid. Other orders may
        share that cloid, so such an oid is not trusted.
        """
        seq, entry, answer = record.seq, record.request, record.answer
        orders, answered = orders_of(entry.action), answer and answer.outcome != "settled"
        statuses = [Status("unknown")] * len(orders)
        if answer and answer.outcome != "unknown":
            statuses = statuses_of(answer.answer, len(orders))
        for order, status in zip(orders, statuses, strict=True):
            if order.cloid in self._by_cloid:
                self._senders[order.cloid] = seq
            match status.raw:
                case {"resting": {"oid": int(oid)}} | {"filled": {"oid": int(oid)}} if answered:
                    self._take_named(seq, entry, order, oid)
                case {"error": _}:
                    self._take_rejected(entry, order)
                case _:
                    self._take_unnamed(seq, entry, order)

    def report_leftovers(self, journal_end_ms: int) -> None:
        """After a whole journal: what the venue has and the journal does not account for."""
        for placed in self.orders:
            if placed.seen_ms not in self._period or placed.turned_down or placed.is_known:
                continue
            cloid, oid = placed.cloid or "", placed.oid
            if placed.entry is None and (seq := self._senders.get(cloid)):
                message = f"{placed} has the cloid of entry {seq}, but is not the order recorded"
                self._report.find(Code.ORDER_DIFFERS, message, entry=seq, oid=oid)
            elif placed.entry is None:
                code = Code.UNRECORDED_ORDER if placed.row else Code.UNRECORDED_FILL
                self._report.find(code, _unrecorded(placed, journal_end_ms), oid=oid)
            elif (
                placed.judged_ms is not None
                and cloid.startswith(CLOID_PREFIX)
                and cloid not in self._anchors
                and placed is self._by_cloid[cloid][0]  # A modify may reuse an older one.
            ):
                message = f"no entry of this chain gives the cloid of {placed}"
                self._report.find(Code.ANCHOR_MISMATCH, message, entry=placed.entry, oid=oid)

    def _take_named(self, seq: int, entry: RequestEntry, order: Order, oid: int) -> None:
        if (placed := self._by_oid.get((entry.account, oid))) is None:
            if self._venue_must_have(entry):
                message = f"entry {seq} was answered with order {oid}, which the venue lacks"
                self._report.find(Code.ORDER_NOT_AT_VENUE, message, entry=seq, oid=oid)
            return
        if guess := self._guesses.pop(placed, None):
            self._take_unnamed(*guess)
            placed.entry = placed.judged_ms = None
        difference = _difference(placed, entry, order)
        if placed.entry is not None:
            code, message = Code.ORDER_DIFFERS, f"entries {placed.entry} and {seq} name {placed}"
        elif difference == "cloid" and (placed.cloid or "").startswith(CLOID_PREFIX):
            code = Code.ANCHOR_MISMATCH
            message = f"{placed} anchors another chain than the one that leads to entry {seq}"
        elif difference:
            code = Code.ORDER_DIFFERS
            message = f"the {difference} of {placed} is not as entry {seq} records it"
        else:
            placed.entry, placed.judged_ms, placed.turned_down = seq, entry.at_ms, False
            return
        placed.entry = seq
        if placed.seen_ms in self._period:
            self._report.find(code, message, entry=seq, oid=oid)

    def _take_unnamed(self, seq: int, entry: RequestEntry, order: Order) -> None:
        if placed := next(self._alike(entry, order), None):
            placed.entry, placed.judged_ms = seq, entry.at_ms
            self._guesses[placed] = seq, entry, order

    def _take_rejected(self, entry: RequestEntry, order: Order) -> None:
        """Leaves the venue's row unpaired: some rejections have no row, so it may be a retry's."""
        for placed in self._alike(entry, order):
            if placed.ended_unfilled("rejected", "canceled"):
                placed.turned_down = True
                return

    def _alike(self, entry: RequestEntry, order: Order) -> Iterator[Placed]:
        found = self._by_cloid.get(order.cloid or "", [])
        if not found and follows_position(order):  # The owner's own stop can look just the same.
            stops = self._by_trigger.get(order.trigger_price, ())
            found = [stop for stop in stops if abs(stop.seen_ms - entry.at_ms) < CLOCK_SLACK_MS]
        for placed in found:
            free = placed.entry is None and not (placed.turned_down or placed.is_known)
            ours = free and placed.account == entry.account
            if ours and not _difference(placed, entry, order):
                yield placed

    def _venue_must_have(self, entry: RequestEntry) -> bool:
        history = self._histories.get(entry.account)
        return (
            history is not None
            and entry.at_ms in self._period
            and history.orders_from_ms + CLOCK_SLACK_MS < entry.at_ms
            and entry.at_ms + ACTION_LIFE_MS < history.read_at_ms
        )


def _difference(placed: Placed, entry: RequestEntry, order: Order) -> str | None:
    market = entry.situation.markets.get(order.asset)
    name = market.name if market else None
    return placed.difference(order, name, entry.at_ms, entry.expires_after_ms)


def _unrecorded(placed: Placed, journal_end_ms: int) -> str:
    became = placed.status[:40] if placed.row else f"a fill, {placed.fills[0].dir[:40]}"
    text = f"the journal lacks {placed}: {became}"
    if (placed.cloid or "").startswith(CLOID_PREFIX):
        text += "; it has a guardian's cloid, as when a ledger is rolled back or replaced"
    if placed.seen_ms > journal_end_ms:
        text += "; it is newer than the last entry, so an export may only be out of date"
    return text
