"""Journals each order and fill that the guardian did not send.

A fill or a new opening in a market that is the agent's alone also freezes the home.
"""

import asyncio
import logging
from contextlib import suppress

import msgspec

from account.account import Account
from account.clock import MAX_LAG_MS, NEVER
from account.counted_order import CountedOrder
from account.events import Kind, OrderChanged
from account.shapes import Fill, OrderUpdate, VenueOrder
from agentkey.home import Home
from agentkey.known_trades import known_through
from guardian.outside.record import (
    FACT,
    KNOWN_EVENT,
    LIQUIDATED_EVENT,
    ORDER_EVENT,
    SETTLED_EVENT,
    TRADE_EVENT,
    Record,
    Span,
    Suspect,
    Unknown,
    describe_fills,
    describe_order,
    describe_position,
)
from guardian.outside.senders import Sender, Senders
from guardian.readings.reader import Reader
from guardian.settings import OwnerSettings
from guardian.supervisor import Supervisor
from journal.writer import Ledger
from mandate.errors import MandateError, printable
from mandate.markets import Markets, dex_of
from venue.account import look_up_order

log = logging.getLogger(__name__)
_TICK_SECONDS = 0.5
_WAIT_SECONDS, _WAIT_STEP_SECONDS = 1, 0.02  # For an opening that finds a fill unattributed.
_LOOK_UPS_PER_MINUTE = 10  # These are apart from the look-ups that a client can use up.
_LOOK_UP_PAUSE_SECONDS = 5
_SPANS_KEPT = 20
_UNEXPLAINED_SECONDS = 120
# The owner may run another bot beside the agent, which must not flood the record or the journal.
_MOST_SUSPECTS, _MARKET_PAUSE_SECONDS = 50, 10
_FORCED = ("Liquidat", "Auto-Deleverag")
_ROUTINE = ("Settlement", "Spot Dust Conversion")


class OutsideTrades:
    def __init__(
        self,
        home: Home,
        reader: Reader,
        settings: OwnerSettings,
        ledger: Ledger,
        supervisor: Supervisor,
        last_sent_nonce: int,
    ) -> None:
        self._home, self._reader, self._settings = home, reader, settings
        self._live, self._ledger, self._supervisor = reader.live, ledger, supervisor
        account = self._account
        self._record = record = ledger.load(FACT, Record) or Record()
        self._may_lack_exits = record.is_running or last_sent_nonce > (ledger.fact("nonce") or 0)
        basis = account.address, home.identity().fresh_nonce
        # A checkpoint without a record is from an earlier release or from another home.
        is_continued = not record.account and account.fills.read_to_ms
        self._read_until_ms = account.fills.last_reading_ms.get("") if is_continued else None
        # An earlier guardian may have opened what is there now.
        self._has_past = bool(self._live.has_past or ledger.fact("nonce"))
        if record.checked is None:
            record.checked = account.losses.markets if self._has_past else Markets()
        elif record.account != account.address:
            record.checked = Markets()
        if (record.account, record.fresh_nonce) != basis:  # What came before it is not outside.
            (record.account, record.fresh_nonce), record.spans = basis, []
        record.is_running = True
        self._senders = Senders(record, account, ledger)
        self._rows: dict[int, VenueOrder] = {}  # What the look-ups of suspects gave.
        self._alone_since: dict[str, float] = {}  # By market.
        self._asked_at: dict[int, float] = {}
        self._look_ups = reader.budget.quota(_LOOK_UPS_PER_MINUTE)
        self._noted_at: dict[tuple[str, str], float] = {}  # By event and market.
        self._live.on_new_fills, self._live.on_order = self._take_fills, self.take_update
        self._follow_settings()
        self._save()

    async def run(self) -> None:
        while True:
            self.review()
            await asyncio.sleep(_TICK_SECONDS)

    def close(self) -> None:
        self._record.is_running = self._may_lack_exits
        self._save()

    @property
    def _account(self) -> Account:
        return self._live.account

    def holds_openings(self) -> bool:
        """Whether someone else may have traded, and the home is not frozen for it yet."""
        record = self._record
        self._check_new_markets()
        if record.unknown:  # The freeze could not be written, or has just been lifted.
            return not self._settings.value.frozen
        suspects = (
            s for oid, s in record.suspects.items() if s.is_watched and not self._is_ours(oid)
        )
        has_suspect = any(s.fills and not self._senders.is_awaited(s) for s in suspects)
        fills = self._account.fills
        coins = {coin for coin in fills.markets if not fills.explains(coin)}
        coins |= {order.coin for order in self._awaiting_fills()}
        return has_suspect or any(map(self._has_moved_alone, coins))

    async def attribute(self) -> None:
        """Waits a little for the sender of each fill to become known."""
        deadline = self._live.elapsed() + _WAIT_SECONDS
        while self.holds_openings() and self._live.elapsed() < deadline:
            await asyncio.sleep(_WAIT_STEP_SECONDS)
            self.review()

    def review(self) -> None:
        if self._ledger.is_lost:  # Nothing opens, and nobody knows what was sent.
            return
        record = self._record
        if record.unknown and record.unknown.newest_hash == known_through(self._home):
            detail = f"{record.unknown.count} since entry {record.unknown.oldest_seq}"
            self._ledger.append_event(self._account.clock.now_ms(), KNOWN_EVENT, detail)
            record.unknown = None
        self._follow_settings()
        self._check_new_markets()
        self._check_unexplained()
        self._senders.note_unshown()
        self._take_resting_orders()
        if trades := [trade for oid in list(record.suspects) if (trade := self._judge(oid))]:
            for trade in trades:
                self._journal(trade)
            self._live.save()  # Otherwise a crash would bring the same fills as new ones.
        self._save()
        if record.unknown and not self._settings.value.frozen:
            self._settings.freeze()  # If that fails, openings are held instead.

    def take_update(self, update: OrderUpdate) -> None:
        """Takes the orders that `review` never meets: they came and went, or the ledger is lost."""
        order = update.order
        is_unfilled = not update.is_live and update.status != "filled" and order.sz == order.orig_sz
        is_missed = self._ledger.is_lost or (is_unfilled and self._has_begun(order.timestamp))
        if is_missed and self._senders.is_surely_others(order):
            self._note(ORDER_EVENT, order.coin, describe_order(order))

    def _follow_settings(self) -> None:
        record, now_ms = self._record, self._account.clock.now_ms()
        has_time = self._account.clock.reported_ms is not None
        if self._may_lack_exits and has_time:
            self._may_lack_exits, record.unrecorded_until_ms = False, now_ms + MAX_LAG_MS
        span = Span(now_ms, self._account.losses.markets, self._settings.value.shared_markets)
        if record.spans:
            last = record.spans[-1]
            if has_time and (last.counted, last.shared) != (span.counted, span.shared):
                record.spans = [*record.spans, span][-_SPANS_KEPT:]
            return
        if self._ledger.fact("spent_at_ms"):  # Only the venue knows what the lost ledger left open.
            if not self._account.is_fresh(Kind.ORDERS):
                return
        elif self._read_until_ms:
            span.since_ms, has_time = self._read_until_ms, True
        if has_time and not self._ledger.is_lost:
            record.began_ms, record.spans = span.since_ms if self._has_past else 0, [span]
            self._live.save()  # With a checkpoint, the next run recalls every order of this one.

    def _check_new_markets(self) -> None:
        """The owner may have traded between signing for a market and its first reading here."""
        record, account, counted = self._record, self._account, self._account.losses.markets
        if (checked := record.checked or Markets()) == counted:
            return
        fresh = frozenset(d for d in account.positions if account.is_fresh(Kind.POSITIONS, d))
        record.checked = counted & (checked | Markets(whole_dexes=fresh))
        for coin, held in (
            each for dex in sorted(fresh) for each in account.positions[dex].items()
        ):
            if coin in counted and coin not in checked | self._settings.value.shared_markets:
                self._journal(describe_position(held))
        self._save()  # Or after a crash, the agent's first position would pass for the owner's.

    def _check_unexplained(self) -> None:
        """A fill that the venue never lists is booked in the end, and the bot would open again."""
        account, now = self._account, self._live.elapsed()
        self._alone_since = {
            coin: self._alone_since.get(coin, now)
            for coin in account.fills.markets
            if not account.fills.explains(coin)
            and account.is_fresh(Kind.FILLS)
            and account.is_fresh(Kind.ORDERS, dex_of(coin))
            and self._has_moved_alone(coin)
        }
        for coin, since in self._alone_since.items():
            if now - since > _UNEXPLAINED_SECONDS:
                self._alone_since[coin] = float("inf")
                self._journal(f"the order that changed the position in {printable(coin, 40)}")

    def _is_watched(self, coin: str, at_ms: int) -> bool:
        """Whether the market was the agent's alone at that time, and still is."""
        spans = [span for span in self._record.spans if span.since_ms < at_ms]
        return bool(spans) and spans[-1].watches(coin) and self._record.spans[-1].watches(coin)

    def _has_begun(self, at_ms: int) -> bool:
        return any(span.since_ms < at_ms for span in self._record.spans)

    def _is_ours(self, oid: int) -> bool:
        return self._senders.known(oid) is Sender.GUARDIAN

    def _awaiting_fills(self) -> list[CountedOrder]:
        return [o for o in self._account.orders.counted if o.filled > o.heard and o.place]

    def _has_moved_alone(self, coin: str) -> bool:
        """Whether a position has changed by more than the fills and our own orders explain."""
        account = self._account
        if not self._is_watched(coin, self._account.clock.now_ms()):
            return False
        ours = [o for o in self._awaiting_fills() if o.coin == coin]
        unheard = sum((o.filled - o.heard) * (1 if o.is_buy else -1) for o in ours)
        if account.fills.explains(coin):  # Unless a missing fill has undone an opening of ours.
            return bool(unheard) and any(o.shown >= o.filled for o in ours if not o.reduce_only)
        held, by_fills = account.position(coin), account.fills.size_by_fills(coin)
        return by_fills is not None and by_fills + unheard != (held.szi if held else 0)

    def _take_fills(self, fills: list[Fill]) -> None:
        if foreign := [fill for fill in fills if not self._is_ours(fill.oid)]:
            self._follow_settings()
            for fill in (fill for fill in foreign if self._has_begun(fill.time)):
                self._take_foreign_fill(fill, [each for each in foreign if each.oid == fill.oid])
            self._save()  # The checkpoint may be saved next, and then they never come again.

    def _take_foreign_fill(self, fill: Fill, of_its_order: list[Fill]) -> None:
        is_forced = fill.liquidated(self._account.address) or fill.dir.startswith(_FORCED)
        if is_forced or fill.dir in _ROUTINE:
            event = LIQUIDATED_EVENT if is_forced else SETTLED_EVENT
            self._note(event, fill.coin, describe_fills(fill.oid, of_its_order))
            if not self._is_watched(fill.coin, fill.time):
                return
        if suspect := self._suspect(fill.oid, fill.coin, fill.side == "B", fill.cloid, fill.time):
            suspect.fills += [fill] * (fill not in suspect.fills)  # A crash can bring it again.

    def _take_resting_orders(self) -> None:
        for oid, order in self._account.orders.live.items():
            if self._senders.known(oid) is None:
                self._senders.find_resting(oid, order)
            if self._senders.known(oid) is None and self._has_begun(order.since_ms):
                self._suspect(oid, order.coin, order.is_buy, order.cloid, order.since_ms)

    def _suspect(
        self, oid: int, coin: str, is_buy: bool, cloid: str | None, at_ms: int
    ) -> Suspect | None:
        suspects, is_watched = self._record.suspects, self._is_watched(coin, at_ms)
        if not is_watched and (len(suspects) >= _MOST_SUSPECTS or self._senders.known(oid)):
            return None
        new = Suspect(coin, is_buy, cloid, self._account.clock.now_ms(), is_watched=False)
        suspects.setdefault(oid, new).is_watched |= is_watched
        return suspects[oid]

    def _judge(self, oid: int) -> str | None:
        """Drops the suspect once it is understood, and returns its outside trade, if any."""
        suspect, row = self._record.suspects[oid], self._rows.get(oid)
        sender, order = self._senders.find(oid, suspect, row), self._account.orders.named(oid)
        # The feed does not say whether an order is reduce-only.
        is_exit = (order and order.reduce_only) or (row and row.reduce_only)
        is_gone = oid not in self._account.orders.live and (
            self._account.clock.now_ms() > suspect.seen_ms + MAX_LAG_MS
        )
        is_clear = sender is Sender.GUARDIAN or suspect.fills or row or is_exit or is_gone
        if sender is None or not is_clear:
            if row is None:
                self._start_look_up(oid)
            return None
        del self._record.suspects[oid]
        self._rows.pop(oid, None)
        self._asked_at.pop(oid, None)
        if sender is Sender.GUARDIAN:
            return None
        what = describe_order(row) if row else f"order {oid} (in {printable(suspect.coin, 40)})"
        what = describe_fills(oid, suspect.fills) if suspect.fills else what
        is_watched = suspect.is_watched and suspect.coin not in self._settings.value.shared_markets
        if is_watched and (suspect.fills or (row and not is_exit)):
            return what
        self._note(ORDER_EVENT, suspect.coin, what)
        return None

    def _start_look_up(self, oid: int) -> None:
        async def look_up() -> None:
            with suppress(MandateError):
                update = await look_up_order(self._reader.venue, self._account.address, oid)
                if update and oid in self._record.suspects:
                    self._live.apply(OrderChanged(update))
                    self._rows[oid] = update.order
                    self.review()

        now = self._live.elapsed()
        is_due = now - self._asked_at.get(oid, NEVER) >= _LOOK_UP_PAUSE_SECONDS
        if is_due and self._look_ups.take(1 if self._record.suspects[oid].is_watched else 0.5):
            self._asked_at[oid] = now
            self._supervisor.start("looking up an outside order", look_up, once=True)

    def _note(self, event: str, coin: str, detail: str) -> None:
        now = self._live.elapsed()
        if now - self._noted_at.get((event, coin), NEVER) >= _MARKET_PAUSE_SECONDS:
            self._noted_at[event, coin] = now
            self._ledger.append_event(self._account.clock.now_ms(), event, detail)

    def _journal(self, trade: str) -> None:
        log.warning("the guardian did not send %s, so the home is frozen", trade)
        ledger, earlier = self._ledger, self._record.unknown
        ledger.append_event(self._account.clock.now_ms(), TRADE_EVENT, trade)
        count, oldest_seq = (earlier.count, earlier.oldest_seq) if earlier else (0, ledger.seq)
        self._record.unknown = Unknown(count + 1, oldest_seq, ledger.head.hex(), trade)

    def _save(self) -> None:
        stored, unknown = msgspec.json.encode(self._record), self._record.unknown
        reason = f"{unknown}; the owner must run `mandate unfreeze`"
        self._live.outside_trade = reason if unknown else None
        if stored != self._ledger.fact(FACT) and not self._ledger.is_lost:
            self._ledger.set_fact(FACT, stored)
