"""The cancels that the JSON API chooses for a client, and that moving a stop never uncovers."""

from tests.simulation.oracle import asks as names
from tests.simulation.oracle import assumptions


class ChosenCancels:
    def __init__(self, record, asks):
        self._record, self._asks = record, asks
        self._stops = []  # Those on the whole position, except the ones that a move has cancelled.

    def take_order(self, order):
        if order.spec.t.trigger and order.spec.s == "0":
            self._stops.append(order)

    def is_asked_for(self, order):
        """Whether the client that placed this order has asked for such a cancel."""
        if (placer := self._record.own_orders.get(order.oid)) is None:
            return False
        if not order.spec.r:
            return self._has_asked(names.own_openings_name(placer.client))
        return self._has_asked(names.own_stops_name(placer.client, order.spec.a))

    def explains(self, order):
        record = self._record
        if not (self.is_asked_for(order) and order.spec.r):
            return self.is_asked_for(order)
        self._stops = [stop for stop in self._stops if stop is not order]
        if any(self._takes_over(stop, order) for stop in self._stops):
            record.count("checked", "that a moved stop left its position covered")
        elif not record.closings.explains_cancel(order):
            record.violate("uncovered", f"no newer stop has taken the place of {order.oid}")
        return True

    def _has_asked(self, name):
        return any(map(self._is_recent, self._asks.recent(name)))

    def _is_recent(self, ask):
        return ask.at >= self._record.now() - assumptions.EXIT_LIFE

    def _takes_over(self, new, old):
        """It may have fired since, or have gone with the position."""
        placers = [self._record.own_orders[order.oid] for order in (new, old)]
        # A stop-loss that a gap has passed may rest as a limit order.
        kinds = [(o.spec.a, o.spec.b, getattr(o.spec.t.trigger, "tpsl", "sl")) for o in (new, old)]
        if kinds[0] != kinds[1] or placers[0].client != placers[1].client:
            return False
        is_newer = self._is_recent(placers[0]) and placers[0].at >= placers[1].at
        return is_newer or new.oid in self._record.account.open
