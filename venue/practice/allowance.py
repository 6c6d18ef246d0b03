"""How many actions an account may send. Each USDC that it trades earns it one more."""

from venue.practice.state import Account, State
from venue.practice.wire import Json, Refused, show

THROTTLED_INTERVAL_MS = 10_000
MOST_EXTRA_CANCELS = 100_000


def cap(account: Account) -> int:
    return account.free_actions + int(account.volume)


def spend(state: State, account: Account, count: int, *, is_cancel: bool) -> None:
    limit, used, now = cap(account), account.actions_used + count, state.now_ms()
    if is_cancel:
        limit += min(limit, MOST_EXTRA_CANCELS)
    if used > limit and 0 <= now - account.last_action_ms < THROTTLED_INTERVAL_MS:
        raise Refused(
            f"Too many cumulative requests sent ({used} > {limit}) for cumulative volume traded "
            f"${account.volume:.2f}. Place taker orders to free up 1 request per USDC traded."
        )
    account.actions_used, account.last_action_ms = used, now


def usage(account: Account) -> Json:
    return {
        "cumVlm": show(round(account.volume, 2)),
        "nRequestsUsed": account.actions_used,
        "nRequestsCap": cap(account),
        "nRequestsSurplus": 0,
    }
