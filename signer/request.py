"""ERC-4527: what we ask a wallet to sign, and whether its answer is that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cbor2

from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.ethereum import Address, Signature
from mandate.typed_data import TypedData
from signer import cbor, keypath, kinds
from signer.pairing import Account
from signer.ur import UR

TYPED_DATA = 2
UUID_TAG = 37


@dataclass(frozen=True, slots=True)
class Ask:
    title: str
    data: TypedData
    request_id: bytes  # 16 bytes
    owner: Address
    account: Account | None
    notes: tuple[str, ...] = ()
    changes: tuple[tuple[str, str, str, bool], ...] = ()  # Name, old, new, and whether it is wider.
    warnings: tuple[str, ...] = ()  # Shown ahead of everything else.
    if_unsigned: str = "Nothing was signed."  # How things stand if the owner stops here.
    can_change_account: bool = False

    def on_chain(self, chain_id: int) -> Self:
        """Browser and phone wallets refuse typed data for any chain but their active one."""
        return replace(self, data=replace(self.data, chain_id=chain_id))


def request_ur(ask: Ask) -> UR:
    account = ask.account or Account(ask.owner, keypath.STANDARD_PATH, 0)
    # The keys that MetaMask sends, ascending: Keycard Shell reads no other order.
    fields = {
        1: cbor2.CBORTag(UUID_TAG, ask.request_id),
        2: ask.data.to_bytes(),
        3: TYPED_DATA,
        5: keypath.encode(account.path, account.fingerprint),
        6: bytes.fromhex(ask.owner[2:]),
    }
    return UR(kinds.REQUEST, cbor2.dumps(fields))


def read_answer(answer: kinds.Item) -> tuple[bytes | None, Signature]:
    """The id of the request, if the answer names one, and the unchecked signature."""
    if isinstance(answer, Signature):
        return None, answer
    hint = "sign the request on the wallet, then give the code that it shows"
    fields = kinds.fields_of(answer, (kinds.ANSWER,), hint)
    return cbor.optional(fields, 1, bytes), Signature.from_bytes(cbor.convert(fields.get(2), bytes))


def match_answer(answer: kinds.Item, asks: Sequence[Ask]) -> tuple[Ask, Signed]:
    request_id, signature = read_answer(answer)
    candidates = [ask for ask in asks if request_id in (None, ask.request_id)]
    if not candidates:
        raise MandateError(
            "wrong-request",
            "that is the answer to an earlier or another request",
            "scan the current request with the wallet, sign it, and give the new answer",
        )
    # The id proves nothing: several wallets can sign another hash than ours and report no error.
    for ask in candidates:
        if ask.data.signer(signature) == ask.owner:
            return ask, Signed(ask.data, signature)
    raise _wrong_signer(candidates, signature)


def take_wallet_signature(text: object, ask: Ask) -> Signed:
    """What a browser or phone wallet returned from `eth_signTypedData_v4`, once it is checked."""
    if not (isinstance(text, str) and re.fullmatch(r"0x[0-9a-fA-F]{130}", text)):
        raise MandateError(
            "bad-signature",
            "the wallet's answer is not a plain 65-byte signature",
            "use an ordinary account; a smart-contract wallet cannot own a mandate",
        )
    return match_answer(Signature.from_bytes(bytes.fromhex(text[2:])), [ask])[1]


def require_owner(addresses: Sequence[Address], owner: Address) -> None:
    if owner not in addresses:
        raise MandateError(
            "wrong-account",
            f"the wallet offers {addresses[0]}, but the owner is {owner}",
            "switch to the owner's account in the wallet, then try again",
        )


def _wrong_signer(asks: Sequence[Ask], signature: Signature) -> MandateError:
    owner = asks[0].owner
    # Against the wrong data, a signature recovers to an address that belongs to nobody.
    if len(asks) == 1 and (signer := asks[0].data.signer(signature)):
        message = f"the signature recovers to {signer}, not to the owner {owner}"
    else:
        message = f"the signature is not one by the owner {owner} for what was asked"
    return MandateError(
        "wrong-signer",
        message,
        "another account signed, or other data was signed; select the owner's account in the"
        " wallet and sign this request again",
    )
