"""`--listen` and `--allow-host`."""

import subprocess
from contextlib import closing

import pytest
import websocket

from guardian.control import ask_guardian
from guardian.front.address import Address, parse_host_name, parse_listen_address
from mandate.errors import MandateError
from tests.support.cli import Cli
from tests.support.guardians import call, guardian_process
from tests.support.trading import outcome, place


def test_a_guardian_beyond_loopback_warns_serves_its_names_and_stops_web_pages(account):
    bot = account()
    flags = ("--set-leverage", "--listen", "0.0.0.0", "--allow-host", "Guardian")
    with guardian_process(bot.home, *flags, stderr=subprocess.PIPE) as guardian:
        assert "can read the account and spend" in guardian.stderr.readline()
        port = guardian.url.rpartition(":")[2]
        host, url = f"guardian:{port}", f"http://127.0.0.1:{port}"
        assert guardian.url == f"http://{host}"
        assert ask_guardian(bot.home, {"command": "status"})["url"] == guardian.url

        def send(**headers):
            return call(url, "POST", "/exchange", bot.request(place()), headers=headers)

        for page in ("http://evil.example", "http://guardian", "http://guardian:1", "null"):
            assert send(Host=host, Origin=page)[0] == 403
        for name in ("evil.example", "guardian.evil.example", "0.0.0.0"):
            status, answer = send(Host=f"{name}:{port}", Origin=f"http://{name}:{port}")
            assert (status, name in answer["error"]["message"]) == (403, True)
        assert bot.placed() == {}
        assert [outcome(send(Host=host)[1]), outcome(send()[1])] == ["resting"] * 2
        link = websocket.create_connection(
            f"ws://127.0.0.1:{port}/ws", 30, host=host, origin=guardian.url
        )
        with closing(link):
            link.send('{"method": "ping"}')
            assert "pong" in link.recv()


def test_an_address_that_this_computer_lacks_is_named(account):
    with pytest.raises(MandateError, match=r"192\.0\.2\.1, which is not an address of this"):
        account().start(listen="192.0.2.1")


@pytest.mark.parametrize(
    ("flag", "mistakes"),
    [
        ("--listen", ["0.0.0.0:8751", "8751", "0.0.0", "guardian", "", "*", "10.0.0.0/8"]),
        ("--allow-host", ["*", "*.lan", "guardian:8751", "http://guardian", "a,b", "", "0.0.0.0"]),
        ("--allow-host", ["10.0.0.256", "a b", "a..b", "gu\u00e4rdian"]),
    ],
)
def test_a_mistyped_value_is_refused_by_name(tmp_path, venue, flag, mistakes):
    cli = Cli(tmp_path, venue.url)
    for typed in mistakes:
        line = cli.fails("usage", "guard", flag, typed, status=2)
        assert f"{flag} takes" in line
        assert f"'{typed}'" in line


def test_each_spelling_gives_a_url_that_the_guardian_answers_to():
    urls = {
        (" LOCALHOST\r\n",): "127.0.0.1",
        ("127.0.0.1", "tunnel"): "127.0.0.1",
        ("0.0.0.0",): "127.0.0.1",
        ("[::]",): "[::1]",
        ("10.0.0.5",): "10.0.0.5",
        ("0.0.0.0", " My_Guardian.lan ", "other"): "my_guardian.lan",
        ("::", "FD00:0::5"): "[fd00::5]",
    }
    for (listen, *names), name in urls.items():
        address = Address(parse_listen_address(listen), 0, tuple(map(parse_host_name, names)))
        assert address.url(80) == f"http://{name}:80"
        assert name in address.host_names()
