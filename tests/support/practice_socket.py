"""A plain websocket to the practice venue."""

import json

import websocket


class Socket:
    def __init__(self, venue):
        self.raw = websocket.create_connection(venue.url.replace("http", "ws") + "/ws", timeout=20)

    def close(self):
        self.raw.shutdown()

    def ask(self, method, **subscription):
        """Everything up to the pong that follows, so that no test has to wait for silence."""
        self.raw.send(json.dumps({"method": method, "subscription": subscription}))
        return self.drain()

    def drain(self):
        self.raw.send('{"method": "ping"}')
        messages = iter(lambda: json.loads(self.raw.recv()), {"channel": "pong"})
        return [(message["channel"], message["data"]) for message in messages]

    def receive(self):
        message = json.loads(self.raw.recv())
        return message["channel"], message.get("data")
