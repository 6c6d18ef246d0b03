"""Hourly funding. At a positive rate, longs pay and shorts receive."""

from venue.practice.state import Account, Event, State
from venue.practice.wire import HOUR_MS, NO_HASH, ZERO, show, to_micros


def pay_if_due(state: State) -> None:
    """Pays once in each new hour, at the present time, so that no payment is dated back."""
    hour = state.now_ms() // HOUR_MS
    is_due, state.funded_hour = hour > state.funded_hour, hour
    for account in state.accounts.values() if is_due else ():
        for coin in account.positions:
            if state.funding_rates.get(coin):
                _pay(state, account, coin)


def _pay(state: State, account: Account, coin: str) -> None:
    held, rate, now = account.positions[coin], state.funding_rates[coin], state.now_ms()
    paid = to_micros(held.size * state.marks[coin] * rate)
    account.cash -= paid
    account.funding_paid[coin] = account.funding_paid.get(coin, ZERO) + paid
    account.positions[coin] = held._replace(
        funding_since_open=held.funding_since_open + paid,
        funding_since_change=held.funding_since_change + paid,
    )
    payment = {
        "coin": coin,
        "usdc": show(-paid),
        "szi": show(held.size),
        "fundingRate": show(rate),
        "nSamples": None,
    }
    row = {"time": now, "hash": NO_HASH, "delta": {"type": "funding", **payment}}
    account.fundings.append(row)
    state.events.append(Event("userFundings", account.address, row))
