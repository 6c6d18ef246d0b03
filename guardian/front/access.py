"""All that an HTTP handler can do. It leads neither to the key nor to the journal's writer."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal

from account.account import Account
from account.events import Kind
from account.standing import Standing
from guardian.request import Record, Request
from journal.entries import RequestEntry
from mandate.errors import MandateError
from mandate.narrowing import Layers
from mandate.terms import Terms

FETCH_SECONDS = 2  # The longest that a call waits for a missing reading.
_SECRET_DIGITS = 64
_HEX_RUN = re.compile(rb"[0-9a-fA-F]{%d,}" % _SECRET_DIGITS)
_MOST_LOOK_UPS = 32  # No valid request needs so many, and thousands would delay exits.


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    # Who is calling.
    client_with_address: Callable[[str], str | None]
    client_with_token: Callable[[str], str | None]
    # Asking for an action, or only for its verdict.
    submit: Callable[[Request], Awaitable[Record]]
    preview: Callable[[Request], Awaitable[RequestEntry]]
    # Freezes this client until the owner lifts it. Raises `MandateError` unless that is on disk.
    freeze_self: Callable[[str, str], None]  # The second argument is its reason, for the journal.
    # Read-only views. A name passed to one of them is a client's name.
    standing: Callable[[str], Standing]
    placed_by: Callable[[int | None, str | None], str | None]  # The client, by oid and cloid.
    record_of: Callable[[str], Record | None]
    newest_entries: Callable[[int], list[tuple[int, bytes]]]
    get_account: Callable[[], Account]
    # Fresh reads from the venue. The last argument of each `fetch` is a timeout in seconds.
    fetch: Callable[[list[tuple[Kind, str]], float], Awaitable[None]]
    fetch_positions: Callable[[str, float, float], Awaitable[bool]]
    fetch_positions_for_exit: Callable[[str, float], Awaitable[bool]]
    refresh_missing: Callable[[list[str]], Awaitable[None]]

    @property
    def account(self) -> Account:
        return self.get_account()

    def terms(self) -> Terms:
        return self.account.settings.terms

    def limits(self, client: str) -> Layers:
        return self.account.settings.limits(client)

    def owners_size(self, market: str) -> Decimal | None:
        return self.account.owners_size(market)

    def require_no_secret(self, journaled: bytes) -> None:
        """The journal keeps a request for good, and is exported, so no secret may get into it."""
        runs = _HEX_RUN.findall(journaled)
        ends = {end for run in runs for end in (run[:_SECRET_DIGITS], run[-_SECRET_DIGITS:])}
        if len(ends) > _MOST_LOOK_UPS or any(self.client_with_token(end.decode()) for end in ends):
            raise MandateError("malformed", "the request holds a client's secret", "leave that out")
