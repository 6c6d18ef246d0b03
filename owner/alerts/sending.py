"""Checks a URL, and sends to it. Nothing that is raised or logged here holds the URL."""

import asyncio
import logging
import re
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from mandate.errors import MandateError
from owner.alerts.alert import Alert
from owner.alerts.destinations import Destination
from venue.https_proxy import proxy_for

MAX_URL_LENGTH = 2000
SEND_SECONDS = 15
_TYPES = {"urgent": "failure", "warning": "warning", "quiet": "info"}
_ESCAPES = "inside a part of a URL, write / as %2F, @ as %40, # as %23, ? as %3F and : as %3A"
_loading = threading.Lock()  # Apprise loads its plugins on first use.
_in_use: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


def require_apprise() -> None:
    if find_spec("apprise") is None:
        hint = "run `pipx install --force '/path/to/the/clone[alerts,mcp]'`"
        raise MandateError("no-apprise", "alerts need Apprise, which is not installed", hint)


def parse_url(text: str, *, is_heartbeat: bool) -> str:
    url = text.strip("\ufeff\u200b \t\r\n\u00a0").strip("\"'")
    if not url or len(url) > MAX_URL_LENGTH or not url.isprintable() or " " in url:
        message = f"give one URL on one line, in UTF-8, with at most {MAX_URL_LENGTH} characters"
        raise MandateError("bad-url", message, "`mandate alerts add --help` has examples")
    if fault := _ambiguity(url):
        raise MandateError("bad-url", fault, _ESCAPES)
    if is_heartbeat and not _is_web_address(url):
        message = "a heartbeat's URL begins with https:// or http:// and names a host"
        raise MandateError("bad-url", message, "copy the ping URL from your monitoring service")
    if not is_heartbeat and _service_at(url) is None:
        hint = "`mandate alerts add --help` has examples; a URL to ping needs --heartbeat"
        raise MandateError("bad-url", "Apprise does not know that URL, or it lacks a part", hint)
    if not is_heartbeat and (fault := _misdirection(url, _service_at(url))):
        raise MandateError("bad-url", fault, "`mandate alerts add --help` has examples")
    return url


async def send(destination: Destination, alert: Alert) -> bool:
    """Whether the destination took the alert."""
    result: Future[bool] = Future()
    # A thread of its own, which a destination that hangs can keep without holding up another.
    threading.Thread(target=_notify, args=(destination.url, alert, result), daemon=True).start()
    try:
        async with asyncio.timeout(SEND_SECONDS):
            return await asyncio.wrap_future(result)
    except TimeoutError:
        return False


async def ping(destination: Destination) -> bool:
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=SEND_SECONDS)) as session,
            session.get(
                destination.url, allow_redirects=False, proxy=proxy_for(destination.url)
            ) as response,
        ):
            return 200 <= response.status < 300
    except (aiohttp.ClientError, OSError, ValueError, MandateError):
        return False


def _notify(url: str, alert: Alert, result: Future[bool]) -> None:
    if not result.set_running_or_notify_cancel():
        return
    was_taken = False
    if _in_use[url].acquire(blocking=False):  # Otherwise an earlier send still hangs.
        with suppress(Exception):  # A plugin's error may quote the URL.
            import apprise

            sender, kind = apprise.Apprise(_service_at(url)), _TYPES[alert.level]
            # Declared as text, so that Apprise escapes it for services that take HTML.
            outcome = sender.notify(alert.body(), alert.heading(), kind, body_format="text")
            was_taken = bool(outcome)
        _in_use[url].release()
    result.set_result(was_taken)


def _service_at(url: str) -> Any:
    require_apprise()
    for name in ("apprise", "urllib3"):  # Their log lines quote URLs.
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    with _loading, suppress(Exception):
        import apprise

        service = apprise.Apprise.instantiate(url)
        if service is not None:
            service.redirects = False  # A redirected POST becomes a GET, which carries no message.
        return service
    return None


def _ambiguity(url: str) -> str | None:
    """A parser would guess at these, and could send a secret to the wrong host."""
    if url.count("://") > 1:
        return "that looks like two URLs; add them one at a time"
    scheme, _, rest = url.partition("://")
    rest = re.sub(r"[?&]\w+=[^&]*", "", rest)  # An option may hold an e-mail address.
    rest = rest.replace("/@", "/") if scheme.lower() == "tgram" else rest  # A channel's name.
    before, at, after = rest.partition("@")
    if at and ("@" in after or re.search("[/?#]", before)):
        return "it is not clear where the password ends and the host begins"
    return None


def _misdirection(url: str, service: Any) -> str | None:
    if service.port is not None and not 0 < service.port < 2**16:
        return "a port is a number from 1 to 65535"
    if url.lower().startswith("ntfy"):
        # Apprise falls back on the public server whenever it cannot make out a host.
        is_bare = re.fullmatch(r"\w+://(ntfy\.sh/)?[\w-]+/?(\?.*)?", url) or "mode=cloud" in url
        if not service.topics or "#" in url or (service.mode == "cloud" and not is_bare):
            return "give ntfy://TOPIC for ntfy's public server, or ntfys://HOST/TOPIC for your own"
    return None


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
