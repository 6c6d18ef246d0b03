"""Connections that hold the port can neither keep an exit out nor take its descriptors."""

import http.client
import json
import resource
import socket
from contextlib import ExitStack, closing

from tests.support.guardians import guardian_process
from tests.support.trading import CLOSE, LONG, outcome

POST = b"POST /info HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
UPGRADE = (
    b"GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
MIDS = b'{"type": "allMids"}'
FLOODS = [b"", b"POST /exch", POST % 100 + b"{", UPGRADE, POST % len(MIDS) + MIDS]


def test_an_exit_passes_more_connections_than_the_guardian_has_descriptors(account):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    bot = account()
    flags = ("--venue-url", bot.venue.url, "--set-leverage", "--no-local-answers")
    with (
        guardian_process(bot.home, *flags, preexec_fn=few_descriptors) as guardian,
        ExitStack() as held,
    ):
        bot.url, port = guardian.url, int(guardian.url.rpartition(":")[2])
        earlier = held.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, 10)))

        def send_on_the_earlier_connection(action):
            earlier.request("POST", "/exchange", json.dumps(bot.request(action)))
            return outcome(json.load(earlier.getresponse()))

        assert send_on_the_earlier_connection(LONG) == "filled"
        bot.fault("delay", "/info", type="allMids", ms=3000)
        for count in range(1500):
            link = held.enter_context(socket.create_connection(("127.0.0.1", port), 10))
            link.sendall(FLOODS[count % len(FLOODS)])
            if count % 50 == 0:  # Lets the guardian catch up; a full backlog costs a second.
                assert "error" in bot.api("/nothing")
        assert bot.tries(CLOSE) == "filled"
        assert send_on_the_earlier_connection(CLOSE) == "error"  # The venue's: no position is left.
        held.close()
        bot.venue.control(faults=[])
