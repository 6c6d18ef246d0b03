from contextlib import closing

import pytest
from eth_account import Account
from hyperliquid.utils import signing

from tests.support.practice_socket import Socket


class Key:
    """Signs with the official SDK, but sends whatever action, nonce and envelope a test asks."""

    def __init__(self, venue, byte):
        self.venue = venue
        self.wallet = Account.from_key(bytes([byte]) * 32)
        self.address = self.wallet.address.lower()
        self.last_nonce = venue.control()["time"]

    def nonce(self):
        self.last_nonce += 1
        return self.last_nonce

    def sign(self, action, nonce=None, vault=None, expires=None, mainnet=False):
        nonce = nonce or self.nonce()
        signature = signing.sign_l1_action(self.wallet, action, vault, nonce, expires, mainnet)
        envelope = {"action": action, "nonce": nonce, "signature": signature}
        return envelope | {"vaultAddress": vault, "expiresAfter": expires}

    def send(self, envelope):
        """The statuses, "ok", or the text of a refusal."""
        response = self.venue.post("/exchange", envelope)["response"]
        if isinstance(response, str):
            return response
        data = response.get("data", "ok")
        return data["statuses"] if isinstance(data, dict) else data

    def act(self, type, vault=None, **fields):
        return self.send(self.sign({"type": type, **fields}, vault=vault))

    def approval(self, sign, mainnet=False, **action):
        action["nonce"] = self.nonce()
        signature = sign(self.wallet, action, mainnet)
        return {"action": action, "nonce": action["nonce"], "signature": signature}

    def agent_approval(self, agent, name, mainnet=False):
        fields = {"type": "approveAgent", "agentAddress": agent, "agentName": name}
        return self.approval(signing.sign_agent, mainnet, **fields)

    def approve(self, agent, name="bot"):
        return self.send(self.agent_approval(agent, name))

    def approve_builder(self, builder, rate):
        fields = {"type": "approveBuilderFee", "maxFeeRate": rate, "builder": builder}
        return self.send(self.approval(signing.sign_approve_builder_fee, **fields))

    @staticmethod
    def spec(side="buy", px="90000", sz="0.01", tif="Gtc", asset=3, r=False, c=None, **tpsl):
        """`sl="95000"` or `tp=...` makes it a trigger: at market, unless `tif` is None."""
        kind = {"limit": {"tif": tif}}
        for name, level in tpsl.items():
            kind = {"trigger": {"isMarket": tif is not None, "triggerPx": level, "tpsl": name}}
        spec = {"a": asset, "b": side == "buy", "p": px, "s": sz, "r": r, "t": kind}
        return spec | ({"c": c} if c else {})

    def order(self, *args, **fields):
        return self.act("order", orders=[self.spec(*args, **fields)], grouping="na")[0]

    def rest(self, *args, **fields):
        return self.order(*args, **fields)["resting"]["oid"]

    def ask(self, type, **args):
        return self.venue.info(type, user=self.address, **args)

    def status(self, oid):
        return self.ask("orderStatus", oid=oid)["order"]["status"]

    def positions(self, dex=""):
        held = self.ask("clearinghouseState", dex=dex)["assetPositions"]
        return {item["position"]["coin"]: item["position"]["szi"] for item in held}

    def equity(self, dex=""):
        return self.ask("clearinghouseState", dex=dex)["marginSummary"]["accountValue"]


@pytest.fixture
def key(venue):
    return lambda byte: Key(venue, byte)


@pytest.fixture
def owner(venue, key):
    owner = key(1)
    venue.control(balances={owner.address: "100000"})
    return owner


@pytest.fixture
def agent(owner, key):
    agent = key(2)
    assert owner.approve(agent.address) == "ok"
    return agent


@pytest.fixture
def socket(venue):
    with closing(Socket(venue)) as socket:
        yield socket
