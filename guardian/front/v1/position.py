"""What is known of the position that a close or a stop is meant for."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

from account.events import Kind
from guardian.front.v1.call import EXIT_FETCH_SECONDS, Call
from guardian.front.v1.cancelling import own_openings
from guardian.front.v1.fills import closed_positions
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.refusal import Rule

_OLD_SECONDS = 2  # By the venue's own time on a reading.
_FILLS_SECONDS = 0.5
_WAS_OLD = "the position could not be read afresh, so this went by older readings; read the state"


@dataclass(frozen=True, slots=True)
class Held:
    call: Call
    market: str
    is_answered: bool  # The venue has just given a reading that is fresh enough for the limits.
    is_old: bool  # An order may well have filled since the reading.

    @property
    def warnings(self) -> list[str]:
        return [_WAS_OLD] if self.is_old else []

    def size(self) -> Decimal:
        """Negative if short. Raises if there is no position."""
        market = self.call.perp(self.market).name
        if held := self.call.view.holding(market).size:
            return held
        # A caller that is told "no position" stops trying to exit, so that answer needs a fresh
        # reading.
        if not self.is_answered or self.is_old or self._unseen_sizes():
            hint = "try again, or send a reduce-only order with a size"
            raise MandateError(Rule.STALE_DATA, "no fresh reading of the position", hint)
        message, hint = f"there is no position in {market}", "nothing to do"
        for last in (each for each in closed_positions(self.call) if each.market == market):
            message += f"; the last was closed at {last.at}, at {last.price}, by {last.closed_by}"
        if own_openings(self.call, market):
            hint = "an opening of yours still rests there; cancel it if it is unwanted"
        raise MandateError("no-position", message, hint)

    def agents_part(self) -> Decimal | None:
        """None unless a part of the position is the owner's. Raises if all of it is."""
        view = self.call.view
        if not (owners := (held := view.holding(self.market)).owners_size):
            return None
        # Reduce-only does not keep a second close from taking the owner's part. Another client's
        # exit, or one that may be lost, must not hold this one back.
        own = (o for o in view.orders() if (o.client, o.market) == (self.call.client, self.market))
        since_ms = view.now().ms - _OLD_SECONDS * 1000
        sent = (o for o in own if o.oid is None and not o.trigger_price and o.since_ms > since_ms)
        closing = sum(order.size for order in sent if order.reduce_only) + held.closed_unshown
        if (part := abs(held.size - owners) - closing) > 0:
            return part.copy_sign(owners)
        if closing or self.is_old:
            message = "it is not known yet whether any of the position is left to you"
            raise MandateError(Rule.STALE_DATA, message, "try again")
        hint = "leave it alone; if you did open some, send a reduce-only order with that size"
        raise MandateError(Rule.NOT_OWN_EXIT, f"the position in {self.market} is the owner's", hint)

    def largest_sizes(self) -> list[Decimal]:
        """One for each side that the position can be on. Raises if there is none."""
        return self._unseen_sizes() or [self.size()]

    def _unseen_sizes(self) -> list[Decimal]:
        view = self.call.view
        may_lack = self.is_old or view.now().lag_ms > _OLD_SECONDS * 1000
        return [size for size in view.holding(self.market).most_sizes if size and may_lack]


async def read_position(call: Call, market: str) -> Held:
    is_answered, dex = False, dex_of(market)
    if market in call.view.perps():
        is_answered, _ = await asyncio.gather(
            call.access.fetch_positions_for_exit(dex, EXIT_FETCH_SECONDS),
            call.fetch_mark(market, EXIT_FETCH_SECONDS),
        )
        # Only the fills say which part of a shared position is the owner's.
        if (held := call.view.holding(market)).owners_size is not None and not held.is_explained:
            await call.access.fetch([(Kind.FILLS, "")], _FILLS_SECONDS)
    return Held(call, market, is_answered, call.view.age(Kind.POSITIONS, dex) > _OLD_SECONDS)
