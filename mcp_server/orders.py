"""preview_order and place_order, which together place an order once however often it is sent."""

from typing import Any

from guardian.front.v1.schemas import OrderRequest
from mandate.errors import MandateError
from mcp_server.api import Refusal
from mcp_server.call import Call
from mcp_server.tickets import LIFE_SECONDS, expiry_of, new_ticket


async def preview_order(call: Call) -> dict[str, Any]:
    order = call.read(OrderRequest)
    return {
        **await call.guardian.read("/v1/orders", {"preview": "true"}, order),
        "ticket": new_ticket(call.guardian.secret, order, call.now),
        "next": (
            "Nothing is placed yet. To place it, call place_order within"
            f" {LIFE_SECONDS // 60} minutes with this ticket and the same arguments as this call."
        ),
    }


async def place_order(call: Call) -> dict[str, Any]:
    order, ticket = call.read(OrderRequest), str(call.arguments["ticket"]).strip()
    if call.now <= expiry_of(call.guardian.secret, ticket, order):
        try:
            return await call.guardian.act("POST", "/v1/orders", order, ticket)
        except Refusal as refusal:
            if refusal.code != "key-reused":
                raise
    # The ticket is old, or its order is worded differently this time. If it has been used, its
    # first body gets its first answer.
    if not (entries := (await call.guardian.read("/v1/journal", {"key": ticket}))["entries"]):
        message = "this ticket has expired unused, so nothing was placed"
        raise MandateError("ticket-expired", message, "call preview_order again")
    return await call.guardian.act("POST", "/v1/orders", entries[0]["request"]["body"], ticket)
