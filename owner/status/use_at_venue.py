"""How much of each limit the account is using, as only the venue can tell."""

from decimal import Decimal

from account.shapes import Fill, Position
from mandate.markets import dex_of
from mandate.terms import DAY_MS, Terms
from venue.account import read_fills, read_state, read_twap_fills
from venue.catalog import read_dexes
from venue.client import Venue

MAX_DEXES = 30  # Testnet has hundreds.


async def read_use(
    venue: Venue, terms: Terms, now_ms: int
) -> tuple[dict[str, Decimal | int], list[Position]]:
    """The use of each limit that the venue can show, and all of the account's positions."""
    since_ms, account = now_ms - now_ms % DAY_MS, terms.account
    fills: list[Fill] = []
    if terms.format == 1:  # In format 2 the day's loss is the guardian's own count.
        fills += await read_fills(venue, account, since_ms)
        fills += await read_twap_fills(venue, account, since_ms)
    traded = {*terms.limits.markets.dexes(), *(dex_of(fill.coin) for fill in fills)}
    positions: list[Position] = []
    for number, dex in enumerate(await read_dexes(venue)):
        if number < MAX_DEXES or dex in traded:
            positions += (await read_state(venue, account, dex))[0].positions.values()
    loss = sum(fill.loss_usd for fill in set(fills)) - sum(
        min(p.unrealized_pnl, Decimal(0)) for p in positions
    )
    held = [position for position in positions if position.coin in terms.limits.markets]
    use: dict[str, Decimal | int] = {
        "max_position_usd": max((p.position_value for p in held), default=Decimal(0)),
        "max_position_total_usd": sum((p.position_value for p in held), Decimal(0)),
    }
    if held:
        use["max_leverage"] = max(position.leverage.value for position in held)
    if terms.format == 1:
        use["max_daily_loss_usd"] = max(Decimal(loss), Decimal(0))
    return use, positions
