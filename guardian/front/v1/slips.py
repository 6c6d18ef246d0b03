"""Finds the price that was probably meant by a stop that can only be a slip."""

from decimal import Decimal

from account.catalog import Perp
from mandate.terms import plain

# A stop that is this many times larger or smaller than the market's price is refused.
_ABSURD_FACTOR = {"stop_loss": 5, "take_profit": 50}
_PLAUSIBLE = Decimal("0.5")  # How far from that price a guess may be, as a share of it.


def is_absurd(name: str, asked: Decimal, reference: Decimal) -> bool:
    return max(asked / reference, reference / asked) > _ABSURD_FACTOR[name]


def probably_meant(perp: Perp, asked: Decimal, reference: Decimal, above: bool) -> str:
    """Tries it as a percentage, and with its decimal point elsewhere."""
    side = 1 if above else -1
    guesses = {f"for {plain(asked)}% away": reference * (1 + side * asked / 100)}
    if asked < 1:
        guesses[f"for {plain(asked * 100)}% away"] = reference * (1 + side * asked)
    for shift in (-1, 0, 1):
        places = reference.adjusted() - asked.adjusted() + shift
        if 0 < side * (asked.scaleb(places) / reference - 1) < _PLAUSIBLE:
            guesses["if its decimal point slipped"] = asked.scaleb(places)
    found = [
        f"{plain(perp.on_tick(price, is_buy=above))} {why}"
        for why, price in guesses.items()
        if 0 < side * (price / reference - 1) < _PLAUSIBLE
    ]
    advice = f"it is a price, so send {', or '.join(found)}"
    return advice if found else "it is a price; check it, and the side"
