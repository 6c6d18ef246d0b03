"""A rehearsal's result, for people and for programs."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mandate.card import WIDTH, usd
from mandate.errors import printable
from mandate.limits import LIMITS, Limits
from mandate.refusal import Refused, Rule
from mandate.terms import iso_time, spell_time
from owner.rehearse.replay import FORMAT, Outcome, Trip
from owner.rehearse.tightest import as_flags
from owner.rehearse.timeline import Sent, Timeline
from venue.history import about_crowded

_ASSUMED = {
    "marks": (
        "The venue keeps no past marks, so each market is valued at the account's last fill in it."
        " A loss that came and went between two fills is not seen, and one that another market"
        " offset may show."
    ),
    "leverage": (
        "The venue keeps no past leverage settings. They are taken to be within the limit, and"
        " --max-leverage is not measured."
    ),
    "loss-count": (
        "The loss is counted from zero at the start, as under one key. A mandate that you sign now"
        " starts with the loss that its home has already counted, which `mandate status` shows."
    ),
    "refusals": (
        "A refusal would have changed what came after. A refused opening and its fills are left"
        " out, but every later order is replayed as it was really sent."
    ),
    "own-trades": "The venue does not say who sent an order, so your own count as the bot's.",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Rehearsal:
    timeline: Timeline
    limits: Limits
    named: Mapping[str, Any]  # The limits that were tried. The others were left wide open.
    outcome: Outcome
    tightest: Limits | None
    still_refused: Outcome  # Under the tightest limits.

    def to_json(self) -> dict[str, Any]:
        timeline, outcome, history = self.timeline, self.outcome, self.timeline.record.history
        requests, tightest = timeline.requests, self.tightest
        return {
            "format": FORMAT,
            "limits": {LIMITS[name].flag: LIMITS[name].show(v) for name, v in self.named.items()},
            "history": {
                "since": iso_time(requests[0].placed.seen_ms) if requests else None,
                "until": iso_time(history.read_at_ms),
                "orders": len(requests),
                "fills": len(timeline.fills),
                "orders_kept_from": _time_or_none(history.orders_from_ms),
                "fills_kept_from": _time_or_none(history.fills_from_ms),
            },
            "refused": outcome.refused,
            "refusals": _refusals_json(outcome),
            "daily_loss_trips": [_trip_json(trip) for trip in outcome.daily_trips.values()],
            "max_loss_trip": outcome.term_trip and _trip_json(outcome.term_trip),
            "tightest": tightest
            and {
                "flags": " ".join(as_flags(tightest)),
                "still_refused": _refusals_json(self.still_refused),
            },
            "notes": dict(self._notes()),
        }

    def full_text(self) -> str:
        if not self.timeline.requests:
            return self._nothing_to_rehearse("of this account in that period")
        lines = [*self._verdict_lines(firsts=True), *self._tightest_lines(), ""]
        lines += (_wrap(f"Note: {text}", "  ") for _, text in self._notes())
        return "\n".join(lines)

    def short_text(self) -> str:
        if not self.timeline.requests:
            return self._nothing_to_rehearse("of this account")
        caveat = (
            "Past marks and leverage are assumed, and a refusal would have changed what came after."
            " `mandate rehearse` says more, and finds the tightest limits that refuse nothing."
        )
        return "\n".join([*self._verdict_lines(firsts=False), "", _wrap(caveat)])

    def _nothing_to_rehearse(self, which: str) -> str:
        if self.timeline.record.history.crowded_ms:
            return _wrap(f"{self._reach()} No perp order follows, so there is none to rehearse.")
        return f"The venue has no perp orders {which} to rehearse."

    def _verdict_lines(self, *, firsts: bool) -> Iterator[str]:
        timeline, outcome = self.timeline, self.outcome
        orders, since = len(timeline.requests), spell_time(timeline.requests[0].placed.seen_ms)
        yield f"Replayed from {since}. Orders: {orders:,}. Fills: {len(timeline.fills):,}."
        if firsts and self.named:
            shown = (f"{LIMITS[n].flag} {LIMITS[n].show(v)}" for n, v in self.named.items())
            yield _wrap(f"Limits tried, in format {FORMAT}: {'; '.join(shown)}.", "  ")
        if not self.named:
            yield "No limit was named, so none was tried."
            return
        yield f"\nThese limits would have refused {outcome.refused or 'none'} of the orders."
        for rule, refused in _by_rule(outcome):
            yield f"  {len(refused):>5}  {rule}"
            if firsts:
                sent, refusal = refused[0]
                first = printable(f"The first is {sent.placed}: {refusal.message}.")
                yield textwrap.indent(textwrap.fill(first, WIDTH - 9), " " * 9)
        if trips := list(outcome.daily_trips.values()):
            days = f" It would have tripped on {len(trips)} days in all." * (len(trips) > 1)
            yield _wrap(f"The daily loss limit would have tripped {_when(trips[0])}.{days}")
        if trip := outcome.term_trip:
            what = "closed the positions" if self.limits.closes_at_max_loss else "stopped openings"
            yield _wrap(f"The loss limit would have {what} {_when(trip)}.")
        if (self.limits.max_loss_usd or self.limits.max_daily_loss_usd) and not (trips or trip):
            without = ", once the refused orders are left out" if outcome.refused else ""
            yield _wrap(f"No loss limit would have tripped at the prices of these fills{without}.")

    def _tightest_lines(self) -> Iterator[str]:
        if self.tightest is None:
            yield "\nThe history has no opening that a mandate could allow, so it shows no limits."
            return
        left = ", ".join(f"{len(found)} as {rule}" for rule, found in _by_rule(self.still_refused))
        yield f"\nThe tightest limits that refuse nothing{' else' * bool(left)}:\n"
        yield "  " + " \\\n  ".join(as_flags(self.tightest)) + "\n"
        yield "They leave no room, so widen them before you sign, above all the loss limits."
        if left:
            yield _wrap(f"Some orders are refused whatever the limits: {left}.")

    def _reach(self) -> str:
        record = self.timeline.record
        history = record.history
        reach = "The venue still has every order and fill of this period."
        if history.crowded_ms:
            reach = f"{about_crowded(history.crowded_ms)} The rehearsal begins after that."
        elif history.fills_from_ms and history.fills_from_ms >= record.since_ms:
            reach = f"The venue has fills only from {spell_time(history.fills_from_ms)}."
        elif history.orders_from_ms > record.since_ms:
            reach = "The venue still has every fill of this period."
        if history.orders_from_ms > record.since_ms:
            reach += (
                f" It has orders only from {spell_time(history.orders_from_ms)}, so earlier ones"
                " that never filled are missing."
            )
        return reach

    def _notes(self) -> Iterator[tuple[str, str]]:
        timeline, record = self.timeline, self.timeline.record
        yield "reach", self._reach()
        yield from _ASSUMED.items()
        if rebuilt := sum(sent.placed.as_sent is None for sent in timeline.requests):
            text = (
                f"Orders known only by their fills, such as TWAP slices: {rebuilt:,}. Each is taken"
                " as an order for what it traded, and as reduce-only if it only closed."
            )
            yield "fills-only", text
        if others := sum(not fill.is_perp for fill in timeline.fills):
            text = f"Spot and outcome fills not replayed, as a guardian signs none: {others:,}."
            yield "not-perps", text
        most = self.limits.max_leverage
        if high := sorted(c for c, held in record.positions.items() if held.leverage.value > most):
            text = f"Leverage is now above {most}x in {', '.join(high)}. The guardian lowers it"
            yield "leverage-now", printable(f"{text} before it opens there, which takes margin.")


def _by_rule(outcome: Outcome) -> list[tuple[Rule, list[tuple[Sent, Refused]]]]:
    return [(rule, outcome.refusals[rule]) for rule in Rule if rule in outcome.refusals]


def _refusals_json(outcome: Outcome) -> dict[str, Any]:
    return {
        rule: {
            "count": len(refused),
            "first": _first_json(*refused[0]),
            "oids": [sent.placed.oid for sent, _ in refused],
        }
        for rule, refused in _by_rule(outcome)
    }


def _first_json(sent: Sent, refusal: Refused) -> dict[str, Any]:
    return {
        "oid": sent.placed.oid,
        "time": iso_time(sent.placed.seen_ms),
        "market": sent.perp.name,
        "side": "buy" if sent.order.is_buy else "sell",
        "size": sent.order.size_text,
        "price": sent.order.price_text,
        "message": refusal.message,
    }


def _trip_json(trip: Trip) -> dict[str, Any]:
    time = iso_time(trip.at_ms)
    return {"day": time[:10], "time": time, "loss_usd": round(trip.loss_usd, 2)}


def _time_or_none(unix_ms: int) -> str | None:
    return iso_time(unix_ms) if unix_ms else None


def _when(trip: Trip) -> str:
    return f"by {spell_time(trip.at_ms)}, with {usd(round(trip.loss_usd, 2))} lost"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)
