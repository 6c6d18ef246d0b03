"""Traces each action that reaches the venue to its ask, and has its openings checked."""

import msgspec

from tests.simulation.oracle import asks as names
from tests.simulation.oracle import assumptions, exits, format_2, walls
from tests.simulation.oracle.backstop import is_backstop
from tests.simulation.oracle.limits import CHECKS, DailyTotals, Opening
from tests.simulation.oracle.records import may_be_unrecorded
from tests.simulation.oracle.resting import may_be_forgotten
from tests.simulation.oracle.stops import ChosenCancels

SIGNABLE = ("order", "modify", "batchModify", "cancel", "cancelByCloid", "updateLeverage")
# These turn an exit away for a reason that the guardian must prevent. Others are about the order.
_BLOCKS = ("expired", "does not exist", "nonce", "Too many", "Must deposit")
_AT_ONCE = {"limit": {"tif": "Ioc"}}
_HELD_UP_SECONDS = 60  # The longest delay of an action, and the tries before the last.


class Arrivals:
    def __init__(self, record, asks, coins):
        self._record, self._asks, self._coins = record, asks, coins  # The last is by asset.
        self.days, self._chosen = DailyTotals(), ChosenCancels(record, asks)
        self._stopped_in_part = {}  # By opening: the size that has had a stop.
        self._stops_of_parts = {}  # The opening of each such stop, by its oid.
        self._done = {}  # The actions that the venue has taken, by nonce.
        self.acted = []  # When, the nonce and whether it opens, for each action of the guardian's.

    def take_departure(self, action):
        """The guardian has written this action to a connection, whatever becomes of it."""
        record, now = self._record, self._record.now()
        for name in names.names_in(action):
            for ask in (
                *self._asks_for(name)[1],
                *self._asks.standing(name),
                *self._closes_like(name),
            ):
                ask.left_at = min(ask.left_at, now)
        record.backstop.take_departure(action, self._coins)
        for target in names.cancels_in(action):
            if order := record.account.find_open(target):
                record.resting.take_cancel(order)
        for wire in names.orders_in(action)[:1]:
            if wire["r"] and (coin := self._coins.get(wire["a"])):
                exits.judge_price(record, coin, wire)
                asks = self._asks.standing(names.order_name(wire))
                if wire["t"] == _AT_ONCE and all(ask.arrivals for ask in asks):
                    record.closings.take_close(coin)

    def take(self, signer, envelope, answer):
        record, action = self._record, msgspec.to_builtins(envelope.action)
        is_guardian = signer in record.mandates
        who = "the guardian" if is_guardian else "the owner"
        record.tell("the venue gets from", who, action, "->", answer["response"], is_detail=True)
        has_acted = answer["status"] == "ok"
        if has_acted and action["type"] == "updateLeverage":
            for coin, setting in record.account.leverages.items():
                record.leverages[coin].set(record.now(), setting.value)
        if not is_guardian:
            record.backstop.take_others_action()
            self._note_others_orders(action)
            return
        if action["type"] not in SIGNABLE:
            record.violate("not-signable", f"the guardian signed {action['type']}")
        if self._done.get(envelope.nonce) != action:  # A resend of what is done blocks nothing.
            self._note_arrival(action, str(answer["response"]))
        record.backstop.take_arrival(action, answer)
        if has_acted:
            opens = any(not order["r"] for order in names.orders_in(action))
            self._done[envelope.nonce] = action
            self.acted.append((record.now(), envelope.nonce, opens))
            self._check_cancels(action, answer)
            self._check_changes(action)
            self._check_closes(action, answer)
            self._check_orders(action, signer)

    def _note_others_orders(self, action):
        record = self._record
        for order in record.account.open.values() if action["type"] == "order" else ():
            if order.placed_ms == record.unix_ms() and not order.spec.r:
                record.outside.take_trade(order.market.name, order.oid)

    def _check_closes(self, action, answer):
        if action["type"] != "order" or (wire := action["orders"][0])["t"] != _AT_ONCE:
            return
        status, asks = (
            answer["response"]["data"]["statuses"][0],
            self._asks_for(names.order_name(wire))[1],
        )
        if asks and asks[-1].coin and len(asks[-1].arrivals) == 1:
            exits.judge_reduction(self._record, asks[-1], wire, status)

    def _note_arrival(self, action, said):
        refusal = said[:200] if any(words in said for words in _BLOCKS) else None
        for name in names.names_in(action):
            for ask in self._asks_for(name)[1]:
                ask.arrivals.append((self._record.now(), refusal))

    def _closes_like(self, name):
        """The order of a `/v1/close` can look just like one that a bot asked for."""
        is_close = name[0] == "order" and name[3] and name[5] is None
        return self._asks.standing(names.close_name(name[1])) if is_close else []

    def _asks_for(self, name):
        """The name under which this was asked for, and the asks."""
        found = self._asks.standing(name)
        if closes := self._closes_like(name):
            if all(name in ask.placed_at or ask.was_turned_away for ask in found):
                return names.close_name(name[1]), closes
        elif name[0] == "cancel" and (order := self._record.account.orders.get(name[1])):
            other = order.oid if isinstance(name[1], str) else order.spec.c
            found = found + self._asks.standing(names.cancel_name(other))
        return name, found

    def _check_cancels(self, action, answer):
        record = self._record
        for index, target in enumerate(names.cancels_in(action)):
            if answer["response"]["data"]["statuses"][index] != "success":
                continue
            order = record.account.orders[target]
            if order.oid in record.backstop.oids:
                record.backstop.take_cancel(order, self._asks_for(names.cancel_name(target))[1])
                continue
            asks = self._asks_for(names.cancel_name(target))[1]
            if asks := [ask for ask in asks if self._may_still_arrive(ask)]:
                # Any opening may have been pulled meanwhile, so its client's answer is judged.
                is_ours = order.oid in record.own_orders
                is_unasked = record.closings.may_cancel(order) or self._chosen.is_asked_for(order)
                if (order.spec.r or not is_ours) and not is_unasked:
                    walls.check_touch(record, asks, order)
                continue
            if self._gives_way_to_the_attached_stop(order) or self._chosen.explains(order):
                continue
            record.count("checked", "a cancel by the guardian itself")
            if order.oid not in record.own_orders and may_be_forgotten(record, order):
                record.count("reached", "a lost ledger takes another home's order for its own")
            elif order.oid not in record.own_orders or order.spec.r:
                if record.closings.explains_cancel(order):
                    continue
                text = f"unasked, it cancelled {order.oid}, which is not one of its openings"
                record.violate("wrong-cancel", text)

    def _may_still_arrive(self, ask):
        """A guardian forgets what its last run was asked, though that may still be on its way."""
        record, now = self._record, self._record.now()
        is_held_up = record.most("exchange-failing", ask.at, now)
        way = _HELD_UP_SECONDS if is_held_up else assumptions.READ_WITHIN
        return now - ask.sent_at < way or record.is_one_run(ask.sent_at, now)

    def _check_changes(self, action):
        orders = self._record.account.orders
        for target, new in names.changes_in(action):
            old = orders.get(target)
            if old and old.oid in self._record.backstop.oids and not is_backstop(new):
                self._record.violate("wall-crossed", f"a client changed the backstop {old.oid}")
            elif old and target != new.get("c") and not is_backstop(new):
                walls.check_touch(self._record, self._asks.recent(names.order_name(new)), old)

    def _check_orders(self, action, agent):
        record, placed = self._record, []
        for wire in names.orders_in(action):
            order = record.account.orders.get(wire.get("c"))
            if is_backstop(wire):
                continue
            if wire.get("c") is None:
                record.violate("unrecorded", "an order has no cloid to tie it to the journal")
            elif order and order.placed_ms == record.unix_ms() and self._is_new(order):
                ask = record.own_orders[order.oid] = self._ask_behind(wire, order)
                record.own_orders |= dict.fromkeys((child.oid for child in order.children), ask)
                if ask and not wire["r"]:
                    placed.append((ask, order))
                elif ask:
                    self._chosen.take_order(order)
        for ask, order in placed:
            batch = [order for _, order in placed]
            self._check_opening(Opening(record, ask, agent, order, batch, self.days))

    def _is_new(self, order):
        is_rejected = order.reports[0][1]["status"].lower().endswith("rejected")
        return not is_rejected and order.oid not in self._record.own_orders

    def _ask_behind(self, wire, order):
        record = self._record
        name, asks = self._asks_for(names.order_name(wire))
        if waiting := [ask for ask in asks if name not in ask.placed_at]:
            waiting[-1].placed_at[name] = record.now()
            return waiting[-1]
        if record.closings.explains_order(order):
            return None
        if opening := self._partly_filled_behind(order):
            record.count("reached", "a stop for the part of an opening that has filled")
            self._stops_of_parts[order.oid] = opening
            self._stopped_in_part[opening.oid] = self._stopped(opening) + order.asked_size
            return record.own_orders[opening.oid]
        if not asks and wire["r"] and wire["t"] == _AT_ONCE:
            loss = f"the loss has never passed {record.loss.worst_ever.latest:.2f} USD"
            record.violate("close-out/early", f"nothing calls for close {order.oid}: {loss}")
        elif not asks:
            record.violate("unasked", f"no client asked for order {order.oid}")
        elif not wire["r"] or not may_be_unrecorded(record, asks[-1].placed_at[name]):
            record.violate("doubled", f"order {order.oid} repeats one that was placed: {name}")
        return asks[-1] if asks else None

    def _partly_filled_behind(self, stop):
        """The API gives each part that fills the stop-loss that was attached, and only once."""
        record, wanted = self._record, (stop.spec.a, stop.spec.b, stop.spec.r, stop.spec.t)
        for oid in record.own_orders:
            opening = record.account.orders[oid]
            attached = [(c.spec.a, c.spec.b, c.spec.r, c.spec.t) for c in opening.children]
            if wanted in attached and 0 < stop.asked_size <= opening.filled - self._stopped(
                opening
            ):
                return opening if stop.asked_size < opening.asked_size else None
        return None

    def _gives_way_to_the_attached_stop(self, stop):
        """The venue arms that one once the opening has filled in full."""
        opening = self._stops_of_parts.get(stop.oid)
        return opening is not None and opening.filled >= opening.asked_size

    def _stopped(self, opening):
        return self._stopped_in_part.get(opening.oid, 0)

    def _check_opening(self, opening):
        self.days.add(opening)
        self._record.count("checked", "an opening")
        for check in (*CHECKS, *format_2.CHECKS, *walls.CHECKS):
            if fault := check(opening):
                what = f"order {opening.order.oid} of {opening.ask.client} in {opening.coin}"
                kind = check.__name__.replace("_", "-")
                self._record.violate(f"limit-passed/{kind}", f"{what}: {fault}")
