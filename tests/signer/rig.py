"""Requests and pictures for the tests of `signer`."""

import hashlib
from decimal import Decimal
from itertools import islice

import pytest
import qrcode

from mandate.approvals import agent_approval, fee_approval
from mandate.errors import MandateError
from mandate.markets import Markets
from mandate.terms import DAY_MS, Fee, Limits, Network, Terms
from signer.pairing import Account
from signer.request import Ask
from signer.ur import fragment_count, ur_parts
from tests.support.phone import OWNER

AGENT = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
BUILDER = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
ACCOUNT = Account(OWNER, "m/44'/60'/0'/0/0", 0x16A93ED0)
NOW_MS = 1_800_000_000_000
LONGEST_MARKETS = [f"xyz:WM{number:02}" for number in range(19)] + ["xyz:WMWMW"]


def terms(owner=OWNER, markets=("BTC", "ETH"), fee=False):
    return Terms(
        owner=owner,
        account=owner,
        agent=AGENT,
        network=Network.MAINNET,
        nonce=NOW_MS,
        expires_ms=NOW_MS + 90 * DAY_MS,
        fee=Fee(builder=BUILDER, max_percent=Decimal("0.05")) if fee else None,
        limits=Limits(
            markets=Markets.of(markets),
            max_order_usd=Decimal(100),
            max_position_usd=Decimal(500),
            max_leverage=3,
            max_slippage_percent=Decimal(6),
            max_daily_orders=20,
            max_daily_notional_usd=Decimal(500),
            max_daily_loss_usd=Decimal(50),
        ),
    )


def ask_for(data, account=ACCOUNT, title="Sign the mandate", notes=()):
    request_id = hashlib.sha256(data.to_bytes()).digest()[:16]
    return Ask(title, data, request_id, account.address, account, tuple(notes))


def asks(account=ACCOUNT):
    """A mandate, its agent's approval and its fee's."""
    mandate = terms(account.address, fee=True)
    approval = agent_approval(Network.MAINNET, AGENT, "mandate-1f", mandate.expires_ms, NOW_MS)
    fee = fee_approval(Network.MAINNET, BUILDER, Decimal("0.05"), NOW_MS + 1)
    return [
        ask_for(mandate.typed_data(), account),
        ask_for(approval, account, "Approve the agent key"),
        ask_for(fee, account, "Approve the fee"),
    ]


def plain_parts(ur, fragment=200):
    return list(islice(ur_parts(ur, fragment), fragment_count(ur, fragment)))


def picture_of(text, scale=5):
    code = qrcode.QRCode(box_size=scale, mask_pattern=2)
    code.add_data(text)
    return code.make_image().get_image().convert("L")


def refusal(call, *arguments):
    with pytest.raises(MandateError) as caught:
        call(*arguments)
    return caught.value
