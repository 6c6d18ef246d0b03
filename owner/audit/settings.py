"""Checks that each verdict read the freeze and the policy that the journal's events had set."""

from functools import lru_cache

from agentkey.policy import parse_policy
from journal.entries import EventEntry, RequestEntry
from mandate.old_rules import default_walls
from mandate.policy import Policy
from owner.audit.report import Code, Report


class JournaledSettings:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._frozen, self._policy = False, Policy()
        self._frozen_clients: set[str | None] = set()
        self._set_in: dict[str, int] = {}  # The entry that last set "freeze" and "policy".
        self._started_in = 0

    def take(self, seq: int, entry: EventEntry) -> None:
        if entry.event == "started":
            self._started_in = seq
        elif entry.event in ("frozen", "unfrozen"):
            self._frozen, self._set_in["freeze"] = entry.event == "frozen", seq
        elif entry.event in ("client-frozen", "client-froze-itself"):
            self._frozen_clients.add(entry.detail)
            self._set_in[f"freeze of {entry.detail}"] = seq
        elif entry.event == "client-unfrozen":
            self._frozen_clients.discard(entry.detail)
            self._set_in[f"freeze of {entry.detail}"] = seq
        elif entry.event == "policy":
            try:
                self._policy = Policy() if entry.detail is None else parse_policy(entry.detail)
                self._set_in["policy"] = seq
            except (ValueError, RecursionError):
                message = f"entry {seq} records a policy that no guardian would have accepted"
                self._report.find(Code.SETTINGS_DIFFER, message, entry=seq)

    def check(self, seq: int, entry: RequestEntry) -> None:
        read, policy = entry.situation, _as_read(self._policy.text, entry.rules)
        if read.unreadable is not None:  # The damaged file may be one of these, and nothing opens.
            return
        if read.frozen != self._frozen:
            self._differs(seq, entry, "freeze", "as frozen" if read.frozen else "as not frozen")
        if read.client_frozen != (entry.client in self._frozen_clients):
            how = f"as if its client was {'' if read.client_frozen else 'not '}frozen"
            self._differs(seq, entry, f"freeze of {entry.client}", how)
        due = policy.account, policy.of_client(entry.client), policy.walls_of(entry.client)
        if (read.policy, read.client_policy, read.walls) != due:
            self._differs(seq, entry, "policy", "by another policy")

    def _differs(self, seq: int, entry: RequestEntry, setting: str, how: str) -> None:
        set_in = self._set_in.get(setting)
        # After a crash, a guardian with version 1 of the rules could miss that a setting had
        # changed back.
        if entry.rules == 1 and set_in and set_in < self._started_in:
            return
        why = f"which contradicts entry {set_in}" if set_in else f"but no event had set a {setting}"
        self._report.find(Code.SETTINGS_DIFFER, f"entry {seq} was judged {how}, {why}", entry=seq)


@lru_cache(maxsize=8)
def _as_read(text: str | None, version: int) -> Policy:
    """The policy as that version of the rules read it."""
    walls = default_walls(version)
    return Policy(default_walls=walls) if text is None else parse_policy(text, walls)
