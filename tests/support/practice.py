"""The practice venue on a background thread, for tests that are not async themselves."""

import asyncio
import http.client
import json
import threading
from contextlib import closing

from venue.practice.server import PracticeVenue
from venue.practice.traffic import LOG_LENGTH

FAULTS = [
    {"kind": "drop-reply"},
    {"kind": "drop-request"},
    {"kind": "status", "status": 502, "after": True},
    {"kind": "status", "status": 429},
    {"kind": "nonsense", "after": True},
]


class Practice:
    def __init__(self, port=0):
        self._venue = PracticeVenue(port=port)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        try:
            self._loop.run_until_complete(self._venue.__aenter__())
        except BaseException:
            self._loop.close()
            raise
        self.url = self._venue.url
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def close():
            await self._venue.__aexit__()
            delayed = asyncio.all_tasks() - {asyncio.current_task()}
            for task in delayed:
                task.cancel()
            await asyncio.gather(*delayed, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def send(self, method, path, body=None, headers=None):
        """The status and the raw body."""
        address = self.url.removeprefix("http://")
        with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
            headers = {"Content-Type": "application/json", **(headers or {})}
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def post(self, path, body):
        status, raw = self.send("POST", path, json.dumps(body))
        assert status == 200, (status, raw)
        return json.loads(raw)

    def info(self, type, **args):
        return self.post("/info", {"type": type, **args})

    def control(self, **settings):
        """Returns the venue's `time` and the `weight` used so far."""
        return self.post("/practice", settings)

    def requests(self):
        """Every request so far, oldest first. A count taken from part of them would be wrong."""
        log = json.loads(self.send("GET", "/practice")[1])["requests"]
        assert len(log) < LOG_LENGTH, "the venue's log is full, so its oldest requests may be gone"
        return log

    def sdk(self, private_key, account_address=None, vault_address=None, perp_dexs=None):
        """The official SDK. Without `account_address`, the key is made known as an owner's."""
        from eth_account import Account
        from hyperliquid.exchange import Exchange

        wallet = Account.from_key(private_key)
        if account_address is None:
            self.info("clearinghouseState", user=wallet.address)
        return Exchange(
            wallet,
            self.url,
            account_address=account_address,
            vault_address=vault_address,
            perp_dexs=perp_dexs,
            timeout=30,
        )
