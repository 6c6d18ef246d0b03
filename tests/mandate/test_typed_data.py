"""Our EIP-712 hash against that of eth_account, which the key's process does not load."""

import subprocess
import sys

from eth_account.messages import encode_typed_data
from hypothesis import given
from hypothesis import strategies as st

from mandate.approvals import AGENT_SCHEMA, FEE_SCHEMA
from mandate.ethereum import address_from_bytes, keccak
from mandate.terms import MANDATE_SCHEMAS
from mandate.typed_data import TypedData
from tests.support.outside import PROJECT

VALUES = {
    "string": st.text() | st.from_regex(r"0x[0-9a-f]{0,8}", fullmatch=True),
    "address": st.binary(min_size=20, max_size=20).map(address_from_bytes),
    "uint64": st.integers(0, 2**64 - 1),
}


@st.composite
def typed_data(draw):
    schema = draw(st.sampled_from([AGENT_SCHEMA, FEE_SCHEMA, *MANDATE_SCHEMAS.values()]))
    message = {name: draw(VALUES[kind]) for name, kind in schema.fields.items()}
    return TypedData(schema, draw(st.integers(0, 2**53 - 1)), message)


@given(typed_data())
def test_the_digest_is_that_of_eth_account(data):
    encoded = encode_typed_data(full_message=data.to_json())
    assert data.digest() == keccak(b"\x19" + encoded.version + encoded.header + encoded.body)


def test_verifying_a_mandate_loads_no_eth_account():
    program = """
import sys, mandate
mandate.verify(open("tests/samples/mandate-2.json").read(), sys.argv[1])
print(*sys.modules)
"""
    owner = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
    run = subprocess.run([sys.executable, "-c", program, owner], cwd=PROJECT, capture_output=True)
    loaded = run.stdout.decode().split()
    assert "mandate.typed_data" in loaded and "eth_account" not in loaded
