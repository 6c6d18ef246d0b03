"""Decides what is sent and when. A newer word on a condition replaces one that still waits."""

from collections.abc import Callable

from msgspec.structs import replace

from account.conditions import IN_DOUBT, Code, Condition
from mandate.terms import DAY_MS, MINUTE_MS
from owner.alerts.alert import Alert, change_of
from owner.alerts.destinations import Destinations
from owner.alerts.state import Repeats, State, Told, Waiting

# The pause before a count is sent doubles from the first value to the second while repeats go on.
_URGENT_PAUSE_MS, _OTHER_PAUSE_MS = (10_000, 10 * MINUTE_MS), (MINUTE_MS, 360 * MINUTE_MS)
MAX_WAITING = 100
_MAX_SUBJECTS = 20
# While a condition comes and goes, its ends wait, so the owner's last word on it is the worse one.
_ENDS_PER_HOUR = 3
_HOVERING = (Code.LIMIT_NEAR, Code.DAILY_ORDERS_SPENT, Code.DAILY_NOTIONAL_SPENT)


def key_of(about: Condition | Alert | Code) -> str:
    return f"{about} " if isinstance(about, Code) else f"{about.code} {about.subject}"


class Outbox:
    def __init__(self, state: State, now_ms: Callable[[], int]) -> None:
        self._state, self._now_ms = state, now_ms
        self.has_changed = False  # Whether the state should be saved at once.

    def tell(self, found: Condition) -> None:
        """For what can happen often. The first goes at once, and its repeats go as a count."""
        alert, kind = Alert.of(found, self._now_ms()), f"{found.code} {found.level}"
        if (repeats := self._state.repeats.get(kind)) is None:
            first = Repeats(alert, alert.at_ms, _pauses_ms(alert)[0], [alert.subject])
            self._state.repeats[kind] = first
            self._queue(alert)
            return
        has_room = alert.subject in repeats.counts or len(repeats.counts) < _MAX_SUBJECTS
        subject = alert.subject if has_room else "others"
        repeats.latest, repeats.counts[subject] = alert, repeats.counts.get(subject, 0) + 1
        self.has_changed |= alert.level == "urgent"

    def tell_each(self, found: Condition) -> None:
        """For what no client can repeat at will."""
        self._queue(Alert.of(found, self._now_ms()))

    def tell_latest(self, found: Condition) -> None:
        self._withdraw(key_of(found))
        self.tell_each(found)

    def told_keys(self) -> set[str]:
        """Those of the conditions that were told, and are not known to have ended."""
        conditions = self._state.conditions.items()
        return {key for key, told in conditions if told.stage is not None and not told.end}

    def is_new(self, found: Condition) -> bool:
        told = self._state.conditions.get(key_of(found), Told())
        return told.stage not in (found.stage, found.stage.removesuffix(IN_DOUBT))

    def begin(self, found: Condition) -> None:
        """Tells of a condition once for each of its stages."""
        told = self._state.conditions.setdefault(key_of(found), Told())
        told.end = None
        if self.is_new(found):
            told.stage = found.stage
            self.tell_latest(found)

    def end(self, found: Condition, *, is_news: bool) -> None:
        told = self._state.conditions.setdefault(key_of(found), Told())
        if is_news:
            if self._withdraw(key_of(found)):  # Someone never heard of it, so a return is news.
                told.stage = None
            told.end = Alert.of(found, self._now_ms())
            self._release_ends()
        else:
            self._withdraw(key_of(found))
            # A use that hovers at a threshold is told once in its stage, which is a day.
            told.stage = told.stage if found.code in _HOVERING else None

    def release(self, *, at_once: bool = False) -> None:
        """Queues what has waited long enough. Counts of refusals never go `at_once`."""
        self._release_ends()
        now_ms = self._now_ms()
        for kind, repeats in list(self._state.repeats.items()):
            shortest_ms, longest_ms = _pauses_ms(repeats.latest)
            news = [subject for subject in repeats.counts if subject not in repeats.told_subjects]
            # If the clock was set back, the count goes at once.
            is_early = 0 <= now_ms - repeats.sent_ms < (shortest_ms if news else repeats.pause_ms)
            if is_early and not (at_once and repeats.latest.code != Code.REFUSED):
                continue
            if not repeats.counts:
                del self._state.repeats[kind]
                continue
            self._queue(_as_count(repeats))
            pause_ms = min(2 * repeats.pause_ms, longest_ms)
            told = (repeats.told_subjects + news)[-10 * _MAX_SUBJECTS :]
            self._state.repeats[kind] = Repeats(repeats.latest, now_ms, pause_ms, told)

    def set_destinations(self, stored: Destinations) -> None:
        state = self._state
        gone = [each for each in state.destinations if each not in stored.destinations]
        new = [each for each in stored.destinations if each not in state.destinations]
        self.has_changed |= state.destinations != stored.destinations
        earlier, state.destinations = state.destinations, stored.destinations
        for destination in new if earlier else ():  # The first ones are no news to anybody.
            self._queue(change_of(destination, "added", self._now_ms()))
        for destination in gone:
            for waiting in state.waiting:
                waiting.to = [name for name in waiting.to if name != destination.id]
            if destination.id not in stored.announced:
                also = [] if destination.is_heartbeat else [destination]
                state.removed += also
                removal = change_of(destination, "removed", self._now_ms())
                self._queue(removal, *(each.id for each in also))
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

    def _release_ends(self) -> None:
        now_ms = self._now_ms()
        for told in self._state.conditions.values():
            told.ends_ms = [at_ms for at_ms in told.ends_ms if 0 <= now_ms - at_ms < 60 * MINUTE_MS]
            if told.end and len(told.ends_ms) < _ENDS_PER_HOUR:
                self._queue(told.end)
                told.stage, told.end, told.ends_ms = None, None, [*told.ends_ms, now_ms]

    def _withdraw(self, key: str) -> bool:
        """Whether any alert about this was still waiting."""
        before = self._state.waiting
        self._state.waiting = [each for each in before if key_of(each.alert) != key]
        return len(self._state.waiting) < len(before)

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
