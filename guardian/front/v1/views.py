"""The routes that show health, the state and the journal. Each figure is the standing's."""

import asyncio
from decimal import Decimal
from itertools import islice

import msgspec

from account.catalog import Perp
from account.events import Kind
from account.protection import loss_usd
from account.room import in_whole_cents, largest_opening_usd, position_room_usd
from account.standing import HeldPosition, Standing
from guardian.front.access import FETCH_SECONDS
from guardian.front.v1 import answers
from guardian.front.v1.call import Call
from guardian.front.v1.fills import closed_positions
from guardian.front.v1.resting import order_view, visible
from guardian.front.v1.results import as_loss, tidy
from guardian.front.v1.risks import Risk, about_stop, about_uncovered, fetch_balance
from journal.entries import UnjudgedEntry
from journal.records import Record, requests_of
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.narrowing import describe_limits
from mandate.refusal import Rule
from mandate.terms import DAY_MS, iso_time, plain
from mandate.verification import term_warning

JOURNAL_REACH = 5000  # Entries searched, of all clients together.


async def health(call: Call) -> answers.Health:
    """Whether an opening could pass now, and if not why."""
    return _health(call, await _standing(call))


async def state(call: Call) -> answers.State:
    """All that a decision needs."""
    view, limits = call.view, call.view.limits(call.client)
    allowed = limits.narrowest["markets"][0]
    perps = [perp for perp in view.perps().values() if perp.name in allowed and not perp.delisted]
    dexes = sorted({dex_of(perp.name) for perp in perps} or {""})
    is_current = await _read_afresh(call, perps, dexes)
    now, terms = await _standing(call), view.terms()
    if not is_current:  # An old reading must not be shown as the present state.
        raise MandateError(Rule.STALE_DATA, "the venue is not answering", "try again later")
    well = _health(call, now)
    warnings = [well.warning] + [
        f"a stop-loss fired, but {plain(held.uncovered_size)} {held.market} is still open with none"
        for held in now.positions
        if held.stop_fell_short
    ]
    if not view.is_fresh(Kind.BALANCE):  # A client reads the state before it exits, so it stands.
        warnings.append("equity_usd could not be read afresh")
    return answers.State(
        now=well.now,
        client=call.client,
        account=terms.account,
        network=terms.network,
        can_trade=well.can_trade,
        reasons=well.reasons,
        warning="; ".join(filter(None, warnings)) or None,
        expires_at=iso_time(terms.expires_ms),
        days_left=max(terms.expires_ms - now.at_ms, 0) // DAY_MS,
        limits=msgspec.convert(describe_limits(limits), dict[str, answers.LimitInForce]),
        headroom=_headroom(now),
        requests_per_minute=call.api.requests_per_minute,
        equity_usd=tidy(now.equity_usd.get(dexes[0], 0)),
        profit_usd=tidy(now.profit_usd) if now.is_loss_known else None,
        positions=[_position_view(call, held) for held in now.positions],
        closed_positions=list(closed_positions(call)),
        open_orders=[order_view(call, order) for order in visible(now.orders)],
        markets={perp.name: _market_view(call, now, perp) for perp in perps},
    )


async def journal(call: Call) -> answers.JournalPage:
    """The caller's own recent requests, or with `key` the one that had that Idempotency-Key."""
    if call.query.key:
        record = call.record_of(call.query.key)
        return answers.JournalPage([_journal_item(record.seq, record)] if record else [])
    found = requests_of(call.client, call.access.newest_entries(JOURNAL_REACH))
    return answers.JournalPage([_journal_item(*each) for each in islice(found, call.query.limit)])


def _journal_item(seq: int, record: Record | UnjudgedEntry) -> answers.JournalItem:
    if isinstance(record, UnjudgedEntry):
        why = f"{record.code}: {record.message}"
        return answers.JournalItem(seq, iso_time(record.at_ms), None, record.request, why, None)
    entry, answer = record.request, record.answer.answer if record.answer else None
    key = (entry.key or "").partition(" key ")[2] or None
    refused = str(entry.refused) if entry.refused else None
    return answers.JournalItem(seq, iso_time(entry.at_ms), key, entry.request, refused, answer)


async def _standing(call: Call) -> Standing:
    stale = [(kind, "") for kind in (Kind.AGENTS, Kind.POSITIONS) if not call.view.is_fresh(kind)]
    await call.access.fetch(stale, FETCH_SECONDS)
    return call.access.standing(call.client)


async def _read_afresh(call: Call, perps: list[Perp], dexes: list[str]) -> bool:
    """Whether the positions and the open orders of these dexes are now current."""
    access, view = call.access, call.view
    if unsure := view.doubted_markets():  # Such as a new stop-loss.
        await access.refresh_missing(list(unsure))
    unknown = sorted({dex_of(order.market) for order in view.orders() if not order.is_described})
    stale = [(Kind.ORDERS, dex) for dex in unknown if call.api.listings.take()]
    stale += [(Kind.ORDERS, dex) for dex in dexes if not view.is_fresh(Kind.ORDERS, dex)]
    stale += [(Kind.MARK, perp.name) for perp in perps if not view.is_fresh(Kind.MARK, perp.name)]
    held = (access.fetch_positions(dex, view.moved_at(dex), FETCH_SECONDS) for dex in dexes)
    _, _, *current = await asyncio.gather(
        access.fetch(stale, FETCH_SECONDS), fetch_balance(call), *held
    )
    return all(current) and all(view.is_fresh(Kind.ORDERS, dex) for dex in dexes)


def _health(call: Call, now: Standing) -> answers.Health:
    reasons = [answers.Reason(*reason) for reason in now.stoppages.items()]
    warning = term_warning(call.view.terms(), now.at_ms)
    return answers.Health(not reasons, reasons, warning, iso_time(now.at_ms))


def _headroom(now: Standing) -> answers.Headroom:
    room = {
        name: use.left
        for name, use in now.uses.items()
        if now.is_loss_known or "loss" not in name or not use.left
    }
    return answers.Headroom(
        orders=int(room["max_daily_orders"]),
        notional_usd=tidy(room.get("max_daily_notional_usd", Decimal(0))),
        position_usd=tidy(position_room_usd(now)),
        loss_usd=tidy(room.get("max_daily_loss_usd")),
        resets_at=iso_time((now.at_ms // DAY_MS + 1) * DAY_MS),
        term_loss_usd=tidy(room.get("max_loss_usd")),
        loss_limit_opening_usd=now.opening_room_usd and tidy(in_whole_cents(now.opening_room_usd)),
    )


def _position_view(call: Call, held: HeldPosition) -> answers.PositionView:
    warnings, at_backstop_usd = [], None
    if held.backstop_price and held.entry_price:
        at_backstop_usd = loss_usd(held.size, held.entry_price, held.backstop_price)
    if held.uncovered_size:
        warnings.append(about_uncovered(held.market, held.size, held.uncovered_size, held.mark))
        if at_backstop_usd is not None:
            warnings.append(
                f"only the backstop limits the loss, to about {as_loss(at_backstop_usd)} USD, and"
                " nothing opens after it has fired"
            )
    if held.stop_price and held.entry_price:
        risk = Risk(held.market, held.size, held.entry_price, held.mark, held.liquidation_price)
        warnings += about_stop(call, risk, held.stop_price)
    return answers.PositionView(
        market=held.market,
        side="long" if held.size > 0 else "short",
        size=tidy(abs(held.size)),
        entry_price=tidy(held.entry_price),
        unrealized_pnl_usd=tidy(held.unrealised_usd),
        liquidation_price=tidy(held.liquidation_price),
        stop_price=tidy(held.stop_price),
        loss_at_stop_usd=as_loss(held.loss_at_stop_usd),
        backstop_price=tidy(held.backstop_price),
        loss_at_backstop_usd=as_loss(at_backstop_usd),
        warnings=warnings,
    )


def _market_view(call: Call, now: Standing, perp: Perp) -> answers.MarketView:
    quote, limits = call.view.quote(perp.name), call.view.limits(call.client)
    setting = quote.leverage if call.view.is_fresh(Kind.LEVERAGE, perp.name) else None
    return answers.MarketView(
        mark=tidy(quote.mark),
        leverage=setting.value if setting else None,
        mode=None if setting is None else "cross" if setting.is_cross else "isolated",
        size_decimals=perp.size_decimals,
        equity_usd=tidy(now.equity_usd.get(dex_of(perp.name), 0)),
        max_buy_usd=tidy(largest_opening_usd(now, limits, perp.name, is_buy=True)),
        max_sell_usd=tidy(largest_opening_usd(now, limits, perp.name, is_buy=False)),
    )
