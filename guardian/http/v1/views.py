"""The routes that only read."""

import asyncio
from decimal import Decimal

import msgspec

from guardian.account.open_orders import Tracked
from guardian.account.state import NEVER, Kind
from guardian.account.sync import MEND_SECONDS
from guardian.clock import elapsed
from guardian.http.v1 import schemas
from guardian.http.v1.call import Call
from guardian.http.v1.results import tidy
from guardian.journal.entries import AnswerEntry, RequestEntry, UnjudgedEntry, decode_entry
from guardian.journal.reading import read_heading
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.narrowing import Source, describe_limits
from mandate.refusal import Rule
from mandate.terms import DAY_MS, iso_time
from mandate.verification import term_warning
from venue.account import look_up_order
from venue.catalog import Perp
from venue.shapes import OrderUpdate

JOURNAL_REACH = 5000  # Entries searched, of all clients together.


async def health(call: Call) -> schemas.Health:
    desk = call.desk
    stale = (kind for kind in (Kind.AGENTS, Kind.POSITIONS) if not desk.readings.is_fresh(kind))
    await desk.watcher.fetch(*((kind, "") for kind in stale))
    desk.standing.refresh()
    now_ms, reasons = desk.clock.now_ms(), _reasons(call)
    warning = term_warning(desk.standing.mandate.terms, now_ms)
    return schemas.Health(not reasons, reasons, warning, iso_time(now_ms))


async def state(call: Call) -> schemas.State:
    desk, readings = call.desk, call.desk.readings
    allowed, _ = desk.standing.limits(call.client).narrowest["markets"]
    perps = [perp for perp in desk.watcher.allowed_perps() if perp.name in allowed]
    dexes = {dex_of(perp.name) for perp in perps} or {""}
    if unsure := {order.coin for order in readings.book.doubted}:  # Such as a new stop-loss.
        await desk.watcher.mend(unsure)
    fetched = desk.watcher.fetch(
        *((Kind.ORDERS, d) for d in dexes if not readings.is_fresh(Kind.ORDERS, d)),
        *{(Kind.MARK, dex_of(p.name)) for p in perps if readings.mark(p.name) is None},
    )
    held = (read_positions(call, dex, readings.book.moved_at.get(dex, NEVER)) for dex in dexes)
    _, *current = await asyncio.gather(fetched, *held)
    current += (readings.is_fresh(Kind.ORDERS, dex) for dex in dexes)
    well, terms = await health(call), desk.standing.mandate.terms
    if not all(current):  # Never show old as true.
        raise MandateError(Rule.STALE_DATA, "the venue is not answering", "try again later")
    limits = describe_limits(desk.standing.limits(call.client))
    return schemas.State(
        now=well.now,
        client=call.client,
        account=terms.account,
        network=terms.network,
        can_trade=well.can_trade,
        reasons=well.reasons,
        warning=well.warning,
        expires_at=iso_time(terms.expires_ms),
        days_left=max(terms.expires_ms - desk.clock.now_ms(), 0) // DAY_MS,
        limits=msgspec.convert(limits, dict[str, schemas.LimitInForce]),
        headroom=_headroom(call),
        requests_per_minute=call.requests_per_minute,
        equity_usd=tidy(sum(readings.equity_usd.values())),
        positions=_positions(call),
        open_orders=[_order_view(o, oid, "open") for oid, o in readings.book.live.items()],
        markets={perp.name: _market_view(call, perp) for perp in perps},
    )


async def order(call: Call) -> schemas.OrderView:
    update = await venue_order(call)
    return _order_view(Tracked.seen(update.order), update.order.oid, update.status)


async def journal(call: Call) -> schemas.JournalPage:
    if call.query.key:
        if (record := call.desk.ledger.record_of(call.ledger_key(call.query.key))) is None:
            return schemas.JournalPage([])
        answer = record.answer.answer if record.answer else None
        return schemas.JournalPage([_journal_item(record.seq, record.request, answer)])
    items: list[schemas.JournalItem] = []
    answers: dict[int, object] = {}
    for seq, body in call.desk.ledger.newest(JOURNAL_REACH):
        if len(items) == call.query.limit:
            break
        entry = decode_entry(body) if read_heading(body).client == call.client else None
        if isinstance(entry, AnswerEntry):
            answers.setdefault(entry.request_seq, entry.answer)
        elif isinstance(entry, UnjudgedEntry):
            why, at = f"{entry.code}: {entry.message}", iso_time(entry.at_ms)
            items.append(schemas.JournalItem(seq, at, None, entry.request, why, None))
        elif isinstance(entry, RequestEntry):
            items.append(_journal_item(seq, entry, answers.get(seq)))
    return schemas.JournalPage(items)


def _journal_item(seq: int, entry: RequestEntry, answer: object) -> schemas.JournalItem:
    key = (entry.key or "").partition(" key ")[2] or None
    refused = str(entry.refused) if entry.refused else None
    return schemas.JournalItem(seq, iso_time(entry.at_ms), key, entry.request, refused, answer)


async def read_positions(call: Call, dex: str, since: float) -> bool:
    """Whether the positions are fresh, and were asked for after `since`, a time by `elapsed`."""
    watcher = call.desk.watcher

    def current() -> bool:
        asked_at = watcher.reader.positions_asked_at.get(dex, NEVER)
        return asked_at >= since and watcher.readings.is_fresh(Kind.POSITIONS, dex)

    deadline = elapsed() + MEND_SECONDS
    for _ in range(2):  # The first may join a request that was already on its way.
        if not current() and elapsed() < deadline:
            await watcher.fetch((Kind.POSITIONS, dex))
    return current()


def order_name(call: Call) -> int | str:
    name: str = call.path.id
    return name.lower() if name.startswith("0x") else int(name)


async def venue_order(call: Call) -> OrderUpdate:
    venue, account = call.lookups, call.desk.readings.account
    if update := await look_up_order(venue, account, order_name(call)):
        return update
    raise MandateError("not-found", "the venue knows no such order", "check the oid or cloid")


def _reasons(call: Call) -> list[schemas.Reason]:
    desk, readings, room = call.desk, call.desk.readings, _headroom(call)
    unlisted = readings.is_fresh(Kind.AGENTS) and desk.key.address.lower() not in readings.agents
    limited = desk.standing.limits(call.client).each["max_daily_loss_usd"]
    stale = not readings.is_fresh(Kind.POSITIONS) or not readings.is_fresh(Kind.CATALOG)
    in_force = desk.standing.mandate.in_force(desk.clock.now_ms())
    found = {
        Rule.MANDATE_EXPIRED.value: not in_force and "the mandate is not in force",
        Rule.FROZEN.value: desk.standing.frozen and "the owner has frozen trading",
        "key-not-listed": unlisted and "the venue does not list this guardian's key",
        Rule.DAILY_ORDERS_SPENT.value: not room.orders and "today's orders are spent",
        Rule.DAILY_NOTIONAL_SPENT.value: not room.notional_usd and "today's total is spent",
        Rule.DAILY_LOSS_REACHED.value: room.loss_usd == 0 and "the loss limit is reached",
        Rule.STALE_DATA.value: (stale or (limited and room.loss_usd is None))
        and "no fresh readings from the venue",
        Rule.STATE_UNREADABLE.value: desk.situations.problem(),
    }
    return [schemas.Reason(code, why) for code, why in found.items() if isinstance(why, str)]


def _headroom(call: Call) -> schemas.Headroom:
    now_ms, limits = call.desk.clock.now_ms(), call.desk.standing.limits(call.client)
    account, own = call.desk.situations.usage(call.client, now_ms)

    def room(name: str, of_account: Decimal | int, of_client: Decimal | int) -> Decimal:
        left = (
            limit - (of_client if source is Source.CLIENT else of_account)
            for limit, source in limits.each[name]
        )
        return Decimal(tidy(max(min(left), 0)))

    loss = call.desk.situations.loss_usd(call.client)
    return schemas.Headroom(
        orders=int(room("max_daily_orders", account.orders, own.orders)),
        notional_usd=room("max_daily_notional_usd", account.notional_usd, own.notional_usd),
        loss_usd=None if loss is None else room("max_daily_loss_usd", loss, loss),
        resets_at=iso_time((now_ms // DAY_MS + 1) * DAY_MS),
    )


def _positions(call: Call) -> list[schemas.PositionView]:
    return [
        schemas.PositionView(
            held.coin,
            "long" if held.szi > 0 else "short",
            tidy(abs(held.szi)),
            tidy(held.entry_px),
            tidy(held.unrealized_pnl),
            tidy(held.liquidation_px),
        )
        for dex in call.desk.readings.positions.values()
        for held in dex.values()
    ]


def _market_view(call: Call, perp: Perp) -> schemas.MarketView:
    reading = call.desk.readings.market(perp)
    view = schemas.MarketView(tidy(reading.mark), None, None, perp.size_decimals)
    if setting := reading.leverage:
        view.leverage, view.mode = setting.value, "cross" if setting.is_cross else "isolated"
    return view


def _order_view(order: Tracked, oid: int, status: str) -> schemas.OrderView:
    return schemas.OrderView(
        status=status,
        market=order.coin,
        side="buy" if order.is_buy else "sell",
        price=tidy(order.price),
        size=tidy(order.size),
        trigger_price=tidy(order.trigger_price),
        reduce_only=order.reduce_only,
        oid=oid,
        cloid=order.cloid,
    )
