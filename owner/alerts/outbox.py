"""Decides what is sent and when: the first alert of a kind at once, and its repeats as a count."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from mandate.terms import DAY_MS, MINUTE_MS
from owner.alerts.alert import Alert, addition_of, removal_of
from owner.alerts.destinations import Destinations
from owner.alerts.state import Repeats, State, Waiting

# The pause before a count is sent doubles from the first value to the second while repeats go on.
_URGENT_PAUSE_MS, _OTHER_PAUSE_MS = (10_000, 10 * MINUTE_MS), (MINUTE_MS, 360 * MINUTE_MS)
MAX_WAITING = 100
_MAX_SUBJECTS, _MAX_TOLD = 20, 2000
# A count would hide which came last, or what was widened. No client can repeat these at will.
_NEVER_COUNTED = (
    "frozen",
    "unfrozen",
    "limit-widened",
    "client-frozen",
    "client-froze-itself",
    "client-unfrozen",
)


class Outbox:
    def __init__(self, state: State, now_ms: Callable[[], int]) -> None:
        self._state, self._now_ms = state, now_ms
        self.has_changed = False  # Whether the state should be saved at once.

    def tell(self, alert: Alert) -> None:
        alert = replace(alert, at_ms=self._now_ms(), text=alert.text[:1000])
        if alert.code in _NEVER_COUNTED:
            self._queue(alert)
            return
        if (repeats := self._state.repeats.get(alert.code)) is None:
            first = Repeats(alert, alert.at_ms, _pauses_ms(alert)[0], [alert.subject])
            self._state.repeats[alert.code] = first
            self._queue(alert)
            return
        has_room = alert.subject in repeats.counts or len(repeats.counts) < _MAX_SUBJECTS
        subject = alert.subject if has_room else "others"
        repeats.latest, repeats.counts[subject] = alert, repeats.counts.get(subject, 0) + 1
        self.has_changed |= alert.level == "urgent"

    def tell_once(self, key: str, alert: Alert) -> None:
        if key not in self._state.told:
            self._state.told = [*self._state.told[-_MAX_TOLD:], key]
            self.tell(alert)

    def forget(self, key: str) -> bool:
        """Lets `key` be told again. Returns whether it had been told."""
        if was_told := key in self._state.told:
            self._state.told.remove(key)
        return was_told

    def is_holding(self, code: str) -> bool:
        """Whether an alert with this code has been counted and not yet sent."""
        return code in self._state.repeats and bool(self._state.repeats[code].counts)

    def release_early(self, but: Container[str]) -> None:
        for code, repeats in self._state.repeats.items():
            if repeats.counts and code not in but:
                self._queue(_as_count(repeats))
                repeats.sent_ms, repeats.counts = self._now_ms(), {}

    def release_counts(self) -> None:
        now_ms = self._now_ms()
        for code, repeats in list(self._state.repeats.items()):
            shortest_ms, longest_ms = _pauses_ms(repeats.latest)
            news = [subject for subject in repeats.counts if subject not in repeats.told_subjects]
            # If the clock was set back, the count goes at once.
            if 0 <= now_ms - repeats.sent_ms < (shortest_ms if news else repeats.pause_ms):
                continue
            if not repeats.counts:
                del self._state.repeats[code]
                continue
            self._queue(_as_count(repeats))
            pause_ms = min(2 * repeats.pause_ms, longest_ms)
            told = (repeats.told_subjects + news)[-10 * _MAX_SUBJECTS :]
            self._state.repeats[code] = Repeats(repeats.latest, now_ms, pause_ms, told)

    def set_destinations(self, stored: Destinations) -> None:
        state = self._state
        gone = [each for each in state.destinations if each not in stored.destinations]
        new = [each for each in stored.destinations if each not in state.destinations]
        self.has_changed |= state.destinations != stored.destinations
        earlier, state.destinations = state.destinations, stored.destinations
        for destination in new if earlier else ():  # The first ones are no news to anybody.
            self._queue(addition_of(destination, self._now_ms()))
        for destination in gone:
            for waiting in state.waiting:
                waiting.to = [name for name in waiting.to if name != destination.id]
            if destination.id not in stored.announced:
                also = [] if destination.is_heartbeat else [destination]
                state.removed += also
                self._queue(removal_of(destination, self._now_ms()), *(each.id for each in also))
        self._drop_finished()

    def next_for(self, destination_id: str) -> Waiting | None:
        """The oldest urgent alert, or else the oldest alert."""
        own = (waiting for waiting in self._state.waiting if destination_id in waiting.to)
        return min(own, key=lambda waiting: waiting.alert.level != "urgent", default=None)

    def mark_sent(self, waiting: Waiting, destination_id: str) -> None:
        waiting.to = [name for name in waiting.to if name != destination_id]
        self.has_changed = True
        self._drop_finished()

    def note_attempt(self, destination_id: str, *, worked: bool) -> None:
        failing = self._state.failing_since_ms
        self.has_changed |= worked == (destination_id in failing)
        if worked:
            failing.pop(destination_id, None)
        else:
            failing.setdefault(destination_id, self._now_ms())

    def _queue(self, alert: Alert, *also_to: str) -> None:
        state, self.has_changed = self._state, True
        to = [each.id for each in state.destinations if not each.is_heartbeat]
        state.waiting.append(Waiting(alert, [*to, *also_to]))
        if len(state.waiting) > MAX_WAITING:
            state.waiting.remove(_least_needed(state.waiting))

    def _drop_finished(self) -> None:
        state, oldest_ms = self._state, self._now_ms() - DAY_MS
        state.waiting = [
            waiting
            for waiting in state.waiting
            if waiting.to and (waiting.alert.level == "urgent" or waiting.alert.at_ms > oldest_ms)
        ]
        state.removed = [each for each in state.removed if self.next_for(each.id)]
        ids = {each.id for each in (*state.destinations, *state.removed)}
        state.failing_since_ms = {k: ms for k, ms in state.failing_since_ms.items() if k in ids}


def _pauses_ms(alert: Alert) -> tuple[int, int]:
    return _URGENT_PAUSE_MS if alert.level == "urgent" else _OTHER_PAUSE_MS


def _least_needed(queue: list[Waiting]) -> Waiting:
    """The oldest that is not urgent, or else the oldest that a later one repeats."""
    latest = {waiting.alert.code: waiting for waiting in queue}
    return min(queue, key=lambda w: (w.alert.level == "urgent", latest[w.alert.code] is w))


def _as_count(repeats: Repeats) -> Alert:
    latest, total = repeats.latest, sum(repeats.counts.values())
    if total == 1:
        return latest
    parts = ", ".join(f"{subject}: {count}" for subject, count in repeats.counts.items() if subject)
    count = f"This happened {total} more times" + (f" ({parts[:250]})" if parts else "")
    return replace(latest, text=f"{count}. The latest: {latest.text}")
