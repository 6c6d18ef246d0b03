"""`mandate flatten`: freezes, has a guardian close everything, and reads the result back."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from account.closing import FLATTEN_SECONDS
from account.shapes import Position, VenueOrder
from agentkey.home import Home
from guardian.companions import send_alerts_once
from guardian.control import ask_guardian, kill_guardian, sole_guardian
from guardian.service import Options, require_guardable, run_guardian
from mandate import loose
from mandate.errors import MandateError, printable
from mandate.ethereum import parse_address
from mandate.markets import Markets
from owner.ceremony.books import describe_order, describe_position, read_book
from owner.ceremony.checks import local_ms
from owner.context import Context, at_venue
from owner.status.counts import read_carried
from venue.catalog import read_catalog, read_dexes
from venue.choice import settle_url
from venue.client import Venue

_LAST_ROUND_SECONDS = 45  # How long after its deadline the guardian may still be working.
_PREVIEW_SECONDS = 2  # The longest that showing what is open may delay the close.
_READ_BACK_PAUSES = (0, 1, 2, 4)  # Our own read may lag behind the guardian's.
_ORDERS_LAG = "Its list of orders can lag by up to a minute, so run this again then to be sure."


@dataclass(frozen=True, slots=True)
class _Reach:
    account: str
    markets: Markets  # The counted markets.
    exit_markets: Markets  # Those in which it may exit, which includes earlier keys' markets.


@dataclass(frozen=True, slots=True)
class Holdings:
    positions: list[Position]
    orders: list[VenueOrder]
    elsewhere: list[Position]  # On the same dexes, in markets that are left alone.

    def lines(self) -> list[str]:
        return [*map(describe_position, self.positions), *map(describe_order, self.orders)]


async def read_holdings(venue: Venue, account: str, markets: Markets) -> Holdings:
    dexes = markets.dexes()
    if dexes != {""}:
        dexes = dexes.intersection(await read_dexes(venue))
    _, positions, orders = await read_book(venue, parse_address(account), dexes)
    return Holdings(
        [held for held in positions if held.coin in markets],
        [order for order in orders if order.coin in markets],
        [held for held in positions if held.coin not in markets],
    )


def flatten(context: Context, markets: str | None = None, yes: bool = False) -> bool:
    """Whether the venue shows the markets flat afterwards. It reports through `context.done`."""
    home = context.home
    try:
        running, is_silent = ask_guardian(home, {"command": "status"}), False
    except MandateError:
        running, is_silent = None, True
    reach, url = _reach(home, running), _venue_url(context, running)
    chosen = reach.markets if markets is None else _choose(markets, reach.exit_markets)
    needs_password = not (running or is_silent)
    if needs_password:
        home.require_current().require_key()
    if yes:  # Bots could go on opening for as long as a read of the venue takes.
        _freeze(context, needs_password=needs_password)
    if markets is not None and not chosen.names <= reach.exit_markets.names:
        chosen = _as_listed(context, markets, chosen, url)
    if not reach.markets <= chosen:
        context.say("The freeze stops every market, and cancels the guardian's openings in all.")
    _show(context, url, reach.account, chosen, _PREVIEW_SECONDS if yes else None)
    if not yes:
        _confirm(context)
        _freeze(context, needs_password=needs_password)
    context.say("Freezing, cancelling the openings and closing the positions.")
    request, reply = {"command": "flatten", "markets": chosen.items()}, None
    try:
        if not is_silent:
            reply = ask_guardian(home, request, FLATTEN_SECONDS + _LAST_ROUND_SECONDS)
    except MandateError as error:
        if not (is_silent := error.code == "guardian-silent"):
            raise
    if is_silent:
        _end_silent_guardian(context)
    reply = reply or _without_guardian(context, url, request)
    found = _read_back(url, reach.account, chosen, reply["remains"])
    return _report(context, found, chosen, reply)


def _freeze(context: Context, *, needs_password: bool) -> None:
    if needs_password:  # No guardian runs, and a mistyped password should not leave it frozen.
        context.home.require_current().check_password(context.password.existing())
    with suppress(MandateError, OSError):  # A full disk must not keep the positions open.
        context.home.freeze()


def _end_silent_guardian(context: Context) -> None:
    """Only once the password is known to be right, since another must take its place."""
    home, hint = context.home, "run `mandate flatten` again with the password"
    try:
        home.require_current().check_password(context.password.existing())
        kill_guardian(home)
        hint = f"end the guardian's process, then {hint}"
        with sole_guardian(home):
            context.warn("The guardian did not answer and was ended. `mandate guard` starts it.")
    except MandateError as error:
        frozen = "the home is frozen" if home.is_frozen() else "the home could NOT be frozen"
        message = f"the guardian did not answer, so positions and orders may remain; {frozen}"
        raise MandateError("guardian-silent", f"{message}; {error.message}", hint) from None


def _venue_url(context: Context, running: dict[str, Any] | None) -> str:
    """A running guardian remembers its venue. Without one, a guess could act on the wrong one."""
    try:
        return settle_url(context.named_url, context.home)
    except MandateError:
        if running and context.named_url in (None, running["venueUrl"]):
            return str(running["venueUrl"])
        raise


def _reach(home: Home, running: dict[str, Any] | None) -> _Reach:
    """A running guardian remembers its mandates, even if their files are damaged by now."""
    if running is None:
        return _reach_on_file(home)
    markets, exit_markets = Markets.of(running["markets"]), Markets.of(running["exitMarkets"])
    return _Reach(running["account"], markets, exit_markets)


def _reach_on_file(home: Home) -> _Reach:
    try:
        require_guardable(home)
        terms = home.require_current().mandate.terms
    except MandateError as error:
        hint = f"nothing was closed, so use Hyperliquid's app if it is urgent; {error.hint}"
        raise MandateError(error.code, error.message, hint) from None
    carried = read_carried(home, local_ms())
    counted = reachable = terms.limits.markets | (carried.markets if carried else Markets())
    for old in (mandate.terms for mandate in home.readable_archive()):
        reachable |= old.limits.markets
        if carried is None and old.agent == terms.agent:  # No ledger says that these are flat.
            counted |= old.limits.markets
    return _Reach(terms.account, counted, reachable)


def _choose(typed: str, reachable: Markets) -> Markets:
    spelled = {name.lower(): name for name in reachable.names}  # So that kpepe finds kPEPE.
    chosen = Markets.of(spelled.get(item.lower(), item) for item in loose.markets(typed).items())
    if not chosen <= reachable:
        message = f"the key reaches only {reachable}, and --markets names {printable(str(chosen))}"
        raise MandateError("market-not-allowed", message, "close other markets with your wallet")
    return chosen


def _as_listed(context: Context, typed: str, chosen: Markets, url: str) -> Markets:
    """`all perps` covers any name, and a misspelt market would always be found flat."""
    try:
        return loose.markets(typed, at_venue(url, read_catalog, chosen.dexes()).by_name)
    except MandateError as error:
        frozen = ", and the home is frozen" if context.home.is_frozen() else ""
        message = f"{error.message}; nothing was closed{frozen}"
        raise MandateError(error.code, message, error.hint) from None


def _show(context: Context, url: str, account: str, markets: Markets, seconds: int | None) -> None:
    async def read(venue: Venue) -> Holdings:
        async with asyncio.timeout(seconds):
            return await read_holdings(venue, account, markets)

    try:
        found = at_venue(url, read).lines()
        text = f"This freezes the home and ends all of this in {markets}, whoever made it:"
        context.say("\n".join([text, *found]) if found else f"Nothing is open in {markets} now.")
    except (MandateError, TimeoutError) as error:  # A running guardian may know enough to close.
        context.say(f"Cannot show what is open in {markets}: {str(error) or 'the venue is slow'}.")


def _confirm(context: Context) -> None:
    if not context.interactive:
        raise MandateError("usage", "there is no terminal to confirm on", "give --yes")
    if not context.confirm("Freeze, and close everything in these markets?", default=False):
        raise MandateError("declined", "nothing was frozen or closed", "run it again to close")


def _without_guardian(context: Context, url: str, request: dict[str, Any]) -> dict[str, Any]:
    """Runs one for as long as it takes, so that every step is judged and journaled as usual."""
    options = Options(venue_url=url, port=0, requests_per_minute=None)

    async def run() -> dict[str, Any]:
        async with run_guardian(context.home, context.password.existing(), options) as running:
            return await running.obey(request)

    guardian_log = logging.getLogger("guardian")  # The report below says what matters.
    level = guardian_log.level
    guardian_log.setLevel(logging.ERROR)
    try:
        return asyncio.run(run())
    finally:
        guardian_log.setLevel(level)
        send_alerts_once(context.home)


def _read_back(url: str, account: str, markets: Markets, remains: list[str]) -> Holdings:
    try:
        for pause in _READ_BACK_PAUSES:
            time.sleep(pause)
            found = at_venue(url, read_holdings, account, markets)
            if remains or not found.lines():
                break
    except MandateError as error:
        known = f" The guardian last saw: {printable('; '.join(remains), 1000)}" if remains else ""
        message = (
            f"the result could not be read back, so positions may remain ({error.message}).{known}"
        )
        raise MandateError(error.code, message, "run `mandate flatten` again") from None
    return found


def _report(context: Context, found: Holdings, markets: Markets, reply: dict[str, Any]) -> bool:
    is_flat = not (found.lines() or reply["remains"])
    lines = [f"Flat: the venue shows no position and lists no order in {markets}.", _ORDERS_LAG]
    if not is_flat:
        lines = [
            f"NOT flat in {markets}.",
            *(f"  The venue shows: {line.strip()}" for line in found.lines()),
        ]
        lines += [f"  The guardian reports: {printable(text, 400)}" for text in reply["remains"]]
        lines.append("Run `mandate flatten` again, or close them with your wallet.")
    lines += [f"Left alone: {describe_position(held).strip()}" for held in found.elsewhere]
    lines.append(
        "The home is frozen; `mandate unfreeze` allows openings again."
        if reply["frozen"]
        else "The home could NOT be frozen, so a bot may open again. Stop it, or free some disk."
    )
    result = {
        "flat": is_flat,
        "frozen": reply["frozen"],
        "markets": markets.items(),
        "positions": [{"market": held.coin, "size": held.szi} for held in found.positions],
        "orders": [{"market": order.coin, "oid": order.oid} for order in found.orders],
        "remains": reply["remains"],
    }
    context.done(result, "\n".join(lines))
    return is_flat
