"""The home that release a072ea1 made, and venues that stand where its venue stood."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.outside import PROJECT

RELEASE = PROJECT / "tests/samples/release-a072ea1"
YEAR_MS = 365 * 86_400_000


def frozen(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


def copy_home(home, venue_url):
    """The copy differs only in its venue's address, since each test has its own port."""
    shutil.copytree(RELEASE / "home", home)
    for path in (home, *home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)  # Git does not keep these.
    identity = json.loads((home / "home.json").read_text())
    (home / "home.json").write_text(json.dumps(identity | {"venueUrl": venue_url}))


def set_clock(venue, now_ms):
    """Moves the practice venue in steps, since it takes ten years at most in one."""
    while abs(gap := now_ms - venue.control()["time"]) > 1000:
        venue.control(advanceMs=max(-YEAR_MS, min(gap, YEAR_MS)))


@contextmanager
def answering(answer):
    """Yields the URL of a venue that answers each query with `answer(query)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(answer(query)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
