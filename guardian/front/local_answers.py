"""Answers the two queries that bots make before a market order, from the venue's pushes.

This only spares a client a round trip. No verdict reads it, and in any doubt the venue is asked.
"""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from account.clock import NEVER
from guardian.front.access import Access
from guardian.front.client_feeds import ClientFeeds
from guardian.front.shared_feed import Json
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.verdict import ACTION_LIFE_MS

MIDS, POSITIONS = "allMids", "clearinghouseState"
MAX_AGE_MS = {MIDS: 3000, POSITIONS: 6000}  # The venue pushes them about every 2 s and 5 s.
# After a feed is lost. A shorter pause could use up the new sockets that clients may open.
REJOIN_SECONDS = 30
# Mids carry no time. This busy feed does, and a socket keeps its messages in order.
_PULSE: Json = {"type": "bbo", "coin": "BTC"}
Topic = tuple[str, str]  # A query's type and dex.


class LocalAnswer(NamedTuple):
    body: bytes
    age_ms: int


class _Date(NamedTuple):
    venue_ms: int
    heard_at: float  # By `elapsed`.


class _Timed(msgspec.Struct):
    time: int


class _Data(msgspec.Struct, rename="camel"):
    dex: str | None = None
    time: int = 0
    mids: msgspec.Raw = msgspec.Raw()
    clearinghouse_state: msgspec.Raw = msgspec.Raw()


class _Push(msgspec.Struct):
    channel: str
    data: _Data


class LocalAnswers:
    """Listens on the clients' main feed, to each topic from the first time that it is asked for."""

    def __init__(self, feeds: ClientFeeds, access: Access) -> None:
        self._feeds, self._view, self._last_nonce = feeds, access.view, access.last_nonce
        self._joined: set[Topic] = set()
        self._held: dict[Topic, tuple[_Date, bytes]] = {}
        self._pulse: _Date | None = None
        self._first_joined_ms = 0
        self._is_joining = False
        self._dropped_at = NEVER

    def answer(self, query: Json) -> LocalAnswer | None:
        if (topic := self._topic_of(query)) is None:
            return None
        if topic not in self._joined:
            self._join(*topic)
        if topic not in self._held:
            return None
        (kind, _), (date, body) = topic, self._held[topic]
        now = self._view.now()
        age_ms = max(now.ms - date.venue_ms, int((now.elapsed - date.heard_at) * 1000))
        if age_ms > MAX_AGE_MS[kind] or (kind == POSITIONS and self._may_have_changed(date)):
            return None
        return LocalAnswer(body, age_ms)

    def send(self, text: str) -> None:
        """Takes a message of the feed."""
        if self._is_joining:  # What a feed replays to a newcomer is out of order.
            return
        with suppress(msgspec.DecodeError, RecursionError):
            push, now = msgspec.json.decode(text, type=_Push), self._view.now().elapsed
            data, topic = push.data, (push.channel, push.data.dex or "")
            if push.channel == _PULSE["type"]:
                self._pulse = _Date(data.time, now)
            elif push.channel == MIDS and data.mids and self._pulse:
                self._held[topic] = self._pulse, bytes(data.mids)
            elif push.channel == POSITIONS:
                state = bytes(data.clearinghouse_state)
                self._held[topic] = _Date(msgspec.json.decode(state, type=_Timed).time, now), state

    def drop(self) -> None:
        """The feed has ended, or has made room for others."""
        self._joined.clear()
        self._held.clear()
        self._pulse, self._dropped_at = None, self._view.now().elapsed

    def _topic_of(self, query: Json) -> Topic | None:
        """Only the plain forms. Any other field may change what the venue would say."""
        kind, dex, more = query["type"], query.get("dex", ""), query.keys() - {"type", "dex"}
        is_ours = more == {"user"} and str(query["user"]).lower() == self._view.address
        is_plain = (kind == MIDS and not more) or (kind == POSITIONS and is_ours)
        return (kind, dex) if is_plain and isinstance(dex, str) else None

    def _may_have_changed(self, date: _Date) -> bool:
        """Whether a client could know of a change that these positions lack.

        Queries are unsigned, so every client's actions count. The venue's answer to an action has
        no time, but the action cannot outlive its expiry, whatever lags. An exit from before the
        venue's time was known has no expiry, so the first subscription counts as an action too.
        """
        last_ms, still_ms = (
            max(self._last_nonce(), self._first_joined_ms),
            self._view.still_since_ms(),
        )
        acted_by_ms = last_ms + ACTION_LIFE_MS + (self._view.now().error_ms or 0)
        # A bot that learned elsewhere that its entry had filled would find nothing to close.
        return still_ms is None or date.venue_ms <= max(acted_by_ms, still_ms)

    def _join(self, kind: str, dex: str) -> None:
        now, known = self._view.now(), self._view.perps()
        if now.error_ms is None or now.elapsed - self._dropped_at < REJOIN_SECONDS:
            return
        if _PULSE["coin"] not in known or dex not in map(dex_of, known):
            return
        named: Json = {"type": kind, **({"dex": dex} if dex else {})}
        wanted = [_PULSE, named] if kind == MIDS else [named | {"user": self._view.address}]
        self._first_joined_ms = self._first_joined_ms or now.ms
        self._joined.add((kind, dex))
        self._is_joining = True
        try:
            for subscription in wanted:
                self._feeds.join(self, subscription, subscription)
        except MandateError:
            self.drop()
        finally:
            self._is_joining = False
