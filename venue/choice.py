"""Which venue a command talks to: the one it names, the home's, or the official one."""

from agentkey.home import Home, Identity
from mandate.errors import MandateError
from mandate.terms import Network
from venue.urls import OFFICIAL_URLS


def url_to_look_at(named_url: str | None, identity: Identity | None, network: Network) -> str:
    """For commands that only read, and so may look at any venue."""
    return named_url or (identity and identity.venue_url) or OFFICIAL_URLS[network]


def url_to_act_on(named_url: str | None, identity: Identity | None, network: Network) -> str:
    """Refuses any venue but the home's own, in case a forgotten variable names another."""
    kept = identity and identity.venue_url
    if kept and named_url not in (None, kept):
        message = f"this home's venue is {kept}, not {named_url}"
        hint = "drop --venue-url and MANDATE_VENUE_URL, or use another folder with --home"
        raise MandateError("wrong-venue", message, hint)
    return url_to_look_at(named_url, identity, network)


def settle_url(named_url: str | None, home: Home) -> str:
    """The home's venue. The first command that reaches a venue stores its URL in the home."""
    identity = home.identity()
    url = url_to_act_on(named_url, identity, identity.network)
    if identity.venue_url is None:
        home.update_identity(venue_url=url)
    return url
