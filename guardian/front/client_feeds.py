"""Puts each of the clients' subscriptions on one of a few sockets to the venue."""

from collections.abc import Callable
from functools import partial

from guardian.front.access import Access
from guardian.front.backstops import without_backstops
from guardian.front.shared_feed import Json, Listener, SharedFeed, key_of
from guardian.shares import Pace, Window
from guardian.supervisor import Supervisor
from mandate.errors import MandateError
from mandate.markets import dex_of
from venue.client import Venue

# The venue allows an IP address 10 sockets, 30 new ones a minute, 1,000 subscriptions, 10 users
# and 2,000 messages a minute. These leave the guardian's own feeds their 450 subscriptions.
MAIN_FEED_SUBSCRIPTIONS = 350
OTHER_FEEDS, OTHER_FEED_SUBSCRIPTIONS = 5, 40
NEW_FEEDS_PER_MINUTE = 8  # For the main feed, and as many for all the others.
MESSAGES_PER_SECOND, MESSAGE_BURST = 12, 200
_MAIN = ""
_NAMING = ("coin", "interval", "dex", "user")
# Which of those a subscription has. Any other type names only a user.
_SHAPES: dict[str, list[set[str]]] = {
    "allMids": [set(), {"dex"}],
    "activeAssetData": [{"coin", "user"}],
    "candle": [{"coin", "interval"}],
    **{kind: [{"coin"}] for kind in ("activeAssetCtx", "bbo", "l2Book", "trades")},
    **{kind: [{"user"}, {"user", "dex"}] for kind in ("clearinghouseState", "openOrders")},
}


class ClientFeeds:
    def __init__(
        self, venue: Venue, access: Access, elapsed: Callable[[], float], supervisor: Supervisor
    ) -> None:
        self._venue, self._access, self._supervisor = venue, access, supervisor
        self._pace = Pace(elapsed, 1 / MESSAGES_PER_SECOND, MESSAGE_BURST)
        self._opened = {True: Window(elapsed), False: Window(elapsed)}
        self._feeds: dict[str, SharedFeed] = {}

    def count(self, listener: Listener) -> int:
        return sum(len(feed.keys_of(listener)) for feed in self._feeds.values())

    def join(self, listener: Listener, subscription: Json, spelling: Json) -> None:
        """Raises `rate-limited` if this needs a new socket to the venue, and there is no room."""
        name = self._feed_name(subscription, is_familiar=self._is_familiar(subscription))
        if name not in self._feeds:
            self._open_feed(name)
        self._feeds[name].join(listener, subscription, spelling)

    def leave(self, listener: Listener, subscription: Json) -> None:
        for is_familiar in (True, False):  # Its market may have become known since.
            feed = self._feeds.get(self._feed_name(subscription, is_familiar=is_familiar))
            if feed and key_of(subscription) in feed.keys_of(listener):
                feed.leave(listener, key_of(subscription))

    def leave_all(self, listener: Listener) -> None:
        for feed in self._feeds.values():
            feed.leave(listener, *feed.keys_of(listener))

    def _is_familiar(self, subscription: Json) -> bool:
        """Anything else is kept off the main feed, where it could harm other clients.

        The venue may hang up on a wrong name. It may also take an odd spelling for another
        client's subscription, which unsubscribing would then end.
        """
        kind, coin, _, dex = key_of(subscription)
        known = self._access.view.perps()
        shape = {name for name in _NAMING if subscription.get(name)}
        is_known = (not coin or coin in known) and (not dex or dex in map(dex_of, known))
        return is_known and shape in _SHAPES.get(kind, [{"user"}])

    def _feed_name(self, subscription: Json, *, is_familiar: bool) -> str:
        """A message may not name its user or its options, so each set of them has its own feed."""
        options = {
            key: value for key, value in subscription.items() if value and key not in _NAMING
        }
        options.pop("type", None)
        user = str(subscription.get("user") or self._access.view.address).lower()
        is_main = is_familiar and user == self._access.view.address and not options
        return _MAIN if is_main else repr((is_familiar, user, sorted(options.items())))

    def _open_feed(self, name: str) -> None:
        is_main = name == _MAIN
        if not is_main and len(self._feeds.keys() - {_MAIN}) >= OTHER_FEEDS:
            message = f"clients follow {OTHER_FEEDS} other users or sets of options at most"
            raise MandateError("rate-limited", message)
        if not self._take_new_socket(is_main):
            raise MandateError("rate-limited", "too many new sockets to the venue; wait a minute")
        size = MAIN_FEED_SUBSCRIPTIONS if is_main else OTHER_FEED_SUBSCRIPTIONS
        shown = partial(without_backstops, self._access.view)
        feed = SharedFeed(self._venue, self._pace, size, shown, ends_when_idle=not is_main)
        self._feeds[name] = feed
        self._supervisor.start("relaying a feed to clients", partial(self._relay, name, feed))

    def _take_new_socket(self, is_main: bool) -> bool:
        if has_room := self._opened[is_main].total() < NEW_FEEDS_PER_MINUTE:
            self._opened[is_main].add(1)
        return has_room

    async def _relay(self, name: str, feed: SharedFeed) -> None:
        if self._feeds.get(name) is feed:  # After a failure its listeners are gone.
            try:
                await feed.run(partial(self._take_new_socket, name == _MAIN))
            finally:
                del self._feeds[name]
