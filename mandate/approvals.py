"""The two venue actions that the owner's wallet signs: an agent's approval and a builder's."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from mandate.errors import MandateError
from mandate.ethereum import Address, Signature
from mandate.terms import Network, plain
from mandate.typed_data import DEFAULT_CHAIN_ID, Schema, TypedData

AGENT_SCHEMA = Schema(
    "HyperliquidSignTransaction",
    "HyperliquidTransaction:ApproveAgent",
    {
        "hyperliquidChain": "string",
        "agentAddress": "address",
        "agentName": "string",
        "nonce": "uint64",
    },
)
FEE_SCHEMA = Schema(
    "HyperliquidSignTransaction",
    "HyperliquidTransaction:ApproveBuilderFee",
    {"hyperliquidChain": "string", "maxFeeRate": "string", "builder": "address", "nonce": "uint64"},
)


def agent_approval(
    network: Network,
    agent: Address,
    name: str,
    valid_until_ms: int | None,
    nonce: int,
    chain_id: int = DEFAULT_CHAIN_ID,
) -> TypedData:
    """With the zero address and no `valid_until_ms`, this revokes whichever agent has `name`."""
    suffix = "" if valid_until_ms is None else f" valid_until {valid_until_ms}"
    message = {
        "hyperliquidChain": network.chain,
        "agentAddress": agent,
        "agentName": name + suffix,
        "nonce": nonce,
    }
    return TypedData(AGENT_SCHEMA, chain_id, message)


def fee_approval(network: Network, builder: Address, max_percent: Decimal, nonce: int) -> TypedData:
    """At 0%, this withdraws the builder's approval."""
    message = {
        "hyperliquidChain": network.chain,
        "maxFeeRate": f"{plain(max_percent)}%",
        "builder": builder,
        "nonce": nonce,
    }
    return TypedData(FEE_SCHEMA, DEFAULT_CHAIN_ID, message)


def split_agent_name(agent_name: str) -> tuple[str, int | None]:
    """An approval's `agentName` as the bare name and its `valid_until`, if it has one."""
    found = re.fullmatch(r"(.+) valid_until ([0-9]{1,16})", agent_name)
    return (found[1], int(found[2])) if found else (agent_name, None)


@dataclass(frozen=True, slots=True)
class Signed:
    """Typed data with a signature that nobody has checked yet."""

    data: TypedData
    signature: Signature

    @classmethod
    def parse(cls, schema: Schema, document: object) -> Self:
        if not isinstance(document, dict) or document.keys() != {"typedData", "signature"}:
            raise MandateError("malformed", f"{schema.primary_type} needs typedData and signature")
        data, text = TypedData.parse(schema, document["typedData"]), document["signature"]
        if not isinstance(text, str) or not re.fullmatch(r"0x[0-9a-fA-F]{130}", text):
            raise MandateError("malformed", f"{schema.primary_type}: a signature is 65 hex bytes")
        return cls(data, Signature.from_bytes(bytes.fromhex(text[2:])))

    def signer(self) -> Address | None:
        return self.data.signer(self.signature)

    def to_json(self) -> dict[str, Any]:
        return {"typedData": self.data.to_json(), "signature": self.signature.hex()}

    def exchange_body(self) -> dict[str, Any]:
        """An approval as `/exchange` takes it."""
        kind = "approveAgent" if self.data.schema == AGENT_SCHEMA else "approveBuilderFee"
        action = {"type": kind, "signatureChainId": hex(self.data.chain_id), **self.data.message}
        for name, field_type in self.data.schema.fields.items():
            if field_type == "address":
                action[name] = action[name].lower()
        return {"action": action, "nonce": action["nonce"], "signature": self.signature.wire()}
