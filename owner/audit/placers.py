"""Checks that a client confined to its own exits named no order that the journal gives another."""

from collections import OrderedDict

from account.statuses import Status
from journal.entries import RequestEntry
from mandate.actions import orders_of, targets_of
from owner.audit.report import Code, Report

_REMEMBERED = 50_000  # Oids and cloids. The venue keeps far fewer orders open.


class Placers:
    def __init__(self, report: Report) -> None:
        self._report = report
        # A set, because clients can use the same cloid.
        self._clients: OrderedDict[int | str, set[str]] = OrderedDict()

    def take_request(self, entry: RequestEntry) -> None:
        for cloid in filter(None, (order.cloid for order in orders_of(entry.action))):
            self._add(cloid, entry.client)

    def take_answer(self, entry: RequestEntry, statuses: list[Status]) -> None:
        for status in statuses:
            if status.kind == "resting" and status.oid is not None:
                self._add(status.oid, entry.client)

    def check(self, seq: int, entry: RequestEntry) -> None:
        situation = entry.situation
        # With a damaged ledger, the guardian may not have known whose the order was.
        if not (entry.approved and situation.walls.own_exits) or situation.unreadable is not None:
            return
        for name in targets_of(entry.action):
            if entry.client not in (clients := self._clients.get(name, {entry.client})):
                message = (
                    f"entry {seq} was judged as if order {name} were {entry.client}'s own, but"
                    f" {min(clients)} placed it"
                )
                self._report.find(Code.SETTINGS_DIFFER, message, entry=seq)

    def _add(self, name: int | str, client: str) -> None:
        self._clients.setdefault(name, set()).add(client)
        self._clients.move_to_end(name)
        if len(self._clients) > _REMEMBERED:
            self._clients.popitem(last=False)
