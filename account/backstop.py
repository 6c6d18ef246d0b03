"""The stops that the guardian keeps at the venue, so that the loss limit holds without it.

The wanted stops are worked out afresh each time, and compared with those that the venue has.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from account.at_stake import Key, Stake, stake_of
from account.catalog import Perp
from account.clock import MAX_LAG_MS, NEVER
from account.counted_order import CountedOrder
from account.in_flight import InFlight
from account.losses import LossCount
from account.settings import STOPPING, Settings
from account.shapes import Fill, VenueOrder
from account.state import State
from account.unread import needs_dated_price
from mandate.actions import (
    BACKSTOP_CLOID_PREFIX,
    Order,
    OrderType,
    Trigger,
    orders_of,
)
from mandate.cover import FARTHEST, Cover
from mandate.errors import printable
from mandate.markets import dex_of
from mandate.prices import EXIT_BOUND_PERCENT
from mandate.senders import BACKSTOP
from mandate.terms import plain

MISSING_SECONDS = 10  # After this long without a stop that is needed, the owner is told.
_TOLD = float("inf")  # It then takes the place of the time since which the stop was needed.
_IDLE_SECONDS = 15  # A stop outlasts its side by this long, since a bot may be replacing a quote.
_START_SECONDS = 10  # The longest wait for the list that shows which stops an earlier run left.
_FILL_WAIT_MS = 5000  # A fill that is this much later than its position counts as missing.
# A stop is moved outwards once it has only this share of its wanted distance left.
_LOOSENED_AT = Decimal("0.75")
# While a bot is quoting, its next quote would move the stop back. So then the price must also have
# come to within this share of the distance at which the stop was placed.
_APPROACHED_AT, _QUOTED_SECONDS = Decimal("0.6"), 300
_CRAMPED = Decimal("0.005")  # Openings give way before a stop must come nearer than this.
_LEAST_MOVE, _LEAST_DOUBT = Decimal("0.0005"), Decimal("0.01")


class KeepStop(NamedTuple):
    subject: Key
    perp: Perp
    trigger: Decimal
    replaces: int | None  # The oid of the stop to move.
    is_needed: bool  # Otherwise it only gives the position more room.

    @property
    def order(self) -> Order:
        is_buy = not self.subject[1]
        price = self.perp.through(self.trigger, EXIT_BOUND_PERCENT, is_buy)
        stop = OrderType(trigger=Trigger(True, plain(self.trigger), "sl"))
        return Order(self.perp.asset, is_buy, plain(price), "0", True, stop)


class Review(NamedTuple):
    stops: list[KeepStop]
    spare: list[CountedOrder]  # Stops that are no longer wanted.
    going: Sequence[CountedOrder] = ()  # Openings that leave the stops no room.
    is_done: bool = False  # Every stop that is needed has been sent.


def key_of(stop: CountedOrder) -> Key:
    return stop.coin, not stop.is_buy


class Backstop:
    def __init__(self, account: State, losses: LossCount) -> None:
        self._account, self._losses = account, losses
        self.review = Review([], [])  # As of the last `update`.
        self.failures: dict[Key, str] = {}  # Why a stop that is needed is not there.
        self._needed_since: dict[Key, float] = {}
        self._exposed_at: dict[Key, float] = {}
        self._in_force = (0, 0)  # The nonce of the mandate, and when this run first went by it.
        self._quoted_at = NEVER  # When an opening last took room that it may give back.
        # Those that this run sent and does not know to have failed, each with its distance then.
        self._sent: dict[CountedOrder, Decimal] = {}
        self._unanswered: set[CountedOrder] = set()
        self._distrusted: set[CountedOrder] = set()  # The venue may have removed these.
        self._unlisted: set[CountedOrder] = set()  # Of those, the ones that may also have fired.
        self._unexplained: dict[str, tuple[int, int]] = {}  # By market: since when, and how often.

    def orders(self) -> list[CountedOrder]:
        stops = (order for order in self._account.orders.counted if order.client == BACKSTOP)
        counted = self._losses.markets
        return [stop for stop in stops if stop.ended_ms is None and stop.coin in counted]

    def in_place(self) -> dict[Key, CountedOrder]:
        """For each side, the newest stop that the venue has taken or that is on its way."""
        known = (o for o in self.orders() if o.oid is not None or o in self._sent)
        trusted = [order for order in known if order not in self._distrusted]
        return {key_of(order): order for order in sorted(trusted, key=lambda o: o.since_ms)}

    def prices(self) -> dict[Key, Decimal]:
        return {key: stop.trade_price for key, stop in self.in_place().items()}

    @property
    def is_moving(self) -> bool:
        return bool(self._unanswered)

    def stake(self) -> Stake:
        return stake_of(self._account, self._losses.markets)

    def missing(self) -> list[str]:
        """The markets in which a stop has been lacking for so long that the owner was told."""
        return sorted({key[0] for key, since in self._needed_since.items() if since == _TOLD})

    def is_one(self, found: VenueOrder) -> bool:
        """Whether an order that the venue shows is one of these stops, named yet or not."""
        if known := self._account.orders.named(found.oid):
            return known.client == BACKSTOP
        is_marked = (found.cloid or "").startswith(BACKSTOP_CLOID_PREFIX)
        return is_marked or any(o.oid is None and o.could_be(found) for o in self.orders())

    def take_sent(self, flight: InFlight) -> None:
        asked = () if flight.sent.is_resumed else orders_of(flight.sent.action)
        for order, wire in zip(flight.orders, asked, strict=False):
            if order.client == BACKSTOP:
                mark = self._account.last_mark(order.coin) or order.trade_price
                self._sent[order] = abs(1 - order.trade_price / mark)
                self._unanswered.add(order)
            elif wire.may_rest and not order.reduce_only:
                self._quoted_at = self._account.clock.elapsed

    def take_outcome(self, key: Key, error: str | None) -> None:
        answered = {order for order in self._unanswered if key_of(order) == key}
        self._unanswered -= answered
        self.failures.pop(key, None)
        if error:
            self._sent = {order: at for order, at in self._sent.items() if order not in answered}
            self.failures[key] = printable(error, 200)

    def take_answer(self, flight: InFlight) -> None:
        """The venue removes a market's stops when its position reaches zero."""
        account = self._account
        if any(not order.reduce_only and not order.most for order in flight.orders):
            self._quoted_at = account.clock.elapsed  # It has missed, and the bot may try again.
        for order in (order for order in flight.orders if order.only_answered):
            size = account.likely_size(order.coin) * (-1 if order.is_buy else 1)
            if size == 0 or 0 < size <= account.unshown_exits(order.coin, order.is_buy):
                self._distrusted.update(stop for stop in self.orders() if stop.coin == order.coin)
        # A stop that was moved is gone. So may any unnamed one be, if we cannot name what was hit.
        hit = flight.hit
        stops = self.orders() if hit else ()
        self._distrusted.update(s for s in stops if s in hit or (None in hit and s.oid is None))

    def take_fills(self, fills: Iterable[Fill]) -> None:
        for fill in (fill for fill in fills if fill.start_position):
            before = fill.start_position or 0
            gone = {before > 0} if before * (before + fill.change) < 0 else set()
            gone = gone if before + fill.change else {True, False}
            stops = (o for o in self.orders() if o.coin == fill.coin and o.since_ms <= fill.time)
            self._distrusted.update(stop for stop in stops if key_of(stop)[1] in gone)

    def take_list(self, dex: str, listed: Iterable[VenueOrder]) -> None:
        """A stop that the list lacks is placed again, without waiting for its turn at a look-up."""
        oids, until_ms = {found.oid for found in listed}, self._account.clock.now_ms() - MAX_LAG_MS
        old = (o for o in self.orders() if o.since_ms < until_ms)
        gone = {o for o in old if dex_of(o.coin) == dex and o.oid not in oids} - self._distrusted
        self._unlisted |= gone
        self._distrusted |= gone

    def take_firing(self, coin: str, price: Decimal, at_ms: int, settings: Settings) -> None:
        """The limit then counts as reached, until a newer mandate is signed."""
        account, profit = self._account, self._account.profit
        if at_ms <= profit.fired_ms:
            return
        if settings.terms.nonce > profit.fired_ms:
            account.note("backstop-fired", f"in {printable(coin, 40)}, at {plain(price)}")
        # The clock that dated the mandate may be ahead of the venue's.
        nonce, since_ms = self._in_force
        profit.fired_ms = max(at_ms, nonce if at_ms >= since_ms else 0)
        account.is_unsaved = True

    def update(self, settings: Settings) -> None:
        orders, limit_usd = self.orders(), settings.limits().close_out_usd
        if self._in_force[0] != settings.terms.nonce:
            self._in_force = settings.terms.nonce, self._account.clock.now_ms()
        self._sent = {order: self._sent[order] for order in orders if order in self._sent}
        for known in (self._unanswered, self._distrusted, self._unlisted):
            known.intersection_update(orders)
        self.review = Review([], orders if limit_usd is None else [], is_done=limit_usd is None)
        if limit_usd is not None and self._is_ready(settings):
            self._look_for_unseen_firing(settings)
            self._distrust_behind_missing_fills()
            self.review = self._compare(self.stake(), limit_usd, settings)
        self._note_missing()

    def _look_for_unseen_firing(self, settings: Settings) -> None:
        """A stop that the price has passed has fired, though a jump may have kept it from filling.

        While no positions arrive, the loss counts as if it had filled, and stays under the limit.
        """
        account = self._account
        # Once positions arrive again, they show what became of a stop that a list lacked.
        self._unlisted = {stop for stop in self._unlisted if account.is_stalled(dex_of(stop.coin))}
        for stop in (*self.in_place().values(), *self._unlisted):
            coin, is_long = key_of(stop)
            price = account.stand_in_mark(coin)
            if price and needs_dated_price(account, coin):
                price = account.dated_price(coin, stop.since_ms)
            sign = 1 if is_long else -1
            if price and sign * account.likely_size(coin) > 0 >= sign * (price - stop.trade_price):
                self.take_firing(coin, price, account.clock.now_ms(), settings)

    def _distrust_behind_missing_fills(self) -> None:
        """A position that has changed with no fill to show for it may have been zero on the way."""
        until_ms, before = self._account.clock.now_ms() - _FILL_WAIT_MS, self._unexplained
        self._unexplained = {
            coin: (market.doubted_ms, len(market.unexplained))
            for coin, market in self._account.fills.markets.items()
            if market.doubted_ms and market.doubted_ms < until_ms
        }
        changed = {coin for coin, change in self._unexplained.items() if before.get(coin) != change}
        self._distrusted.update(stop for stop in self.orders() if stop.coin in changed)

    def _is_ready(self, settings: Settings) -> bool:
        account = self._account
        is_listed = account.is_read(settings.markets.dexes())
        has_waited = account.clock.elapsed - account.started_at > _START_SECONDS
        is_closing = account.profit.close_out is not None  # Its stops stay as they are.
        return bool(account.profit.baselines) and (is_listed or has_waited) and not is_closing

    def _compare(self, stake: Stake, limit_usd: Decimal, settings: Settings) -> Review:
        self._exposed_at |= dict.fromkeys(stake.sides, self._account.clock.elapsed)
        prices, spare = self.prices(), self._spare(stake, settings)
        stake, dropped = self._with_room(stake, limit_usd)
        holds, going = stake.loss_usd(prices) <= limit_usd, [o for o in dropped if not o.ended_ms]
        catalog, stops = self._account.catalog, self.in_place()
        perps = catalog.by_name if catalog else {}
        wanted = {  # Rounded towards the mark.
            key: perps[key[0]].on_tick(price, is_buy=not key[1])
            for key, price in stake.wanted(limit_usd).items()
            if key[0] in perps
        }
        # With the count lost, the price of an earlier stop is all that tells of the room left.
        for stop in self._distrusted if self._losses.is_lost() else ():
            if (key := key_of(stop)) in wanted:
                wanted[key] = (max if key[1] else min)(wanted[key], stop.trade_price)
        needed, looser, tighter = [], [], []
        for key, price in wanted.items():
            side, old = stake.sides[key], prices.get(key)
            if old is None or side.covered(old) < side.covered(price):
                needed.append(key)
            elif side.held.distance(price) < side.held.distance(old):
                tighter.append(key)
            elif self._is_too_near(stops[key], side.held, price, settings):
                looser.append(key)
        if dropped or self._losses.is_lost() or stake.doubt_usd > limit_usd * _LEAST_DOUBT:
            looser = []  # The room may be less than it seems.
        if holds and not needed and not looser:
            return Review([], spare, going, is_done=not going)
        # Room is given to one side only once the venue has taken it from the others.
        if stake.loss_usd(prices | {key: wanted[key] for key in needed}) > limit_usd:
            needed, looser = needed + tighter, []
        elif stake.loss_usd(prices | {key: wanted[key] for key in needed + looser}) > limit_usd:
            looser = tighter
        elif needed or self._unanswered:
            looser = []
        oids = {key: stop.oid for key, stop in stops.items()}
        chores = [
            KeepStop(key, perps[key[0]], wanted[key], oids.get(key), is_needed=key in needed)
            for key in needed + looser
        ]
        return Review(chores, spare, going, is_done=not going and not needed)

    def _with_room(self, stake: Stake, limit_usd: Decimal) -> tuple[Stake, list[CountedOrder]]:
        """Leaves out openings, newest first, until no stop need be about to fire for their sake.

        Those that have ended, and are only not known to be unfilled, are left out before any other.
        """
        account, count = self._account, 0
        if stake.least_loss_usd(_CRAMPED) <= limit_usd:
            return stake, []
        ours = (order for order in account.orders.counted if order.client and order.is_unshown)
        in_turn = sorted(ours, key=lambda order: (order.ended_ms is None, -order.since_ms))
        while count < len(in_turn) and stake.least_loss_usd(_CRAMPED) > limit_usd:
            count += 1 + count // 4
            stake = stake_of(account, self._losses.markets, unfilled=set(in_turn[:count]))
        return stake, in_turn[:count]

    def _is_too_near(
        self, stop: CountedOrder, side: Cover, price: Decimal, settings: Settings
    ) -> bool:
        distance, wanted = side.distance(stop.trade_price), side.distance(price)
        if settings.problem == STOPPING:  # Nobody will move it later.
            return distance + 2 * _LEAST_MOVE < wanted
        is_quoting = self._account.clock.elapsed - self._quoted_at < _QUOTED_SECONDS
        if is_quoting and distance > self._sent.get(stop, FARTHEST) * _APPROACHED_AT:
            return False
        return distance < wanted * _LOOSENED_AT and distance + _LEAST_MOVE < wanted

    def _spare(self, stake: Stake, settings: Settings) -> list[CountedOrder]:
        account, stops, spare = self._account, self.in_place(), []
        patience = 0 if settings.problem == STOPPING else _IDLE_SECONDS
        for order in (order for order in self.orders() if order not in account.orders.doubted):
            key = key_of(order)
            if key in stake.sides:
                newest = stops.get(key, order)
                is_spare = newest is not order and newest.oid is not None
            else:
                idle = account.clock.elapsed - self._exposed_at.get(key, account.started_at)
                is_shown = account.is_read([dex_of(order.coin)]) and not account.misses_fills()
                is_spare = idle >= patience and is_shown
            spare += [order] * is_spare
        return spare

    def _note_missing(self) -> None:
        account, now, told = self._account, self._account.clock.elapsed, self.missing()
        needed = {stop.subject for stop in self.review.stops if stop.is_needed}
        needed |= {key_of(order) for order in self._unanswered} & self._needed_since.keys()
        self.failures = {key: why for key, why in self.failures.items() if key in needed}
        self._needed_since = {key: self._needed_since.get(key, now) for key in sorted(needed)}
        for key, since in self._needed_since.items():
            if now - since >= MISSING_SECONDS:
                self._needed_since[key] = _TOLD
                why = self.failures.get(key, "the venue has not answered")
                account.note("backstop-missing", f"in {printable(key[0], 40)}: {why}")
        if told and not self.missing():
            account.note("backstop-restored", f"in {printable(', '.join(told), 400)}")
