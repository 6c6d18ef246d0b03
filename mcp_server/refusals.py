"""An error as a model reads it: what happened, and last of all what to do next."""

from mandate.errors import MandateError
from mcp_server.api import Refusal

_STEPS = {
    "unauthorized": "stop, and tell the owner that the guardian does not know this secret",
    "key-reused": "this ticket was already used, so call get_state to see its order",
    "outcome-unknown": "call get_state, and repeat this call only if it shows that it is needed",
    "not-found": "check the name or the id against get_state",
}


def refusal_text(error: MandateError, tool: str) -> str:
    step = _STEPS.get(error.code) or error.hint or "stop, and tell the owner"
    if tool == "place_order" and error.code == "outcome-unknown":
        step = "call place_order again with this same ticket, and never with a new one"
    elif error.code == "malformed":
        step += '. To leave out an optional argument, omit it or send ""'
    elif isinstance(error, Refusal):
        step = _after_refusal(error, tool, step)
    return f"{error.code}: {error.message.rstrip('.')}. Next: {step.rstrip('.')}."


def _after_refusal(refusal: Refusal, tool: str, step: str) -> str:
    """The API's own hint names a header, which a model with tools never sees."""
    if way := refusal.problem.get("would_pass"):
        step = f"what would pass: {way['text']}"
    if way and way["remedy"] == "nothing":
        return "do not try to get round this; stop, and tell the owner"
    if refusal.code == "leverage-too-high" and tool != "set_leverage":
        return f"{step}. Call set_leverage, then preview_order again"
    if tool == "place_order" and refusal.code == "rate-limited":
        return f"{step}, then call place_order again with this same ticket"
    if tool == "place_order" and refusal.code not in _STEPS:
        return f"{step}. Another try needs a new ticket from preview_order"
    if tool == "preview_order" and way:
        return f"{step}. Preview such an order, or stop; never split one to get round a limit"
    return step
