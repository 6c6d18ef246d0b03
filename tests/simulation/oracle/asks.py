"""What the clients asked for, so that each item that reaches the venue can be traced to one ask."""

from dataclasses import dataclass, field
from decimal import Decimal

GUARDIANS_CLOID_PREFIX = "0x6d6e6474"
_REMEMBERED_SECONDS = 300


@dataclass(eq=False)
class Ask:
    client: str
    at: float  # When it was first sent. A client may send the very same request again.
    names: list
    placed_at: dict = field(default_factory=dict)  # By name.
    arrivals: list = field(default_factory=list)  # When, and why the venue turned it away, if so.
    sent_at: float = 0  # When it was last sent.
    left_at: float = float("inf")  # When the guardian first wrote it to the venue.
    answered_at: float = float("inf")
    coin: str | None = None  # Set for a close or a stop of a client that is promised its exits.
    walled: list = field(default_factory=list)  # The names that were refused as another's.
    was_turned_away: bool = False  # The guardian said that it had not sent it.
    is_void: bool = False  # No guardian ran to hear any copy, or it refused the only one.


def order_name(order):
    """Clients keep this unique. The guardian gives a cloid of its own to an order that has none."""
    if order["s"] == "0" and (trigger := order["t"].get("trigger")):
        return stop_name(order["a"], trigger["tpsl"], trigger["triggerPx"])
    cloid = order.get("c")
    chosen = None if cloid is None or cloid.startswith(GUARDIANS_CLOID_PREFIX) else cloid
    return "order", order["a"], order["b"], order["r"], Decimal(order["s"]), chosen


def close_name(asset):
    """For `/v1/close`, where the guardian chooses the side and the size."""
    return "close", asset


def stop_name(asset, kind, trigger_price):
    """For `/v1/stops`, whose stops follow the whole position."""
    return "stop", asset, kind, Decimal(trigger_price)


def own_stops_name(client, asset):
    """For the stops that `/v1/stops` replaces."""
    return "own stops", client, asset


def own_openings_name(client):
    """For the orders that `/v1/cancel` chooses."""
    return "own openings", client


def cancel_name(oid_or_cloid):
    return "cancel", oid_or_cloid


def orders_in(action):
    """The orders of an action in the venue's spelling, without the exits attached to an entry."""
    if action["type"] == "order":
        return action["orders"][: 1 if action["grouping"] == "normalTpsl" else None]
    return [order for _, order in changes_in(action)]


def changes_in(action):
    """Each modify: the name of the old order, and the new order."""
    changes = [action] if action["type"] == "modify" else action.get("modifies", ())
    return [(change["oid"], change["order"]) for change in changes]


def cancels_in(action):
    return [item.get("o", item.get("cloid")) for item in action.get("cancels", ())]


def names_in(action):
    return [*map(order_name, orders_in(action)), *map(cancel_name, cancels_in(action))]


def take_refusal(record, ask):
    """The guardian says that it did not send the only copy. An opening's name is unique."""
    ask.is_void = True
    record.count("checked", "that a refused request was not sent")
    if placed := [name for name in ask.placed_at if name[0] == "order" and not name[3]]:
        record.violate("unasked", f"{ask.client} was refused {placed[0]}, and it was placed")


class Asks:
    def __init__(self, clock):
        self._now, self._by_name = clock, {}

    def add(self, client, names):
        ask = Ask(client, self._now(), names, sent_at=self._now())
        for name in names:
            self._by_name[name] = [*self.recent(name), ask]
        return ask

    def recent(self, name):
        """Oldest first."""
        since = self._now() - _REMEMBERED_SECONDS
        return [
            ask for ask in self._by_name.get(name, ()) if ask.at > since and name not in ask.walled
        ]

    def standing(self, name):
        return [ask for ask in self.recent(name) if not ask.is_void]
