import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mandate.errors import MandateError
from tests.support.outside import PROJECT
from tests.support.practice import Practice
from venue.practice.controls import Controls

MIDS = '{"type": "allMids"}'


def order_body(owner, **fields):
    action = {"type": "order", "orders": [owner.spec(**fields)], "grouping": "na"}
    return json.dumps(owner.sign(action))


def test_busy_port(venue):
    with pytest.raises(MandateError) as caught, Practice(int(venue.url.rpartition(":")[2])):
        pass
    assert caught.value.code == "port-busy"
    assert "--port" in caught.value.hint


@pytest.mark.parametrize("header", [{"Host": "example.com"}, {"Origin": "http://example.com"}])
def test_web_pages_are_refused(venue, header):
    for method, path in (("POST", "/info"), ("POST", "/practice"), ("GET", "/ws")):
        assert venue.send(method, path, MIDS, header)[0] == 403


def test_wrong_shapes(venue, owner):
    queries = [b"", b"[]", b'{"type": "\xff"}', b'{"x":' + b"[" * 50_000, '{"type": "gossip"}']
    queries += ['{"type": "openOrders"}', '{"type": "openOrders", "user": "0x1"}']
    queries += ['{"type": "meta", "dex": "nope"}', '{"type": "l2Book", "coin": "btc"}']
    for body in queries:
        assert venue.send("POST", "/info", body)[0] == 422, body[:40]
    for fields in ({"px": "NaN"}, {"sz": "-1"}, {"px": 9}, {"asset": 3.0}, {"r": 0}, {"c": "0x1"}):
        assert venue.send("POST", "/exchange", order_body(owner, **fields))[0] == 422, fields
    assert venue.send("POST", "/info", b" " * (2**20 + 1))[0] == 413


def test_bad_control_names_its_cause_and_changes_nothing(venue, agent):
    for settings, cause in [
        ({"marks": {"ETH": "1", "btc": "1"}}, "no market named btc"),
        ({"marks": {"ETH": "0"}}, "above zero"),
        ({"marks": {"ETH": 1}}, "$.marks"),
        ({"mark": {}}, "unknown field `mark`"),
        ({"balances": {agent.address: "1"}}, "agent"),
        ({"faults": [{"path": "/info", "kind": "status"}]}, "429 or 5xx"),
    ]:
        status, body = venue.send("POST", "/practice", json.dumps(settings))
        assert status == 400
        assert cause in json.loads(body)["error"]["message"]
    assert venue.info("allMids")["ETH"] == "4000.0"


@pytest.mark.parametrize(
    ("fault", "reply", "acts"),
    [
        ({"kind": "drop-reply"}, None, True),
        ({"kind": "drop-request"}, None, False),
        ({"kind": "status", "status": 429}, 429, False),
        ({"kind": "status", "status": 502, "after": True}, 502, True),
        ({"kind": "delay", "ms": 1}, 200, True),
        ({"kind": "delay", "ms": 1, "after": True}, 200, True),
        ({"kind": "nonsense"}, 200, False),
    ],
)
def test_fault_strikes_once_and_a_resend_places_one_order(venue, owner, fault, reply, acts):
    venue.control(faults=[{"path": "/exchange", "type": "order", "count": 1, **fault}])
    assert owner.act("noop") == "ok"
    body = order_body(owner)
    if reply is None:
        with pytest.raises(ConnectionError):
            venue.send("POST", "/exchange", body)
    else:
        status, text = venue.send("POST", "/exchange", body)
        assert (status, b"resting" in text) == (reply, fault["kind"] == "delay")
    assert len(owner.ask("openOrders")) == acts
    assert (b"duplicate nonce" in venue.send("POST", "/exchange", body)[1]) == acts
    assert len(owner.ask("openOrders")) == 1


@pytest.mark.parametrize("after", [False, True])
def test_long_delay_holds_up_neither_others_nor_shutdown(owner, after):
    with ThreadPoolExecutor(1) as pool:
        with Practice() as slow:
            slow.control(
                faults=[{"path": "/exchange", "kind": "delay", "ms": 600_000, "after": after}]
            )
            waiting = pool.submit(slow.send, "POST", "/exchange", order_body(owner))
            while not slow.requests():
                assert not waiting.done()
            assert len(slow.info("openOrders", user=owner.address)) == after
        assert isinstance(waiting.exception(), ConnectionError)


def test_fault_without_a_count_lasts_until_replaced(venue):
    venue.control(faults=[{"path": "/info", "kind": "status", "status": 503}])
    assert [venue.send("POST", "/info", MIDS)[0] for _ in range(3)] == [503] * 3
    venue.control(faults=[])
    assert venue.send("POST", "/info", MIDS)[0] == 200


def test_the_log_keeps_the_newest_2000_requests_and_no_test_counts_from_a_full_one(venue):
    venue.info("meta")
    for _ in range(2000):
        venue.send("POST", "/info", MIDS)
    log = json.loads(venue.send("GET", "/practice")[1])["requests"]
    assert [entry["type"] for entry in log] == ["allMids"] * 2000
    with pytest.raises(AssertionError, match="log is full"):
        venue.requests()


def test_budget_and_log(venue, owner):
    venue.control(budget=83)
    owner.ask("userRole")
    venue.info("meta")
    venue.info("allMids")
    owner.act("noop")
    assert venue.send("POST", "/info", MIDS) == (429, b"null")
    log = venue.requests()
    assert [entry["weight"] for entry in log] == [60, 20, 2, 1, 0]
    assert (log[3]["signer"], log[3]["nonce"]) == (owner.address, owner.last_nonce)
    assert venue.control(advanceMs=60_000)["weight"] == 83
    owner.ask("userRole")
    venue.control(budget=None)
    assert owner.ask("userRole") == owner.ask("userRole") == {"role": "user"}


def test_every_control_is_documented():
    page = (PROJECT / "docs/testing.md").read_text()
    assert [name for name in Controls.__struct_encode_fields__ if f"`{name}`" not in page] == []
