"""An error as a model reads it: what happened, and last of all what to do next."""

from mandate.errors import MandateError
from mcp_server.api import Refusal

# The API's hints speak of routes and headers, which a model with tools never sees.
_IN_TOOL_WORDS = {
    ", with a new Idempotency-Key": "",
    "/openapi.json lists every field": "correct that, and call the tool again",
    "see /manual": "check any name against get_state",  # One such as ".." leads to no route.
    "/v1/state": "get_state",
    "read the state again": "call get_state",
    "read the state": "call get_state",
}
_STEPS = {
    "unauthorized": "stop, and tell the owner that the guardian does not know this secret",
    "key-reused": "this ticket was already used, so call get_state to see its order",
    "outcome-unknown": "call get_state, and repeat this call only if it shows that it is needed",
}


def refusal_text(error: MandateError, tool: str) -> str:
    step = _STEPS.get(error.code) or error.hint or "stop, and tell the owner"
    if tool == "place_order" and error.code == "outcome-unknown":
        step = "call place_order again with this same ticket, and never with a new one"
    elif isinstance(error, Refusal):
        step = _after_refusal(error, tool, step)
    text = f"{error.code}: {error.message.rstrip('.')}. Next: {step.rstrip('.')}."
    for theirs, ours in _IN_TOOL_WORDS.items():
        text = text.replace(theirs, ours)
    return text


def _after_refusal(refusal: Refusal, tool: str, step: str) -> str:
    remedy = (refusal.problem.get("would_pass") or {}).get("remedy")
    if remedy == "nothing":
        return "do not try to get round this; stop, and tell the owner"
    if refusal.code == "leverage-too-high" and tool != "set_leverage":
        return f"{step}. Call set_leverage, then preview_order again"
    if tool == "place_order" and refusal.code == "rate-limited":
        return f"{step}, then call place_order again with this same ticket"
    if tool == "place_order" and refusal.code not in _STEPS:
        return f"{step}. Another try needs a new ticket from preview_order"
    if tool == "preview_order" and remedy:
        return f"{step}. Preview such an order, or stop; never split one to get round a limit"
    return step
