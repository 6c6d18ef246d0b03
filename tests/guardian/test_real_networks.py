"""TLS, bad certificates and HTTPS_PROXY, for the guardian and for the owner's commands."""

import json
import os
import ssl
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
import websocket
from aiohttp import ClientConnectionError, web
from aiohttp.test_utils import TestServer

from journal.entries import AnswerEntry
from mandate.errors import MandateError
from owner.alerts.sending import ping
from owner.ceremony.phone import new_session
from tests.support.cli import Cli
from tests.support.guardians import call, guardian_process
from tests.support.tls import Authority, ConnectProxy, TlsFront
from tests.support.trading import CLOSE, LONG, eventually, place
from venue.client import Venue
from venue.errors import VenueUnreachable
from venue.feed import open_socket
from venue.https_proxy import proxy_for

PASSWORD, ENCODED = "s3cret/p@ss", "s3cret%2Fp%40ss"


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """aiohttp reads SSL_CERT_FILE once, on import, so this process is told in another way."""
    authority = Authority(tmp_path, "trusted")
    trusting = ssl.create_default_context(cafile=authority.file)
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trusting)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    return authority


@pytest.fixture
def front(venue, authority):
    with closing(TlsFront(venue, authority.server_context())) as front:
        yield front


@pytest.fixture
def proxy(venue, front, monkeypatch):
    with closing(ConnectProxy(venue, front, f"me:{PASSWORD}")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{ENCODED}@127.0.0.1:{proxy.port}")
        yield proxy


@pytest.fixture
def bad_certificates(authority, tmp_path):
    return {
        "unable to get local issuer": Authority(tmp_path, "unknown").server_context(),
        "Hostname mismatch": authority.server_context(names=["other.test"]),
        "certificate has expired": authority.server_context(days_left=-1),
    }


def at(url, bot):
    bot.home.update_identity(venue_url=url)
    return bot


def hears_a_feed(bot, seconds=30):
    socket = websocket.create_connection(bot.url.replace("http", "ws") + "/ws", seconds)
    with closing(socket), suppress(websocket.WebSocketTimeoutException):
        socket.send(
            json.dumps({"method": "subscribe", "subscription": {"type": "l2Book", "coin": "SOL"}})
        )
        while text := socket.recv():
            if '"levels"' in text:
                return True
    return False


@pytest.mark.parametrize("through_proxy", [False, True])
def test_orders_queries_and_both_kinds_of_feed_speak_tls(account, front, proxy, through_proxy):
    bot = at(front.far_url if through_proxy else front.url, account()).start()
    assert bot.tries(LONG) == "filled"
    assert call(bot.url, "POST", "/info", {"type": "meta"}) == (200, bot.venue.info("meta"))
    assert hears_a_feed(bot)
    bot.fault("status", "/info", status=503)  # Only the guardian's own feed can tell it now.
    bot.directly(CLOSE)
    eventually(lambda: bot.api("/v1/state").get("positions") == [], 10)
    assert set(proxy.tunnels) == ({f"CONNECT venue.test:{front.port}"} if through_proxy else set())


def test_under_a_bad_certificate_an_order_is_not_sent_and_not_in_doubt(
    account, authority, front, bad_certificates, caplog
):
    bot = at(front.url, account(max_daily_orders=2)).start()
    assert bot.tries(LONG) == "filled"
    for cause, context in bad_certificates.items():
        front.show(context)
        eventually(
            lambda cause=cause: (
                f"feed: the TLS certificate was not accepted ({cause}" in caplog.text
            )
        )
        for action in (place(), CLOSE):
            said = bot.send(action)["response"]
            assert said.startswith("venue-unreachable: ") and cause in said
        status, answer = call(
            bot.url, "POST", "/info", {"type": "userFees", "user": bot.terms.account}
        )
        assert (status, cause in answer["msg"]) == (502, True)
    assert not hears_a_feed(bot, 1)
    assert [entry.outcome for entry in bot.entries(AnswerEntry)][-6:] == ["not-sent"] * 6
    front.show(authority.server_context())
    assert [bot.tries(place()), bot.tries(CLOSE)] == ["resting", "filled"]  # Nothing was counted.


def test_the_owners_commands_name_a_bad_certificate(account, front, bad_certificates, tmp_path):
    at(front.url, account())
    cli = Cli(tmp_path, front.url)
    for cause, context in bad_certificates.items():
        front.show(context)
        line = cli.fails("venue-unreachable", "rehearse", status=3)
        assert cause in line and "SSL_CERT_FILE" in line
        status = cli.run("status")
        assert cause in status.text


def test_guard_trusts_ssl_cert_file_logs_the_cause_and_recovers(
    account, authority, front, proxy, tmp_path
):
    bot, log = at(front.far_url, account()), tmp_path / "log"
    front.show(authority.server_context(days_left=-1))
    with log.open("w") as errors, guardian_process(bot.home, stderr=errors) as guardian:
        assert "TLS certificate was not accepted (certificate has expired)" in log.read_text()
        front.show(authority.server_context())
        assert call(guardian.url, "POST", "/info", {"type": "meta"})[0] == 200
    assert "Traceback" not in log.read_text() and "s3cret" not in log.read_text()


async def test_a_proxy_that_refuses_or_is_down_leaves_no_doubt(front, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:s3cret@127.0.0.1:{proxy.port}")
    for cause in ("answered HTTP 407, so check its user", "no connection to the proxy"):
        async with Venue(front.far_url, timeout_seconds=0.45) as venue:
            with pytest.raises(VenueUnreachable, match=cause) as raised:
                await venue.exchange({})
        assert not raised.value.maybe_done and "s3cret" not in raised.value.message
        proxy.close()


async def test_heartbeats_and_the_relay_use_the_proxy(account, front, proxy, monkeypatch, tmp_path):
    assert await ping(SimpleNamespace(url=front.far_url + "/practice"))
    monkeypatch.setenv("MANDATE_RELAY_URL", f"wss://relay.test:{front.port}")
    session = new_session(Cli(tmp_path, "").home, "project")
    with pytest.raises(MandateError, match="its TLS certificate was not accepted"):
        await session.propose()
    await session.close()
    assert proxy.tunnels == [f"CONNECT {name}.test:{front.port}" for name in ("venue", "relay")]


def test_which_urls_go_to_the_proxy(monkeypatch):
    assert proxy_for("https://venue.test") is None
    monkeypatch.setenv("https_proxy", " proxy.test:3128\r\n")
    monkeypatch.setenv("NO_PROXY", "inside.test, .lan")
    outside = ["https://venue.test", "wss://relay.test/x"]
    direct = ["https://localhost:1", "https://[::1]", "http://venue.test", "https://a.lan:8443"]
    assert {proxy_for(url) for url in outside} == {"http://proxy.test:3128"}
    assert {proxy_for(url) for url in [*direct, "https://me:x@inside.test"]} == {None}


@pytest.mark.parametrize(
    "value",
    [
        "socks5://me:s3cret@proxy.test:1080",
        "http://me:s3cret/x@proxy.test",
        "http://me:12#s3cret@proxy.test",
        "http://me:s3cret\u20ac@proxy.test",
        "http://me:s3cret@proxy.test:99999",
        "http://me:s3cret@proxy..test",
        "http://me:s3cret",
    ],
)
def test_a_mistyped_proxy_is_refused_without_its_password(monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(MandateError, match="HTTPS_PROXY is not") as raised:
        proxy_for("https://venue.test")
    assert "s3cret" not in raised.value.message + raised.value.hint


async def test_the_websocket_follows_no_redirect(venue):
    async def redirect(request):
        raise web.HTTPTemporaryRedirect(f"{venue.url}/ws")

    (app := web.Application()).router.add_get("/ws", redirect)
    async with TestServer(app) as server, Venue(str(server.make_url(""))) as client:
        with pytest.raises(ClientConnectionError, match="redirected"):
            await open_socket(client)
