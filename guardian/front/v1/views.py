"""The routes that show health, the state and the journal."""

import asyncio
from decimal import Decimal

import msgspec

from account.catalog import Perp
from account.clock import NEVER
from account.events import Kind
from account.exposure import market_reading
from account.shapes import OrderUpdate
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1 import answers
from guardian.front.v1.call import Call
from guardian.front.v1.resting import order_views
from guardian.front.v1.results import tidy
from journal.entries import (
    AnswerEntry,
    RequestEntry,
    UnjudgedEntry,
    decode_entry,
    read_heading,
)
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.narrowing import describe_limits
from mandate.refusal import Rule
from mandate.terms import DAY_MS, iso_time
from mandate.verification import term_warning
from venue.account import look_up_order

JOURNAL_REACH = 5000  # Entries searched, of all clients together.


async def health(call: Call) -> answers.Health:
    access, account = call.access, call.access.account
    await access.fetch(
        [(k, "") for k in (Kind.AGENTS, Kind.POSITIONS) if not account.is_fresh(k)], FETCH_SECONDS
    )
    reasons = [answers.Reason(*reason) for reason in access.standing(call.client).stoppages.items()]
    now_ms = account.clock.now_ms()
    warning = term_warning(access.terms(), now_ms)
    return answers.Health(not reasons, reasons, warning, iso_time(now_ms))


async def state(call: Call) -> answers.State:
    access, account = call.access, call.access.account
    perps = account.perps_in(access.limits(call.client).narrowest["markets"][0])
    dexes = {dex_of(perp.name) for perp in perps} or {""}
    if unsure := [order.coin for order in account.orders.doubted]:  # Such as a new stop-loss.
        await access.refresh_missing(unsure)
    stale = [(Kind.ORDERS, dex) for dex in dexes if not account.is_fresh(Kind.ORDERS, dex)]
    stale += {(Kind.MARK, perp.name) for perp in perps if account.mark(perp.name) is None}
    stale += [] if account.is_fresh(Kind.BALANCE) else [(Kind.BALANCE, "")]
    held = (
        access.fetch_positions(dex, account.orders.moved_at.get(dex, NEVER), FETCH_SECONDS)
        for dex in dexes
    )
    _, *current = await asyncio.gather(access.fetch(stale, FETCH_SECONDS), *held)
    current += (account.is_fresh(Kind.ORDERS, dex) for dex in dexes)
    well, terms = await health(call), access.terms()
    if not all(current):  # An old reading must not be shown as the present state.
        raise MandateError(Rule.STALE_DATA, "the venue is not answering", "try again later")
    limits, now = describe_limits(access.limits(call.client)), access.standing(call.client)
    room = {
        name: use.left
        for name, use in now.uses.items()
        if now.is_loss_known or "loss" not in name or not use.left
    }
    now_ms = account.clock.now_ms()
    midnight = iso_time((now_ms // DAY_MS + 1) * DAY_MS)
    # A client reads the state before it exits, so a missing balance must not fail it.
    doubt = None if account.is_fresh(Kind.BALANCE) else "equity_usd could not be read afresh"
    return answers.State(
        now=well.now,
        client=call.client,
        account=terms.account,
        network=terms.network,
        can_trade=well.can_trade,
        reasons=well.reasons,
        warning="; ".join(filter(None, (well.warning, doubt))) or None,
        expires_at=iso_time(terms.expires_ms),
        days_left=max(terms.expires_ms - now_ms, 0) // DAY_MS,
        limits=msgspec.convert(limits, dict[str, answers.LimitInForce]),
        headroom=answers.Headroom(
            int(room["max_daily_orders"]),
            tidy(room.get("max_daily_notional_usd", Decimal(0))),
            tidy(room.get("max_daily_loss_usd")),
            midnight,
            tidy(room.get("max_loss_usd")),
        ),
        requests_per_minute=call.requests_per_minute,
        equity_usd=tidy(account.balance_usd("")),
        profit_usd=tidy(access.account.losses.profit_usd()),
        positions=_positions(call),
        open_orders=order_views(call, account.orders.live.values()),
        markets={perp.name: _market_view(call, perp) for perp in perps},
    )


async def journal(call: Call) -> answers.JournalPage:
    if call.query.key:
        if (record := call.access.record_of(call.ledger_key(call.query.key))) is None:
            return answers.JournalPage([])
        answer = record.answer.answer if record.answer else None
        return answers.JournalPage([_journal_item(record.seq, record.request, answer)])
    items: list[answers.JournalItem] = []
    replies: dict[int, object] = {}
    for seq, body in call.access.newest_entries(JOURNAL_REACH):
        if len(items) == call.query.limit:
            break
        entry = decode_entry(body) if read_heading(body).client == call.client else None
        if isinstance(entry, AnswerEntry):
            replies.setdefault(entry.request_seq, entry.answer)
        elif isinstance(entry, UnjudgedEntry):
            why, at = f"{entry.code}: {entry.message}", iso_time(entry.at_ms)
            items.append(answers.JournalItem(seq, at, None, entry.request, why, None))
        elif isinstance(entry, RequestEntry):
            items.append(_journal_item(seq, entry, replies.get(seq)))
    return answers.JournalPage(items)


def _journal_item(seq: int, entry: RequestEntry, answer: object) -> answers.JournalItem:
    key = (entry.key or "").partition(" key ")[2] or None
    refused = str(entry.refused) if entry.refused else None
    return answers.JournalItem(seq, iso_time(entry.at_ms), key, entry.request, refused, answer)


def order_name(call: Call) -> int | str:
    name: str = call.path.id
    return name.lower() if name.startswith("0x") else int(name)


async def venue_order(call: Call) -> OrderUpdate:
    venue, account = call.lookups, call.access.account.address
    if update := await look_up_order(venue, account, order_name(call)):
        return update
    raise MandateError("not-found", "the venue knows no such order", "check the oid or cloid")


def _positions(call: Call) -> list[answers.PositionView]:
    return [
        answers.PositionView(
            held.coin,
            "long" if held.szi > 0 else "short",
            tidy(abs(held.szi)),
            tidy(held.entry_px),
            tidy(held.unrealized_pnl),
            tidy(held.liquidation_px),
        )
        for dex in call.access.account.positions.values()
        for held in dex.values()
    ]


def _market_view(call: Call, perp: Perp) -> answers.MarketView:
    reading = market_reading(call.access.account, perp)
    view = answers.MarketView(tidy(reading.mark), None, None, perp.size_decimals)
    if setting := reading.leverage:
        view.leverage, view.mode = setting.value, "cross" if setting.is_cross else "isolated"
    return view
