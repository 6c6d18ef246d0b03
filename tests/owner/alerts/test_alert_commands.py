import sys

import pytest

from mandate.errors import MandateError
from owner.alerts.sending import parse_url

SECRET = "s3cr3t"


def add(cli, url, *flags):
    return cli.json("alerts", "add", *flags, stdin=url.encode())["id"]


def test_add_list_test_and_remove(live, hook):
    first = add(live, f'\ufeff "{hook.url(SECRET)}"\r\n')
    second = add(live, hook.url("other"))
    beat = add(live, hook.url(SECRET, "http"), "--heartbeat")
    live.fails("already-added", "alerts", "add", stdin=hook.url(SECRET).encode())
    assert (live.home.path / "alerts.json").stat().st_mode & 0o777 == 0o600
    assert live.json("alerts", "test") == {"accepted": [first, second, beat]}
    assert (len(hook.told("test")), hook.pings) == (2, [f"/{SECRET}"])
    account = live.terms.account
    assert hook.messages[0]["title"].endswith(f"({account[:6]}..{account[-4:]} on Testnet)")
    shown = live.ok("alerts", "list").text + live.ok("alerts", "remove", first).text
    assert first in shown and SECRET not in shown and "127.0.0.1" not in shown
    assert {m["path"] for m in hook.told("settings-changed")} == {f"/{SECRET}", "/other"}
    assert [each["id"] for each in live.json("alerts", "list")["destinations"]] == [second, beat]


@pytest.mark.parametrize(
    "typed",
    [
        f"nosuch://{SECRET}".encode(),
        SECRET.encode(),
        b"",
        f"json://127.0.0.1/{SECRET}\njson://127.0.0.1/b".encode(),
        f"json://127.0.0.1/{SECRET * 5000}".encode(),
        f"json://127.0.0.1/{SECRET}".encode("utf-16"),
    ],
    ids=["unknown", "no scheme", "empty", "two", "long", "utf-16"],
)
def test_a_bad_url_is_refused_and_not_repeated(live, typed, caplog):
    for flags in ((), ("--heartbeat",)):
        result = live.run("alerts", "add", *flags, stdin=typed)
        assert (result.status, "bad-url" in result.err) == (1, True)
        assert SECRET not in result.text + caplog.text
    assert not live.home.has("alerts.json")


def test_a_url_in_the_wrong_place_is_not_repeated(live):
    (live.home.path / "alerts.json").write_text(f'{{"format": "{SECRET}"}}')
    for words in (("add", SECRET), ("remove", SECRET), ("list",)):
        result = live.run("alerts", *words)
        assert result.status and SECRET not in result.text


@pytest.mark.parametrize("words", [(), ("test",), ("list",), ("remove", "0a1b2c")])
def test_a_usage_error_does_not_repeat_a_url(cli, words):
    result = cli.run("alerts", *words, f"json://127.0.0.1/{SECRET}")
    assert result.status == 2 and SECRET not in result.text and "alerts add" in result.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((f"ntfy://bob:ab{sign}cd@host.test/topic", "password") for sign in "/@#?"),
        ("json://bob:12/cd@host.test/hook", "password"),
        ("json://host.test/a,json://other.test/b", "two URLs"),
        ("json://host.test/a?k=v,json://other.test/b", "two URLs"),
        ("json://host.test:99999/hook", "port"),
        ("ntfy://host.test:8080", "public server"),
        ("ntfy://bob:secret@topic", "public server"),
    ],
)
def test_a_url_that_would_deliver_elsewhere_is_refused(url, cause):
    with pytest.raises(MandateError, match=cause):
        parse_url(url, is_heartbeat=False)


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://a-long_topic",
        "ntfys://bob:ab%2Fc%40d@host.test:8443/topic?priority=high",
        "tgram://123456789:abcdefg_hijklmnop/@channel",
        "mailtos://user:secret@example.com?to=me@example.org",
    ],
)
def test_the_usual_urls_are_taken(url):
    assert parse_url(url, is_heartbeat=False) == url


@pytest.mark.parametrize("path", ["fail", "moved", "moved?redirect=yes"])
def test_a_destination_that_does_not_take_the_message_fails_the_test(live, hook, path):
    name = add(live, hook.url(path))
    result = live.run("alerts", "test")
    assert result.status == 1 and f"the test failed for destination {name}" in result.err
    assert hook.pings == []


def test_without_apprise_one_line_says_how_to_get_it(live, hook, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    result = live.run("alerts", "add", stdin=hook.url("a").encode())
    assert result.status == 1 and result.err.count("\n") == 1 and "[alerts,mcp]" in result.err
    add(live, hook.url("a", "http"), "--heartbeat")
