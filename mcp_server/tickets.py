"""A ticket names one previewed order, and is that order's Idempotency-Key.

It carries its own expiry and proof, so it outlives the server. It guards against mistakes only:
whoever has the client's secret can make one, and can also trade without one.
"""

import hmac
import re
import secrets
from decimal import Decimal
from fractions import Fraction

import msgspec

from guardian.front.v1.schemas import OrderRequest
from mandate.errors import MandateError

LIFE_SECONDS = 300
_AMOUNTS = ("size", "usd", "price", "take_profit", "stop_loss")


def new_ticket(secret: str, order: OrderRequest, now: float) -> str:
    stub = f"t1-{int(now) + LIFE_SECONDS:08x}{secrets.token_hex(6)}"
    return f"{stub}-{_proof(secret, stub, order)}"


def expiry_of(secret: str, ticket: str, order: OrderRequest) -> int:
    """Raises unless the ticket was made for this client and this order."""
    if not (found := re.fullmatch(r"(t1-([0-9a-f]{8})[0-9a-f]{12})-([0-9a-f]{12})", ticket)):
        hint = "call preview_order, and copy the `ticket` from its answer exactly"
        raise MandateError("bad-ticket", "this is not a ticket from preview_order", hint)
    if not hmac.compare_digest(found[3], _proof(secret, found[1], order)):
        message = "this ticket was not made for these fields, so this call placed nothing"
        hint = "send the fields that you previewed, or call preview_order for the new ones"
        raise MandateError("ticket-mismatch", message, hint)
    return int(found[2], 16)


def _proof(secret: str, stub: str, order: OrderRequest) -> str:
    """Covers what the order does. A model may reword its reason, or write 50 as 50.0."""
    fields = {
        name: str(Fraction(Decimal(value))) if name in _AMOUNTS else value
        for name, value in msgspec.to_builtins(order).items()
        if name != "reason" and value is not False
    }
    signed = msgspec.json.encode([stub, fields], order="sorted")
    return hmac.new(secret.encode(), signed, "sha256").hexdigest()[:12]
