"""Asks the guardian how it stands, and tells of each condition that lasts."""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any

import msgspec

from account.settings import STOPPING
from guardian.host import Host
from journal.entries import Entry, decode_entry
from mandate.limits import LIMITS
from mandate.refusal import Rule
from mandate.terms import DAY_MS, spell_time
from owner.alerts.alert import Alert
from owner.alerts.journal_watch import LOSS_RULES, STATUS, event_alert
from owner.alerts.outbox import Outbox
from owner.alerts.state import State

Ask = Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]]
SILENT_SECONDS, _STALE_SECONDS = 30, 300
_WARNING_DAYS = (0, 1, 3, 14)
_WARNING_SHARE = Decimal("0.8")
_RULE_OF = {"max_daily_loss_usd": Rule.DAILY_LOSS_REACHED, "max_loss_usd": Rule.LOSS_LIMIT_REACHED}


class Standing(msgspec.Struct, kw_only=True, rename="camel"):
    """The guardian's reply."""

    now_ms: int
    expires_ms: int
    stoppages: dict[str, str]
    room: dict[str, tuple[Decimal | None, Decimal | None]]  # By limit: what is left, and of what.
    is_paid: bool
    ledger_id: str
    newest: list[tuple[int, str]]


class GuardianWatch:
    def __init__(self, state: State, outbox: Outbox, host: Host, ask: Ask) -> None:
        self._state, self._outbox, self._host, self._ask = state, outbox, host, ask
        self._since: dict[str, float] = {}  # When each present condition began, by its code.
        self._reached: set[str] = set()
        self.standing: Standing | None = None  # None if the last question got no answer.

    async def ask(self, **request: int) -> Standing | None:
        reply = await self._ask({"command": "alerts", **request})
        return msgspec.convert(reply, Standing) if reply else None

    async def pay(self, weight: int) -> bool:
        """Whether the common pool of the venue's request budget had room for a read."""
        standing = await self.ask(weight=weight)
        return bool(standing and standing.is_paid)

    async def newest_entries(self) -> list[tuple[str, int, Entry]] | None:
        """From the guardian's memory, which also holds the exits that a full disk would not."""
        if (standing := await self.ask(newest=300)) is None:
            return None
        rows = reversed(standing.newest)
        return [(standing.ledger_id, seq, decode_entry(body.encode())) for seq, body in rows]

    @property
    def has_listed_key(self) -> bool:
        """False also if the guardian did not answer."""
        return self.standing is not None and "key-not-listed" not in self.standing.stoppages

    def check(self, now_ms: int) -> None:
        standing, day = self.standing, now_ms // DAY_MS
        text = f"The guardian has not answered for {SILENT_SECONDS} s, so no exit can pass."
        silent = Alert("urgent", "guardian-silent", "The guardian is stuck", text, STATUS)
        self.tell_while(standing is None, SILENT_SECONDS, day, silent)
        if standing is None:
            return
        stoppages = standing.stoppages
        if (problem := stoppages.get(Rule.STATE_UNREADABLE)) == STOPPING:
            return
        if problem:
            self._state.ledger_failed_ms = now_ms
        title = "The guardian takes exits only"
        exits_only = Alert("urgent", "exits-only", title, f"{title}: {problem}", "mandate doctor")
        self.tell_while(bool(problem), 0, day, exits_only)
        text = f"Nothing can open: the venue's readings have been stale for {_STALE_SECONDS} s."
        stale = Alert("warning", "stale-data", "The guardian has no fresh readings", text, STATUS)
        self.tell_while(Rule.STALE_DATA in stoppages, _STALE_SECONDS, day, stale)
        for rule in LOSS_RULES:
            # The journal's event says more, so it gets a moment to arrive first.
            key = f"{rule} {standing.now_ms // DAY_MS}"
            if self._has_lasted(rule, rule in stoppages, 1):
                self._outbox.tell_once(key, event_alert(rule, "nothing more can open"))
                self._reached.add(key)
            elif key in self._reached and not {rule, Rule.STALE_DATA} & stoppages.keys():
                self._reached.remove(key)  # The limit was raised, and may be reached again.
                self._outbox.forget(key)
        self._check_room(standing, day)
        self._check_term(standing)

    def _has_lasted(self, code: str, is_present: bool, seconds: float) -> bool:
        if not is_present:
            self._since.pop(code, None)
            return False
        now = self._host.elapsed()
        return now - self._since.setdefault(code, now) >= seconds

    def tell_while(self, is_present: bool, seconds: float, day: int, alert: Alert) -> None:
        """Tells of a condition once a day while it lasts, and then of its end."""
        key = f"{alert.code} {day}"
        if self._has_lasted(alert.code, is_present, seconds):
            self._outbox.tell_once(key, alert)
        elif not is_present and self._outbox.forget(key):
            text = f"This is no longer so: {alert.title.lower()}."
            self._outbox.tell(Alert("quiet", f"{alert.code}-ended", "Back to normal", text, STATUS))

    def _check_room(self, standing: Standing, day: int) -> None:
        # With stale readings the guardian reports no room, although none may have been used.
        if {Rule.STALE_DATA, Rule.STATE_UNREADABLE} & standing.stoppages.keys():
            return
        for name, (left, whole) in standing.room.items():
            is_near = left is not None and whole and whole - left >= whole * _WARNING_SHARE
            is_reached = _RULE_OF.get(name) in standing.stoppages  # That has an alert of its own.
            if self._has_lasted(name, bool(is_near) and not is_reached, 5):
                limit = LIMITS[name]
                text = f"At least 80% of {limit.flag}, which is {limit.show(whole)}, is used."
                title = "A limit is nearly used up"
                alert = Alert("warning", "limit-near", title, text, STATUS, limit.flag)
                self._outbox.tell_once(f"{name} {whole} {day}", alert)

    def _check_term(self, standing: Standing) -> None:
        left_ms, when = standing.expires_ms - standing.now_ms, spell_time(standing.expires_ms)
        days = next((days for days in _WARNING_DAYS if left_ms <= days * DAY_MS), None)
        if days is not None:
            title = "The key's term is ending" if days else "The key's term has ended"
            text = f"The term ends at {when}, within {days} day{'s' * (days > 1)}."
            text = text if days else f"The term ended at {when}, so nothing opens."
            alert = Alert("warning", "term-ending", title, text, "mandate rotate")
            self._outbox.tell_once(f"term {standing.expires_ms} {days}", alert)
