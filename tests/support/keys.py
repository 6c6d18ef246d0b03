"""Signing with an agent key outside a guardian, as the tests of the key and of its end need."""

from agentkey.key import Recorded
from mandate import Approved
from mandate.ethereum import Signature


def recorded(action, network, nonce, vault=None, expires=None, **more):
    facts = {"vault_address": vault, "openings_usd": (), "is_exit": True, "expires_ms": expires}
    return Recorded(Approved(action=action, **facts, **more), nonce, network)


def signature_by(key, *request):
    wire = key.sign(recorded(*request))["signature"]
    return Signature(int(wire["r"], 16), int(wire["s"], 16), wire["v"])
