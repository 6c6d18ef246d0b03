"""One validated call, as a handler gets it, and its way to the pipeline and to the venue."""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from account.catalog import Perp
from account.events import Kind
from guardian.front.access import Access
from guardian.request import Request
from guardian.shares import Quota
from guardian.view import View
from journal.records import Record
from mandate.actions import Action
from mandate.errors import MandateError
from mandate.refusal import Rule
from venue.errors import VenueUnreachable

REPLAYED = "Idempotent-Replayed"
EXIT_FETCH_SECONDS = 1  # An exit goes out after this long, on what is known by then.
T = TypeVar("T")


class Api(msgspec.Struct, frozen=True):
    """What all calls share."""

    access: Access
    info: Callable[[bytes], Awaitable[tuple[int, bytes]]]  # Takes a query as `/info` does.
    listings: Quota  # For reads of the open orders, out of the guardian's own share of the budget.
    requests_per_minute: int | None


class Call(msgspec.Struct, frozen=True, kw_only=True):
    api: Api
    client: str  # Empty on an open route called without a token.
    route: str
    body: Any
    query: Any
    path: Any
    key: str | None
    reply_headers: dict[str, str] = {}

    @property
    def access(self) -> Access:
        return self.api.access

    @property
    def view(self) -> View:
        return self.api.access.view

    @property
    def is_replay(self) -> bool:
        return REPLAYED in self.reply_headers

    def record_of(self, key: str | None) -> Record | None:
        return self.access.record_of(self._ledger_key(key)) if key else None

    def request(self, build: Callable[[], Action]) -> Request:
        terms = self.view.terms()
        return Request(
            client=self.client,
            asked=msgspec.json.encode({"route": self.route, "body": self.body}),
            build=build,
            vault_address=None if terms.account == terms.owner else terms.account,
            idempotency_key=self.key and self._ledger_key(self.key),
        )

    async def submit(self, build: Callable[[], Action]) -> Record:
        """Hands the action to the same pipeline, verdict and journal as `/exchange`."""
        is_built, first = False, self.record_of(self.key)

        def build_and_note() -> Action:
            nonlocal is_built
            is_built = True
            return build()

        record = await self.access.submit(request := self.request(build_and_note))
        if bytes(record.request.request) != request.asked:
            message = "this Idempotency-Key was used for another request"
            raise MandateError("key-reused", message, "a new request takes a new key")
        if first or not is_built:  # A repeat that waited for the first request is never built.
            self.reply_headers[REPLAYED] = "true"
        return record

    def perp(self, market: str) -> Perp:
        if perp := (perps := self.view.perps()).get(market):
            return perp
        if not perps:
            raise MandateError(Rule.STALE_DATA, "no list of markets yet", "try again later")
        hint = "use a name from the state, exactly as it is spelled there"
        if alike := [name for name in perps if name.lower() == market.lower()]:
            hint = f"names are exact, so send {alike[0]}"
        raise MandateError(Rule.MARKET_NOT_ALLOWED, f"{market} is not among the markets", hint)

    async def fetch_mark(self, market: str, seconds: float) -> None:
        if market in self.view.perps() and not self.view.is_fresh(Kind.MARK, market):
            await self.access.fetch([(Kind.MARK, market)], seconds)

    def mark(self, market: str, otherwise: Decimal = Decimal(0), closes: bool = False) -> Decimal:
        """The verdict refuses an opening that was sized at an old mark. An exit must go out."""
        quote = self.view.quote(market)
        if mark := (closes and quote.exit_mark) or quote.last_mark or otherwise:
            return mark
        raise MandateError(Rule.STALE_DATA, f"no mark for {market}", "try again later")

    async def ask(self, kind: str, shape: type[T], seconds: float = 10, **arguments: object) -> T:
        """Asks the venue, out of the clients' share of the budget."""
        try:
            async with asyncio.timeout(seconds):
                status, data = await self.api.info(msgspec.json.encode({"type": kind, **arguments}))
            if status == 200:
                return msgspec.json.decode(data, type=shape)
            if status == 429:
                message = "clients' queries have used their share for now"
                raise MandateError("rate-limited", message, "wait a minute")
        except (msgspec.DecodeError, ValueError, RecursionError, TimeoutError):
            pass
        raise VenueUnreachable(f"the venue gave no usable answer to {kind}")

    def _ledger_key(self, key: str) -> str:
        """Each client has Idempotency-Keys of its own."""
        return f"{self.client} key {key}"
