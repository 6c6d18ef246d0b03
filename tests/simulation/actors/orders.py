"""Orders in the venue's spelling, and their signatures."""

from decimal import Decimal

import coincurve
import msgspec

from mandate.action_hash import agent_digest, connection_id
from mandate.ethereum import Signature, address_of_point
from mandate.terms import Network, plain
from venue.practice.markets import ASSET_IDS, BY_NAME


class Key:
    def __init__(self, secret):
        self._key = coincurve.PrivateKey(secret)
        self.address = address_of_point(self._key.public_key.format(compressed=False)[1:])
        self._last_nonce = 0

    def sign(self, digest):
        return Signature.from_bytes(self._key.sign_recoverable(digest, hasher=None))

    def request(self, action, now_ms, *, nonce=None, vault=None, expires=None):
        """A body for `/exchange`."""
        if nonce is None:
            nonce = self._last_nonce = now_ms + (now_ms == self._last_nonce)
        connection = connection_id(msgspec.msgpack.encode(action), nonce, vault, expires)
        signature = self.sign(agent_digest(connection, Network.TESTNET)).wire()
        extras = {"vaultAddress": vault, "expiresAfter": expires}
        return {"action": action, "nonce": nonce, "signature": signature, **extras}


def price_near(coin, reference, percent):
    price = reference * (1 + Decimal(round(percent * 100)) / 10_000)
    return plain(price.quantize(BY_NAME[coin].tick(price)))


def size_worth(coin, mark, usd):
    lot = BY_NAME[coin].lot
    return max(lot, (Decimal(usd) / mark).quantize(lot))


def order(coin, is_buy, price, size, *, tif="Gtc", reduces=False, trigger=None, cloid=None):
    kind = {"limit": {"tif": tif}}
    if trigger:
        kind = {"trigger": {"isMarket": True, "triggerPx": trigger, "tpsl": "sl"}}
    wire = {
        "a": ASSET_IDS[coin],
        "b": is_buy,
        "p": price,
        "s": plain(size),
        "r": reduces,
        "t": kind,
    }
    return wire | {"c": cloid} if cloid else wire


def place(*orders, grouping="na"):
    return {"type": "order", "orders": list(orders), "grouping": grouping}


def cancel(coin, *oids):
    return {"type": "cancel", "cancels": [{"a": ASSET_IDS[coin], "o": oid} for oid in oids]}


def cancel_by_cloid(coin, cloid):
    return {"type": "cancelByCloid", "cancels": [{"asset": ASSET_IDS[coin], "cloid": cloid}]}


def set_leverage(coin, value):
    return {"type": "updateLeverage", "asset": ASSET_IDS[coin], "isCross": True, "leverage": value}


def resting_oids(answer):
    """For each item of an answer from `/exchange`, its oid if it rests, and otherwise None."""
    match answer:
        case {"response": {"data": {"statuses": statuses}}}:
            return [
                status.get("resting", {}).get("oid") if isinstance(status, dict) else None
                for status in statuses
            ]
    return []
