"""How a venue fails, and what to do about the refusals we know."""

from mandate.errors import MandateError, printable

# The venue's texts are not versioned, so these match on a part and the original is always shown.
_HINTS = {
    "Must deposit before": "deposit USDC to the owner's account, then run the command again",
    "valid_until already expired": "check this computer's clock, then start over with --restart",
    "Extra agent already used": "start over with --restart, which makes a new key",
    "existing user address as agent": "start over with --restart, which makes a new key",
    "Too many extra agents": "free a slot with `mandate revoke --agent NAME`",
    "Extra agent does not exist": "`mandate status` shows which agents are listed",
    "pending agent removal": "wait ten seconds, then run the command again",
    "nonce too low": "a signature lasts two days; start over with --restart",
    "nonce too high": "check this computer's clock, then start over with --restart",
    "duplicate nonce": "this signature is spent; start over with --restart",
    "require different signature": "the venue URL belongs to the other network",
    "Builder has insufficient balance": "the fee's recipient needs 100 USDC in perps first",
    "Builder fee has not been approved": "approve the fee with `mandate amend`",
    "API Wallet": "the venue does not know the key; run `mandate status`",
}


class VenueUnreachable(MandateError):
    """No usable answer. With `maybe_done`, an action may have taken effect all the same."""

    def __init__(self, message: str, *, maybe_done: bool = False) -> None:
        hint = "check the connection and the venue URL, then run the command again"
        super().__init__("venue-unreachable", message, hint)
        self.maybe_done = maybe_done


def hint_for(text: str) -> str | None:
    return next((hint for part, hint in _HINTS.items() if part in text), None)


def venue_refusal(text: str) -> MandateError:
    hint = hint_for(text) or "mend what it names, then run the command again"
    return MandateError("venue-refused", f"the venue says: {printable(text)}", hint)
