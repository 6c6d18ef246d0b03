"""Where a venue is."""

from urllib.parse import urlsplit

from mandate.errors import MandateError
from mandate.terms import Network

OFFICIAL_URLS = {
    Network.MAINNET: "https://api.hyperliquid.xyz",
    Network.TESTNET: "https://api.hyperliquid-testnet.xyz",
}


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def parse_venue_url(text: str) -> str:
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        # Over plain HTTP, anyone on the path could invent the marks that orders are valued at.
        secure = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
        bare = not (parts.username or parts.password or parts.query or parts.fragment)
        if secure and bare and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    message = "a venue URL is https, or http on this computer, with no login or query"
    raise MandateError("bad-venue-url", message, "for example http://127.0.0.1:8752")
