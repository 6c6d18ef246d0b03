"""An owner's wallet in software, and homes made with it in a moment."""

import asyncio
import time
from dataclasses import replace
from decimal import Decimal

from eth_account import Account

from agentkey.home import IDENTITY, Home, new_identity, read_grant
from agentkey.seal import UNSAFE_COST_FOR_TESTS, seal_new_key
from agentkey.sharing import share_markets
from mandate import Limits, Markets, Network, Terms
from mandate.approvals import Signed, agent_approval, fee_approval
from mandate.ethereum import Signature
from mandate.terms import DAY_MS, MINUTE_MS
from mandate.verification import export_document
from venue.activation import activate
from venue.client import Venue

PASSWORD = "correct horse battery"
LIMITS = {
    "markets": "BTC, ETH",
    "max_order_usd": "100",
    "max_position_usd": "500",
    "max_leverage": 3,
    "max_slippage_percent": "6",
    "max_daily_orders": 20,
    "max_daily_notional_usd": "500",
    "max_daily_loss_usd": None,
}
ROOMY = {
    "max_position_usd": "1000000000",
    "max_daily_orders": 10**9,
    "max_daily_notional_usd": "1000000000",
}


def limits(**changes):
    values = LIMITS | changes
    exact = {name: Decimal(v) for name, v in values.items() if isinstance(v, str) and "max" in name}
    return Limits(**values | exact | {"markets": Markets.of(values["markets"].split(", "))})


class Owner:
    def __init__(self, secret=None):
        self.wallet = Account.from_key(secret) if secret else Account.create()
        self.address, self.secret = self.wallet.address, self.wallet.key

    def sign(self, data):
        signed = self.wallet.sign_typed_data(full_message=data.to_json())
        return Signed(data, Signature.from_bytes(bytes(signed.signature)))

    def terms(self, agent, *, nonce=None, days=90, account=None, fee=None, format=1, **changes):
        nonce = nonce or time.time_ns() // 1_000_000
        return Terms(
            owner=self.address,
            account=account or self.address,
            agent=agent,
            network=Network.TESTNET,
            nonce=nonce,
            expires_ms=(nonce + days * DAY_MS) // MINUTE_MS * MINUTE_MS,
            fee=fee,
            limits=limits(**changes),
            format=format,
        )

    def document(self, terms, name="test-agent"):
        """An exported file."""
        approval = agent_approval(
            terms.network, terms.agent, name, terms.expires_ms, terms.nonce + 1
        )
        document = export_document(self.sign(terms.typed_data()), self.sign(approval))
        if fee := terms.fee:
            data = fee_approval(terms.network, fee.builder, fee.max_percent, terms.nonce)
            document["feeApproval"] = self.sign(data).to_json()
        return document

    def stage_key(self, home, password=PASSWORD, cost=UNSAFE_COST_FOR_TESTS, **changes):
        """A new pending key, signed for and not yet sent."""
        key = seal_new_key(password, self.address, Network.TESTNET, cost)
        document = self.document(self.terms(key.agent, **changes), home.identity().agent_name)
        grant = read_grant(document | {"key": key}, self.address)
        home.stage(grant)
        return grant

    def make_home(self, path, venue_url=None, *, shared=False, **changes):
        """A home with a current key, which the venue lists if one is named.

        With `shared`, the owner can trade in the mandate's markets without freezing the home.
        """
        home = Home(path)
        home.save(IDENTITY, new_identity(self.address, Network.TESTNET))
        home.update_identity(venue_url=venue_url)
        grant = self.stage_key(home, **changes)
        if shared:
            share_markets(home, grant.mandate.terms.limits.markets)
        if venue_url is None:
            home.promote(grant)
            return home

        async def approve():
            async with Venue(venue_url) as venue:
                await activate(home, venue, grant)

        asyncio.run(approve())
        return home

    def amend(self, home, format=None, **changes):
        """New limits, from the defaults, for the current key. The format stays unless given."""
        old = home.require_current()
        nonce = max(time.time_ns() // 1_000_000, old.mandate.terms.nonce + 2)
        terms = replace(old.mandate.terms, nonce=nonce, limits=limits(**changes))
        terms = replace(terms, format=format or terms.format)
        signed = export_document(self.sign(terms.typed_data()), old.mandate.approval)
        document = old.to_json(with_key=True) | signed
        grant = read_grant(document, self.address)
        home.stage(grant)
        home.promote(grant)
        return grant
