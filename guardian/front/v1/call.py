"""One validated call, as a handler gets it."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from account.catalog import Perp
from account.events import Kind
from guardian.front.access import Access
from mandate.errors import MandateError
from mandate.refusal import Rule
from venue.client import Venue
from venue.errors import VenueUnreachable

REPLAYED = "Idempotent-Replayed"
Info = Callable[[bytes], Awaitable[tuple[int, bytes]]]  # Takes a query as `/info` does.
T = TypeVar("T")


class Call(msgspec.Struct, frozen=True, kw_only=True):
    access: Access
    lookups: Venue  # Paid for from the clients' share of the budget.
    info: Info  # So is this, which also pays for the rows of a long answer.
    client: str  # Empty on an open route called without a token.
    route: str
    body: Any
    query: Any
    path: Any
    key: str | None
    requests_per_minute: int | None
    reply_headers: dict[str, str] = {}

    def ledger_key(self, key: str) -> str:
        """Each client has Idempotency-Keys of its own."""
        return f"{self.client} key {key}"

    @property
    def is_replay(self) -> bool:
        return REPLAYED in self.reply_headers

    def find_perp(self, market: str) -> Perp | None:
        catalog = self.access.account.catalog
        return catalog.by_name.get(market) if catalog else None

    def perp(self, market: str) -> Perp:
        if perp := self.find_perp(market):
            return perp
        if (catalog := self.access.account.catalog) is None:
            raise MandateError(Rule.STALE_DATA, "no list of markets yet", "try again later")
        hint = "use a name from /v1/state, exactly as it is spelled there"
        if alike := [name for name in catalog.by_name if name.lower() == market.lower()]:
            hint = f"names are exact, so send {alike[0]}"
        raise MandateError(Rule.MARKET_NOT_ALLOWED, f"{market} is not among the markets", hint)

    async def fetch_mark(self, market: str, seconds: float) -> None:
        if (perp := self.find_perp(market)) and self.access.account.mark(perp.name) is None:
            await self.access.fetch([(Kind.MARK, perp.name)], seconds)

    async def ask(self, kind: str, shape: type[T], **arguments: object) -> T:
        """Asks the venue for what the guardian keeps no reading of."""
        status, data = await self.info(msgspec.json.encode({"type": kind, **arguments}))
        if status == 429:
            message = "clients' queries have used their share for now"
            raise MandateError("rate-limited", message, "wait a minute")
        try:
            if status == 200:
                return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
        raise VenueUnreachable(f"the venue gave no usable answer to {kind}")
