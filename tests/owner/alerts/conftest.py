import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Hook(BaseHTTPRequestHandler):
    """The path says how it behaves: `/hang` never answers, `/fail` is a 500 and `/moved` a 301."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "hang" in self.path:
            self.server.closing.wait()
            return
        if "moved" in self.path:
            self._answer(301, Location="/elsewhere")
            return
        if "fail" not in self.path:
            self.server.messages.append(message | {"path": self.path})
        self._answer()

    def do_GET(self):
        self.server.pings.append(self.path)
        self._answer()

    def _answer(self, status=200, **headers):
        self.send_response(500 if "fail" in self.path else status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.messages, server.pings, server.closing = [], [], threading.Event()
        server.url = lambda path, scheme="json": f"{scheme}://127.0.0.1:{server.server_port}/{path}"
        server.told = lambda code: [m for m in server.messages if m["message"].endswith(code)]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
