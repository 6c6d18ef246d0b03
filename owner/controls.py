"""Limits as the owner types them, notes on the policy, and the freeze."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from agentkey.clients import read_copy, remove_client, require_client
from agentkey.frozen_clients import BY_OWNER, freeze_client, read_frozen_clients, unfreeze_client
from agentkey.home import IDENTITY, Home
from agentkey.policy import read_policy, require_known_clients, require_known_markets
from guardian.control import ask_guardian
from mandate import loose
from mandate.errors import MandateError, printable
from mandate.limits import LIMITS, REQUIRED_FIRST
from mandate.markets import Markets, dex_of
from mandate.narrowing import Narrowing
from mandate.policy import Policy
from mandate.refusal import Rule
from mandate.terms import Limits
from mandate.walls import DEFAULT_WALLS, WALL_KEYS
from owner.context import at_venue


def read_limit(name: str, text: str, url: str | None) -> Any:
    """With a `url`, market names are checked against that venue."""
    flag, parse = LIMITS[name].flag, LIMITS[name].unit.parse
    try:
        return _checked_markets(text, url) if name == "markets" and url else parse(text)
    except MandateError as error:
        if error.code == "venue-unreachable":
            raise
        raise MandateError(error.code, f"--{flag}: {error.message}", error.hint) from None


def read_limits(flags: Mapping[str, Any], url: str | None = None) -> dict[str, Any]:
    """The limits that were given. Markets are read last, since only they need the venue."""
    given = (name for name in reversed(REQUIRED_FIRST) if flags.get(name) is not None)
    return {name: read_limit(name, flags[name], url) for name in given}


def read_walls(typed: Mapping[str, str | None]) -> dict[str, str | None]:
    """The walls that were given, as the policy spells them. None restores the default."""
    walls = {}
    for key in WALL_KEYS:
        try:
            if (text := typed[key]) is not None:
                walls[key] = DEFAULT_WALLS.setting(key, text).shown().get(key)
        except MandateError as error:
            raise MandateError(error.code, f"--{key}: {error.message}", error.hint) from None
    return walls


def _checked_markets(text: str, url: str) -> Markets:
    from venue.catalog import read_catalog  # Slow to import, and `freeze` must be quick.

    # xyz is the busiest other dex, so that TSLA can be answered with xyz:TSLA.
    dexes = {"", "xyz", *re.findall(r"\w+(?=:| +perps)", text[: loose.MAX_TEXT_LENGTH].lower())}
    perps = at_venue(url, read_catalog, dexes).perps.values()
    markets = loose.markets(text, [perp.name for perp in perps if not perp.delisted])
    for perp in perps:
        if perp.name in markets and not perp.usdc_collateral:
            message = f"the collateral of the {dex_of(perp.name)} dex is not USDC"
            raise MandateError("unknown-market", message, "leave it out; limits are in USD")
    return markets


def read_narrowing(home: Home, flags: Mapping[str, Any], url: str) -> dict[str, Any]:
    """The limits that were given for the policy. One that the mandate would override is refused."""
    signed, given = home.require_current().mandate.terms.limits, read_limits(flags)
    if markets := given.get("markets"):
        spelled = {name.lower(): name for name in signed.markets.names}  # So kpepe finds kPEPE.
        given["markets"] = markets = Markets.of(spelled.get(m.lower(), m) for m in markets.items())
        if markets <= signed.markets and not markets.names <= signed.markets.names:
            given["markets"] = read_limit("markets", flags["markets"], url)  # Under `all perps`.
    for fault in _beyond(signed, Narrowing(**given)):
        hint = "the policy can only narrow; sign a wider mandate with `mandate amend`"
        raise MandateError("bad-limit", fault, hint)
    return given


def require_sound_policy(home: Home, policy: Policy, url: str | None) -> None:
    """Raises for damage that only the clients, or the venue at `url`, reveal."""
    from venue.catalog import read_catalog  # Slow to import, and `freeze` must be quick.

    require_known_clients(home, policy)
    names, catalog = policy.market_names(), None
    if url and not names <= set(home.require_current().mandate.terms.limits.markets.items()):
        with suppress(MandateError):  # A guardian checks them by its own list.
            catalog = at_venue(url, read_catalog, Markets.of(names).dexes())
    if catalog:
        require_known_markets(policy, catalog.dexes, catalog.by_name)


def policy_notes(home: Home, limits: Limits, found: Policy) -> list[str]:
    sections = (found.account, *found.clients.values())
    notes = [f"{fault}, which still holds." for each in sections for fault in _beyond(limits, each)]
    if home.is_frozen():
        notes.append("The home is frozen: nothing opens.")
    notes += (f"Client {name} is frozen: it opens nothing." for name in read_frozen_clients(home))
    return notes


def _beyond(limits: Limits, section: Narrowing) -> Iterator[str]:
    """Describes each local limit that is wider than the signed one."""
    for name, limit in LIMITS.items():
        value, signed = getattr(section, name), getattr(limits, name)
        if value is not None and limit.is_wider(value, signed):
            wanted, holds = f"{limit.flag} of {limit.show(value)}", limit.show(signed)
            yield f"{wanted} goes beyond the mandate's {holds}"


def held_by_policy(home: Home, limits: Limits) -> list[str]:
    """A note for each signed limit that the policy keeps narrower, and how to lift it."""
    try:
        policy = read_policy(home)
    except MandateError as error:
        return [f"Warning: nothing opens until the policy is mended: {error.message}."]
    notes = []
    for client, section in [(None, policy.account), *policy.clients.items()]:
        for name, limit in LIMITS.items():
            if limit.is_wider(getattr(limits, name), local := getattr(section, name)):
                whose, flag = (f" for {client}", f" --client {client}") if client else ("", "")
                closes = name == "max_loss_usd" and limits.closes_at_max_loss and not client
                note = (
                    f"The policy still holds {limit.flag} to {limit.show(local)}{whose}"
                    f"{', and the positions are closed at that loss' if closes else ''};"
                    f" `mandate policy set{flag} --unset {limit.flag}` lifts that."
                )
                notes.append(printable(note, 500))
    return notes


def close_out_warning(home: Home, max_loss_usd: Decimal) -> str | None:
    """What to tell the owner if this limit for the account would start a close-out."""
    from owner.status.counts import read_profit  # Slow to import, and `freeze` must be quick.

    terms = home.require_current().mandate.terms
    with suppress(MandateError):
        ask_guardian(home, {"command": "status"})  # It saves its count before it answers.
    profit = read_profit(home)
    if not (terms.limits.closes_at_max_loss and profit):
        return None
    if profit.close_out or profit.worst_loss_usd < max_loss_usd:
        return None
    return (
        f"The loss has already reached {profit.worst_loss_usd:,.2f} USD. Under this limit"
        f" a running guardian closes every position in {profit.markets} at once."
    )


def freeze_home(home: Home) -> bool:
    """Whether a running guardian has confirmed the freeze."""
    elsewhere = False
    if not home.has(IDENTITY):  # Refuse a mistyped --home instead of reporting it frozen.
        home.identity()
    home.freeze()
    with suppress(MandateError):
        elsewhere = home.identity().handed_over
    if elsewhere:
        message = "this home is frozen, but its key is handed over and that guardian is not"
        raise MandateError("handed-over", message, "run `mandate freeze` on the other machine")
    with suppress(MandateError, OSError):
        if running := ask_guardian(home, {"command": "status"}):
            return Rule.FROZEN in running["stoppages"]
    return False


def freeze_one(home: Home, name: str) -> dict[str, Any] | None:
    """The guardian's reply once it has pulled the client's openings, or None if none answered."""
    elsewhere = False
    with suppress(MandateError):  # No damaged file may stand in the way of a freeze.
        elsewhere = home.identity().handed_over
    if elsewhere:
        message = "this home's key is handed over, and its clients ask another guardian"
        raise MandateError("handed-over", message, "run this on the other machine")
    if all(client.name != name for client in read_copy(home)):
        require_client(home, name)
    freeze_client(home, name, BY_OWNER)
    reply = _ask_about(home, name)
    return reply if reply and "resting" in reply else None


def shut_out(home: Home, name: str) -> int | None:
    """Removes a client. Returns how many of its openings still rest, or None with no guardian."""
    remove_client(home, name)
    return (_ask_about(home, name) or {}).get("resting")


def unfreeze_one(home: Home, name: str) -> dict[str, str] | None:
    """What still stops the client's openings, by its code, or None if no guardian answered."""
    if name not in read_frozen_clients(home):  # A removed client may still be frozen.
        require_client(home, name)
    unfreeze_client(home, name)
    reply = _ask_about(home, name)
    return reply["clientStoppages"] if reply else None


def _ask_about(home: Home, name: str) -> dict[str, Any] | None:
    with suppress(MandateError, OSError):
        return ask_guardian(home, {"command": "client", "name": name}, timeout=15)
    return None
