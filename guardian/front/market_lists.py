"""Lets clients' repeats of a query for a dex's markets share one answer from the venue.

Hummingbot reads every dex several times in its first second. On Mainnet that alone would use up
the clients' share of the budget.
"""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from guardian.front.exit_reads import Reply
from guardian.front.shared_feed import Json

KINDS = ("allPerpMetas", "metaAndAssetCtxs")  # Neither says anything about an account.
MAX_AGE_SECONDS = 2
Topic = tuple[str, str]  # A query's type and dex.


def topic_of(query: Json) -> Topic | None:
    """Only the plain forms. Any other field may change what the venue would say."""
    kind, dex = query["type"], query.get("dex", "")
    is_plain = kind in KINDS and query.keys() <= {"type", "dex"} and isinstance(dex, str)
    return (kind, dex) if is_plain else None


class MarketLists:
    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._held: dict[Topic, tuple[float, Reply]] = {}  # With when it was asked for.
        self._asking: WeakValueDictionary[Topic, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, topic: Topic, ask: Callable[[], Awaitable[Reply]]) -> Reply:
        async with self._asking.setdefault(topic, asyncio.Lock()):
            now = self._elapsed()
            self._held = {
                each: held for each, held in self._held.items() if now - held[0] <= MAX_AGE_SECONDS
            }
            if topic in self._held:
                return self._held[topic][1]
            reply = await ask()
            if reply[0] == 200:
                self._held[topic] = now, reply
            return reply
