"""How much of each limit the account is using, as only the venue can tell."""

from decimal import Decimal

from guardian.account.state import Account, Kind
from guardian.clock import VenueClock
from guardian.host import THIS_COMPUTER
from mandate.terms import DAY_MS, Terms
from venue.account import read_fills, read_state
from venue.catalog import Catalog, read_dexes
from venue.client import Venue

MAX_DEXES = 30  # Testnet has hundreds.


async def read_use(venue: Venue, terms: Terms, now_ms: int) -> dict[str, Decimal | int]:
    """By limit: the largest position, the highest leverage of one, and the day's loss."""
    clock, dexes = VenueClock(THIS_COMPUTER.elapsed, THIS_COMPUTER.wall_ms), await read_dexes(venue)
    clock.report(now_ms)
    traded = terms.limits.markets.dexes()
    account = Account(terms.account, clock)
    account.catalog = Catalog([d for n, d in enumerate(dexes) if n < MAX_DEXES or d in traded], {})
    account.take_fills(await read_fills(venue, terms.account, now_ms - now_ms % DAY_MS))
    account.stamp(Kind.FILLS, "", clock.elapsed())
    for dex in account.catalog.dexes:
        account.take_state(dex, *await read_state(venue, terms.account, dex))
    held = [p for dex in account.positions.values() for p in dex.values()]
    held = [position for position in held if position.coin in terms.limits.markets]
    use: dict[str, Decimal | int] = {
        "max_position_usd": max((p.position_value for p in held), default=Decimal(0))
    }
    if held:
        use["max_leverage"] = max(position.leverage.value for position in held)
    if (loss := account.loss_usd()) is not None:
        use["max_daily_loss_usd"] = max(loss, Decimal(0))
    return use
