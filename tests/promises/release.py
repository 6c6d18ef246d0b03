"""The homes that earlier releases made, and venues that stand where their venues stood."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.outside import PROJECT

YEAR_MS = 365 * 86_400_000


class Release:
    def __init__(self, commit):
        self.folder = PROJECT / f"tests/samples/release-{commit}"
        self.journal = self.folder / "journal.jsonl"

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def copy_home(self, home, venue_url):
        """The copy differs only in its venue's address, since each test has its own port."""
        shutil.copytree(self.folder / "home", home)
        for path in (home, *home.rglob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)  # Git does not keep these.
        identity = json.loads((home / "home.json").read_text())
        (home / "home.json").write_text(json.dumps(identity | {"venueUrl": venue_url}))


def assert_holds(now, then, path="$"):
    """`now` has all that `then` had. It may have more fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{path}.{key} is gone"
            assert_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{path}[{index}]")
    else:
        assert now == then, path


def actions_at(venue):
    return [request for request in venue.requests() if request["path"] == "/exchange"]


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
