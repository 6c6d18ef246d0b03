"""Sends what the owner's wallet signed, and reads it back to confirm that it took effect."""

import asyncio
from collections.abc import Awaitable, Callable

from mandate.approvals import Signed
from mandate.errors import MandateError
from mandate.terms import DAY_MS, spell_time
from venue.account import read_state
from venue.client import Venue
from venue.errors import VenueUnreachable, venue_refusal

SIGNATURE_LIFE_MS = 2 * DAY_MS
_COOL_DOWN_TRIES = 8  # A second apart; approvals fail for 3 to 5 s after a removal.
_READ_BACK_PAUSES = (0, 0.25, 0.5, 1, 2, 3)


def can_be_sent(nonce: int, now_ms: int) -> bool:
    return now_ms - nonce < SIGNATURE_LIFE_MS


async def submit_approval(
    venue: Venue, owner: str, approval: Signed, took_effect: Callable[[], Awaitable[bool]]
) -> None:
    """Safe to call again at any point: it sends nothing once `took_effect` says so."""
    if await took_effect():
        return
    nonce, (_, now_ms) = approval.data.message["nonce"], await read_state(venue, owner)
    if not can_be_sent(nonce, now_ms):
        raise MandateError(
            "approval-too-old",
            f"the approval was drafted at {spell_time(nonce)}; the venue takes one for two days",
            "sign afresh: run the command that began this again, with --restart",
        )
    problem: MandateError = VenueUnreachable(
        "the venue took the approval but does not show it yet", maybe_done=True
    )
    try:
        await _send(venue, approval)
    except VenueUnreachable as error:
        if not error.maybe_done:
            raise
        problem = error
    except MandateError as error:
        if "duplicate nonce" not in error.message:  # Else an earlier run may have sent it.
            raise
        problem = error
    for pause in _READ_BACK_PAUSES:
        await asyncio.sleep(pause)
        if await took_effect():
            return
    raise problem


async def _send(venue: Venue, approval: Signed) -> None:
    for _ in range(_COOL_DOWN_TRIES):
        answer = await venue.exchange(approval.exchange_body())
        if answer.status == "ok":
            return
        if "pending agent removal" not in str(answer.response):
            break
        await asyncio.sleep(1)
    raise venue_refusal(str(answer.response))
