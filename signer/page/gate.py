"""Who may talk to the page: one browser, at one secret address, from the page itself."""

import secrets

from aiohttp import web

from mandate.errors import MandateError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Permissions-Policy": "camera=(self), microphone=()",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MIN_BROWSER_KEY = 32


class Gate:
    def __init__(self, port: int) -> None:
        self._token = secrets.token_urlsafe(16)
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self._browser: str | None = None
        self.url = f"http://{self._hosts[0]}/{self._token}/"

    @property
    def claimed(self) -> bool:
        return self._browser is not None

    def check(self, request: web.Request) -> None:
        # Any site can point a name of its own at 127.0.0.1, or post to it from its own page.
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        reads_a_file = request.method == "GET"
        origins = (f"http://{host}", None) if reads_a_file else (f"http://{host}",)
        if host not in self._hosts or origin not in origins:
            raise MandateError(
                "foreign-origin",
                "this page answers only at its own address",
                "open the address exactly as the terminal shows it",
            )
        if not _same(request.match_info.get("token", ""), self._token):
            raise MandateError(
                "unknown-address",
                "this address is incomplete, or belongs to a command that has ended",
                "open the address that the terminal shows now",
            )
        if not reads_a_file:
            self._claim(request.headers.get("X-Browser-Key", ""))

    def _claim(self, key: str) -> None:
        # Not a cookie, which the browser would also send to every other port of 127.0.0.1.
        if self._browser is None and len(key) >= _MIN_BROWSER_KEY:
            self._browser = key
        if self._browser is None or not _same(key, self._browser):
            raise MandateError(
                "address-used",
                "this one-time address was already opened in another browser",
                "go on there, or press Ctrl-C in the terminal and run the command again",
            )


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(ascii(given), ascii(secret))
