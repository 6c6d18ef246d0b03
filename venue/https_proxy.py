"""The proxy that `HTTPS_PROXY` names, for the `proxy` setting of an aiohttp session.

aiohttp's `trust_env` is not used. It would send logins from `.netrc`, ignore `HTTPS_PROXY` for
`wss://`, send loopback through the proxy, and make every exit wait for a thread.
"""

import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from mandate.errors import MandateError
from venue.urls import is_loopback

_PROXY = re.compile(
    r"https?://([^/?#@:]+(:[^/?#]*)?@)?([\w-]+(\.[\w-]+)*\.?|\[[0-9a-f:]+\])(:\d+)?/?", re.I | re.A
)


def proxy_for(url: str) -> str | None:
    """Only encrypted traffic goes to a proxy. The result may hold a password: never show it."""
    target = urlsplit(url)
    if target.scheme not in ("https", "wss") or is_loopback(url):
        return None
    named = getproxies_environment().get("https", "").strip()
    if not named or proxy_bypass(target.netloc.rpartition("@")[2]):
        return None
    proxy = named if "://" in named else f"http://{named}"  # As curl reads it.
    with suppress(ValueError):
        parts, plain = urlsplit(proxy), unquote(proxy)
        is_sendable = (
            plain.isascii() and plain.isprintable() and ":" not in unquote(parts.username or "")
        )
        if _PROXY.fullmatch(proxy) and parts.port != 0 and is_sendable:
            return proxy
    message = "HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST[:PORT], in ASCII"
    hint = "percent-encode any / ? # [ or ] in the password; SOCKS proxies are not supported"
    raise MandateError("bad-proxy", message, hint)
