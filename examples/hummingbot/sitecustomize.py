"""Points Hummingbot's Hyperliquid perpetual connector at a guardian. See docs/bots.md.

Hummingbot keeps its URLs in constants, and `hbot start` runs the bot in a new Python process.
Python runs this file in every process that has its folder on PYTHONPATH, so that one is covered.
GUARDIAN names the guardian's URL, if it is not the default.
"""

import os
import sys
from importlib.machinery import PathFinder

HTTP = (os.environ.get("GUARDIAN", "").strip() or "http://127.0.0.1:8751").rstrip("/")
SOCKET = HTTP.replace("http", "ws", 1) + "/ws"
URLS = {
    "hummingbot.connector.derivative.hyperliquid_perpetual.hyperliquid_perpetual_constants": {
        "PERPETUAL_BASE_URL": HTTP,
        "PERPETUAL_WS_URL": SOCKET,
        "TESTNET_BASE_URL": HTTP,
        "TESTNET_WS_URL": SOCKET,
    },
    "hummingbot.data_feed.candles_feed.hyperliquid_perpetual_candles.constants": {
        "REST_URL": HTTP + "/info",
        "WSS_URL": SOCKET,
    },
}


class SetUrls:
    """Sets a module's URLs when Hummingbot imports it, so other programs load none of it."""

    def find_spec(self, name, path, target=None):
        if name not in URLS or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module

        def load_and_set(module):
            load(module)
            # After a renaming, the bot would otherwise go to the venue without a word.
            if missing := sorted(URLS[name].keys() - vars(module).keys()):
                raise RuntimeError(f"this Hummingbot has no {missing[0]}; update {__file__}")
            vars(module).update(URLS[name])

        spec.loader.exec_module = load_and_set
        return spec


sys.meta_path.insert(0, SetUrls())
