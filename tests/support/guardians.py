"""A real guardian on a thread or in a process, and the clients that talk to it."""

import asyncio
import http.client
import json
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path

from eth_account import Account

from guardian.control import ask_guardian
from guardian.host import THIS_COMPUTER
from guardian.service import Options, run_guardian
from tests.support.owner import PASSWORD
from venue.weights import NO_LIMIT

MANDATE = str(Path(sys.executable).with_name("mandate"))


@contextmanager
def guardian_thread(home, password=PASSWORD, host=THIS_COMPUTER, **settings):
    """Yields the URL."""
    defaults = {"weight_per_minute": NO_LIMIT, "requests_per_minute": None}
    options = Options(venue_url=home.identity().venue_url, **{"port": 0, **defaults, **settings})
    started, stop, ended = Future(), Future(), Future()

    async def run():
        async with run_guardian(home, password, options, host) as running:
            started.set_result(running.url)
            await asyncio.wrap_future(stop)
            asked = await asyncio.to_thread(ask_guardian, home, {"command": "status"})
            assert "failed inside" not in str(asked), asked

    def main():
        try:
            ended.set_result(asyncio.run(run()))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)

    threading.Thread(target=main, daemon=True).start()
    url = started.result(30)
    try:
        yield url
    finally:
        if not stop.done():
            stop.set_result(None)
        ended.result(30)


@contextmanager
def serving(*arguments, **popen):
    """`mandate guard` or `mandate practice` on a free port. Yields the process, with `.url`."""
    command = [MANDATE, arguments[0], "--port", "0", "--json", *map(str, arguments[1:])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            first_line = json.loads(process.stdout.readline())
            assert "url" in first_line, first_line
            process.url = first_line["url"]
            yield process
        finally:
            process.terminate()


def guardian_process(home, *flags, password=PASSWORD, **popen):
    password_file = home.path.with_name(f"{home.path.name}.password")
    password_file.write_text(password)
    return serving("guard", "--home", home.path, "--password-file", password_file, *flags, **popen)


def sdk(url, secret, account, **more):
    """The official SDK, set up as `mandate client add` says."""
    from hyperliquid.exchange import Exchange

    return Exchange(Account.from_key(secret), url, account_address=account, timeout=30, **more)


def call(url, method, path, body=None, *, secret=None, key=None, headers=None):
    """The status and the parsed answer. A `body` that is not bytes is sent as JSON."""
    sent = {"Content-Type": "application/json"}
    sent |= {"Authorization": f"Bearer {secret}"} if secret else {}
    sent |= {"Idempotency-Key": key} if key else {}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)) as link:
        link.request(method, path, data, sent | (headers or {}))
        reply = link.getresponse()
        return reply.status, json.loads(reply.read())
