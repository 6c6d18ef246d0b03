"""The account as a guardian would know it, for a time when none answers.

It is made from what the last guardian stored, and then takes the venue's readings as events.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from account import events, lacks
from account.account import Account, Count
from account.clock import MAX_LAG_MS, VenueClock
from account.events import Event, Kind
from account.profit import Profit
from account.settings import Journaled, Settings
from account.shapes import AssetContext, Meta, VenueOrder
from agentkey.home import Grant, Home
from guardian.host import THIS_COMPUTER
from guardian.live import as_sent
from journal.counts import HANDED_OVER
from journal.file import LEDGER
from journal.reader import open_journal
from mandate.markets import dex_of
from mandate.senders import BACKSTOP
from mandate.terms import DAY_MS
from mandate.verification import Mandate
from owner.ceremony.checks import local_ms
from owner.outside_trades import read_unknown
from owner.status.counts import read_saved, read_usage
from venue import account as ask
from venue.catalog import read_catalog
from venue.client import Venue

_MOST_DEXES = 30  # Testnet has hundreds.
_MOST_LOOK_UPS = 40  # Any further order that has ended meanwhile still counts as open.


def count_settings(home: Home, grant: Grant) -> Settings:
    """The settings that the count of the loss depends on."""
    identity, markets = home.identity(), grant.mandate.terms.limits.markets
    return Settings(
        mandate=grant.mandate,
        exit_markets=markets,
        key_markets=markets,
        fresh_nonce=identity.fresh_nonce,
        imported_since_ms=identity.imported_since_ms,
        lost_count=identity.lost_count,
        lost_worst_usd=identity.lost_worst_usd,
        has_imported_count=home.has(HANDED_OVER),
    )


def new_account(settings: Settings, count: Count | None = None) -> Account:
    return Account(VenueClock(THIS_COMPUTER.elapsed(), local_ms()), settings, Journaled(), count)


def stored_account(home: Home, settings: Settings) -> Account:
    count, lost_ms = read_saved(home, settings.terms.account)
    unknown = read_unknown(home)
    account = new_account(replace(settings, frozen=settings.frozen or bool(unknown)), count)
    account.apply(Journaled(lost_ms=lost_ms, outside_trade=str(unknown) if unknown else None))
    _take_usage(account, home)
    if not home.identity().ledger_id:
        return account
    with open_journal(home.path / LEDGER) as journal:
        later = journal.follow(count.seq) if count and count.seq is not None else ()
        records = {each.seq: each for _, _, each in later if each and each.request.approved}
    for record in (each for each in records.values() if each.request.account == account.address):
        is_answered = record.answer and record.answer.outcome in ("answered", "not-sent")
        answer = record.answer.answer if record.answer and is_answered else None
        account.apply(as_sent(record, is_resumed=True))
        account.apply(events.Answered(record.seq, answer))
    return account


async def catch_up(venue: Venue, account: Account, home: Home) -> None:
    def take(event: Event) -> None:
        account.apply(events.Time(THIS_COMPUTER.elapsed(), local_ms()))
        account.apply(event)

    now, user, counted = THIS_COMPUTER.elapsed, account.address, account.losses.markets.dexes()
    for _ in range(2):  # A time that is far from this computer's needs a second witness.
        take(events.VenueTime(await ask.read_time(venue)))
    catalog = await read_catalog(venue, counted | {""})
    take(events.Listed(catalog, counted | {""}, now()))
    # Fills come before the orders, since each page needs much room in the budget at once.
    for kind, read in ((Kind.FILLS, ask.read_fills), (Kind.TWAP_FILLS, ask.read_twap_fills)):
        take(events.FillsAsked(kind))
        to_ms = account.clock.now_ms() - MAX_LAG_MS
        fills = await read(venue, user, account.fills.read_from_ms(kind))
        take(events.Filled(fills, (kind, to_ms), now()))
    for dex in account.listed(counted):
        orders = await venue.info("frontendOpenOrders", list[VenueOrder], user=user, dex=dex)
        stops = {o.oid: BACKSTOP for o in orders if o.reduce_only and account.backstop.is_one(o)}
        take(events.OrdersListed(dex, orders, now(), stops))
    # A backstop that is gone must never pass for one that is there.
    doubted = sorted(account.orders.doubted, key=lambda order: order.client != BACKSTOP)
    for order in doubted[:_MOST_LOOK_UPS]:
        name, asked_ms = order.oid or order.cloid or 0, account.clock.now_ms()
        take(events.LookedUp(name, await ask.look_up_order(venue, user, name), asked_ms))
    for dex in _unpriced_dexes(account):
        meta, contexts = await venue.info(
            "metaAndAssetCtxs", tuple[Meta, list[AssetContext]], dex=dex
        )
        names = (listing.name for listing in meta.universe)
        take(events.Marks(dict(zip(names, contexts, strict=False)), now()))
    if not account.is_fresh(Kind.FUNDING):
        from_ms, to_ms = account.profit.funding_read_ms - 2 * MAX_LAG_MS, account.clock.now_ms()
        take(events.Funded(await ask.read_funding(venue, user, from_ms), from_ms, to_ms))
    for dex in account.listed({*catalog.dexes[:_MOST_DEXES], *counted, *account.dexes_in_use()}):
        take(events.Positions(dex, *await ask.read_state(venue, user, dex), now()))
    take(events.Dated(Kind.DEXES, "", now()))
    day = account.clock.now_ms() // DAY_MS
    for coin in (due.of for due in lacks.due(account) if due.kind is Kind.MIDNIGHT):
        if price := await ask.read_midnight_price(venue, coin, day) or account.last_mark(coin):
            take(events.MidnightPrice(coin, day, price))
    take(events.Recount())
    _take_usage(account, home)  # The venue's day may not be this computer's.


async def profit_at_venue(venue: Venue, home: Home, mandate: Mandate) -> Profit | None:
    """The stored count as of now, or None if the venue's readings do not explain it."""
    account = stored_account(home, count_settings(home, Grant(mandate, None, None)))
    await catch_up(venue, account, home)
    if account.losses.profit_usd() is None:
        return None
    # A guardian waits for readings of two dates to stand, and this is the only reading.
    profit, day = account.profit, account.clock.now_ms() // DAY_MS
    now, start = profit.of(account.fills), profit.at_midnight(account.fills, day)
    profit.take_reading(now, now - start if start else None, day)
    return profit


def _unpriced_dexes(account: Account) -> Iterable[str]:
    """A resting opening is valued with its market's mark."""
    return sorted({dex_of(order.coin) for order in account.orders.unended() if order.is_unshown})


def _take_usage(account: Account, home: Home) -> None:
    usage = read_usage(home, account.address, account.clock.now_ms() // DAY_MS)
    account.apply(replace(account.journaled, usage=usage))
