"""Shares out the venue's limits, so that no client can starve another's exit.

Each limit has a common pool under the rule `is_fair`, and a reserve for each client's exits.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

from account.state import State
from guardian.allowance import Actions, OrderSlots
from guardian.shares import RESERVE_PERCENT, Pace, Quota, Window, is_fair
from mandate.actions import MAX_BATCH, assets_of, orders_of, targets_of
from mandate.errors import MandateError
from mandate.senders import BACKSTOP, GUARDIAN
from mandate.verdict import Approved
from venue.weights import (
    OWNER_WEIGHT_PER_MINUTE,
    VENUE_MINUTE_SECONDS,
    WEIGHT_PER_MINUTE,
    action_weight,
    info_weight,
)

# Percentages of the IP address's weight. Reads before an exit have 10, the reserve 8, and 2 are
# spare.
_OWN_READS_PERCENT, _COMMON_PERCENT = 24, 56
_REPORTED_WEIGHT = 20  # Each report is written to disk, so small charges are gathered first.
_OWNER_ASKS_AGAIN_SECONDS = 3  # A command that has not asked again by then has ended.


class Use(Enum):
    """Uses of the request weight that belong to no single client."""

    OWN_READS = "the guardian's reads"
    CLIENT_READS = "clients' reads"  # They are unsigned, so all of them are one party.
    ALERT_READS = "the reads for alerts"
    OWNER_READS = "the reads of the owner's commands"
    KEEPING_WARM = "keeping a connection open for exits"
    RESENDS = "resends"
    EARLIER_RUN = "an earlier run"  # The venue's minute does not begin again at a restart.


@dataclass(frozen=True, slots=True)
class Demand:
    """What an approved action would take."""

    client: str
    is_exit: bool
    items: int  # The length of its batch.
    resting: int  # How many of its orders may rest.
    known_cancels: int  # How many different live orders it cancels.
    own_open_orders: int  # The client's, with those on their way to the venue.
    open_orders: int  # The account's, likewise.

    @classmethod
    def of(cls, approved: Approved, client: str, account: State) -> "Demand":
        action, orders, catalog = approved.action, account.orders, account.catalog
        assets, unended, cancelled = assets_of(action), orders.unended(), set()
        if catalog and not orders_of(action):
            named = zip(assets, map(orders.find, targets_of(action)), strict=False)
            cancelled = {o for asset, o in named if o and catalog.perps[asset].name == o.coin}
        return cls(
            client=client,
            is_exit=approved.is_exit,
            items=len(assets),
            resting=sum(order.may_rest for order in orders_of(action)),
            known_cancels=len(cancelled),
            own_open_orders=sum(order.client == client for order in unended),
            open_orders=len(unended),
        )


class Budget:
    def __init__(self, weight_per_minute: int, elapsed: Callable[[], float]) -> None:
        self.elapsed = elapsed
        self._limit = weight_per_minute
        self._parties = 2
        self.on_spent: Callable[[int], None] = lambda total: None  # Of the last minute.
        self._unreported = 0
        self._owner_wants, self._owner_waits_until = 0, 0.0
        window = partial(Window, elapsed, VENUE_MINUTE_SECONDS)
        self._common = window()
        self._spent: defaultdict[str | Use, Window] = defaultdict(window)
        # The promise of ten exits is by the plain minute, and the spare weight covers the rest.
        self._reserves: defaultdict[str, Window] = defaultdict(partial(Window, elapsed))
        self.actions, self._slots = Actions(elapsed), OrderSlots()
        # Each weighs 2, so that this pace spends a tenth of the weight.
        self.exit_reads = Pace(elapsed, 1.1 * WEIGHT_PER_MINUTE / self._limit, burst=4)

    def scaled(self, per_minute: int) -> int:
        """A number of reads that suits the venue's usual limit, made to suit a higher one."""
        return per_minute * max(self._limit // WEIGHT_PER_MINUTE, 1)

    def quota(self, per_minute: int) -> Quota:
        return Quota(self.elapsed, self.scaled(per_minute))

    def set_clients(self, count: int) -> None:
        self._parties = count + 1

    def take_allowance(self, used: int, cap: int, now_ms: int) -> None:
        """Takes the venue's answer to `userRateLimit`."""
        self.actions.take_reading(used, cap, now_ms)

    def admit(self, demand: Demand) -> None:
        """Charges for the action, or raises `rate-limited` and charges nothing."""
        # A stop that is needed is never refused, and leaves that much less for openings.
        if demand.client == BACKSTOP and demand.is_exit:
            self.charge(BACKSTOP, action_weight(demand.items))
            self.actions.count(BACKSTOP, demand.items, 0)
            return
        self._require_slots(demand)
        from_reserve = self._require_actions(demand)
        self._pay_weight(demand)
        self.actions.count(demand.client, demand.items, from_reserve)

    def take(self, use: Use, weight: int) -> bool:
        """Charges `weight` if there is room."""
        if use is Use.OWN_READS:
            own, both = self._spent[use].total() + weight, _OWN_READS_PERCENT + _COMMON_PERCENT
            fits = own * 100 < self._limit * _OWN_READS_PERCENT
            fits = fits and (own + self._common.total()) * 100 < self._limit * both
        else:
            fits = self._fits_common(use, weight)
        if fits:
            self.charge(use, weight)
        return fits

    def take_for_owner(self, weight: int) -> bool:
        """Like `take`. After a refusal, the heavy users of the pool leave room for the next try."""
        if self._spent[Use.OWNER_READS].total() + weight > self.scaled(OWNER_WEIGHT_PER_MINUTE):
            return False
        is_paid = self.take(Use.OWNER_READS, weight)
        self._owner_wants = 0 if is_paid else weight
        self._owner_waits_until = self.elapsed() + _OWNER_ASKS_AGAIN_SECONDS
        return is_paid

    def give_back(self, use: Use, weight: int, paid_at: float) -> None:
        self._spent[use].give_back(weight, paid_at)
        self._common.give_back(weight, paid_at)

    def pay_for_read(self, use: Use, kind: str) -> None:
        if not self.take(use, info_weight(kind)):
            message = "these reads have used their share of the venue's request budget"
            raise MandateError("rate-limited", message, "wait a minute")

    def charge(self, party: str | Use, weight: int) -> None:
        """For weight that is spent whether there is room or not."""
        self._spent[party].add(weight)
        if party is not Use.OWN_READS:
            self._common.add(weight)
        self._unreported += weight
        if self._unreported >= _REPORTED_WEIGHT:
            self._unreported = 0
            this_run = self._common.total() - self._spent[Use.EARLIER_RUN].total()
            self.on_spent(this_run + self._spent[Use.OWN_READS].total())

    def charge_resend(self, request: dict[str, Any]) -> None:
        """A resend is never refused, but it leaves less in the common pool."""

        self.charge(Use.RESENDS, action_weight(len(assets_of(request["action"]))))

    def _fits_common(self, party: str | Use, weight: int, *, is_exit: bool = False) -> bool:
        own = self._spent[party].total()
        left = self._limit * _COMMON_PERCENT // 100 - self._common.total()
        # A bot that polls without pause never leaves enough for a page of history.
        yields = 0 < self._owner_wants < own and party is not Use.OWNER_READS and not is_exit
        if yields and self.elapsed() < self._owner_waits_until:
            left -= self._owner_wants
        return is_fair(own, weight, left)

    def _pay_weight(self, demand: Demand) -> None:
        client, weight = demand.client, action_weight(demand.items)
        # An opening leaves room for the largest exit, so a client's openings stop first.
        needed = weight + (0 if demand.is_exit else action_weight(MAX_BATCH))
        if self._fits_common(client, needed, is_exit=demand.is_exit):
            return self.charge(client, weight)
        drawn = self._reserves[client].total()
        share = self._limit * RESERVE_PERCENT // 100 // self._parties
        if not _may_draw(demand, drawn == 0 or drawn + weight <= share):
            raise _refusal(demand, "the venue's request budget", "wait a minute")
        return self._reserves[client].add(weight)

    def _require_actions(self, demand: Demand) -> int:
        """How many of the items come from the client's reserve."""
        client, actions = demand.client, self.actions
        items = demand.items - demand.known_cancels  # Those were kept back when they were placed.
        if not items or actions.fits_common(client, items, demand.open_orders + demand.resting):
            return 0
        fits = actions.fits_reserve(client, items, self._parties, may_rest=demand.resting > 0)
        if not _may_draw(demand, fits):
            hint = "each USDC that the account trades earns one more action"
            if actions.is_day_scarcer():
                hint = "a unified account has a daily cap, so each action comes back after a day"
            raise _refusal(demand, "the actions that the venue allows this account", hint)
        return items

    def _require_slots(self, demand: Demand) -> None:
        asked = demand.client, demand.resting, demand.own_open_orders
        if not demand.resting or self._slots.fits_common(*asked, demand.open_orders):
            return
        if not _may_draw(demand, self._slots.fits_reserve(*asked, self._parties)):
            what = "the open orders that the venue allows this account"
            raise _refusal(demand, what, "cancel some orders")


def _may_draw(demand: Demand, fits_reserve: bool) -> bool:
    """Only an exit draws on a reserve, and the guardian's own exits are never refused."""
    return demand.is_exit and (fits_reserve or demand.client == GUARDIAN)


def _refusal(demand: Demand, what: str, hint: str) -> MandateError:
    rest = "and its reserve for exits too" if demand.is_exit else "and the rest is kept for exits"
    return MandateError("rate-limited", f"this client has used its share of {what}, {rest}", hint)
