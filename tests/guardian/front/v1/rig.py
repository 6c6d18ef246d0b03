"""A practice venue, a home with two clients, and a guardian between them."""

from contextlib import ExitStack, contextmanager
from uuid import uuid4

from agentkey.clients import add_client
from tests.support.guardians import call, guardian_thread
from tests.support.owner import Owner
from tests.support.practice import Practice

BUY = {"market": "BTC", "side": "buy", "usd": "50"}


class Rig:
    def __init__(self, venue, path, limits, owner):
        self.venue, self.owner, self._running = venue, owner, ExitStack()
        self.home = self.owner.make_home(path / "home", venue.url, **limits)
        self.secret, self.other = add_client(self.home, "llm"), add_client(self.home, "other")

    def stop(self):
        self._running.close()

    def restart(self, **settings):
        self.stop()
        self.url = self._running.enter_context(guardian_thread(self.home, **settings))

    def call(self, method, path, body=None, **more):
        return call(self.url, method, path, body, **{"secret": self.secret} | more)

    def ok(self, method, path, body=None, **more):
        status, answer = self.call(method, path, body, **more)
        assert status == 200, answer
        return answer

    def order(self, body=BUY, **more):
        return self.call("POST", "/v1/orders", body, **{"key": uuid4().hex} | more)

    def placed(self, body=BUY, **more):
        return self.ok("POST", "/v1/orders", body, **{"key": uuid4().hex} | more)

    def lower_leverage(self):
        """So that the next order is the only action that reaches the venue."""
        self.ok("POST", "/v1/leverage", {"market": "BTC", "leverage": 3})

    def preview(self, body=BUY):
        return self.call("POST", "/v1/orders?preview=true", body)

    def set_policy(self, text):
        (draft := self.home.path.with_name("draft")).write_text(text)
        draft.replace(self.home.path / "policy.toml")

    def fault(self, kind, path="/exchange", **more):
        self.venue.control(faults=[{"path": path, "kind": kind, **more}])

    def state(self, **more):
        return self.ok("GET", "/v1/state", **more)

    def sent(self, kind="order"):
        """How many such actions have reached the venue."""
        return sum(request["type"] == kind for request in self.venue.requests())

    def at_venue(self):
        orders = self.venue.info("frontendOpenOrders", user=self.owner.address)
        return sorted(orders, key=lambda order: order["oid"])


@contextmanager
def running(path, limits=None, control=None, owner=None, **settings):
    with Practice() as venue:
        venue.control(**control or {})
        rig = Rig(venue, path, limits or {}, owner or Owner())
        with rig._running:
            rig.restart(**settings)
            yield rig


def failure(reply):
    """The status, the code and whether anything was sent."""
    status, answer = reply
    assert "error" in answer, answer
    return status, answer["error"]["code"], answer["error"]["sent"]
