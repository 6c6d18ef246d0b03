"""For each assumption, a practice venue that breaks it, and what its check must then say."""

import json
from decimal import Decimal

import msgspec

from venue.practice import access, allowance, book, exchange, info, trading
from venue.practice.wire import DAY_MS, Refused

WAYS = []


def breaks(check, saying):
    def add(misbehave):
        WAYS.append((check, misbehave, saying))
        return misbehave

    return add


def wrap(patch, module, name, wrapper):
    real = getattr(module, name)
    patch.setattr(module, name, lambda *args, **more: wrapper(real, *args, **more))


def edit_rows(patch, query, edit):
    """Changes a copy of each row of the answer."""
    real = info.ANSWERS[query]

    def answer(reading):
        found = json.loads(msgspec.json.encode(real(reading)))
        for row in found if isinstance(found, list) else [found]:
            edit(row)
        return found

    patch.setitem(info.ANSWERS, query, answer)


def lose(channel):
    return lambda venue, patch: venue.control(feedFaults=[{"channel": channel, "loseChance": 1}])


breaks("feed-marks", "has not pushed a mark")(lose("activeAssetCtx"))
breaks("feed-events", "has not pushed the cancel")(lose("orderUpdates"))
breaks("feed-positions", "has not pushed the position")(lose("allDexsClearinghouseState"))
breaks("backstop-pushed", "not both pushed")(lambda venue, patch: venue.control(feeds=False))
breaks("backstop-far", "at -50% got")(
    lambda venue, _: venue.control(stopFacts={"farthestBps": 3000})
)
breaks("local-mids", "has not pushed the same markets")(lose("allMids"))
breaks("local-positions", "has not pushed the same fields")(lose("clearinghouseState"))
breaks("feed-leverage", "has not pushed the new leverage")(lose("activeAssetData"))


@breaks("clock", "from this computer's")
def a_day_ahead(venue, patch):
    venue.control(advanceMs=DAY_MS)


@breaks("status-time", "from that of a position reading")
def gives_an_old_status(venue, patch):
    edit_rows(patch, "exchangeStatus", lambda row: row.update(time=row["time"] - 90_000))


@breaks("nonce-once", "rests 2 times")
def forgets_nonces(venue, patch):
    patch.setattr(access, "use_nonce", lambda *_: None)


@breaks("expiry", "expired 5 s ago")
def ignores_expiry(venue, patch):
    def authorise(real, state, envelope, signer):
        return real(state, msgspec.structs.replace(envelope, expires_after=None), signer)

    wrap(patch, exchange, "_authorise", authorise)


@breaks("rejection", "the open orders differ")
def places_part_of_a_rejected_batch(venue, patch):
    def place(real, state, account, action):
        if len(action.orders) > 1:
            real(state, account, msgspec.structs.replace(action, orders=action.orders[:1]))
        return real(state, account, action)

    wrap(patch, trading, "place", place)


@breaks("cloid", "has the cloid None")
def lists_no_cloid(venue, patch):
    edit_rows(patch, "frontendOpenOrders", lambda row: row.pop("cloid"))


@breaks("cancel", "as ended")
def only_says_that_it_cancelled(venue, patch):
    lies = iter(["success"])
    wrap(patch, trading, "cancel", lambda real, *args: next(lies, None) or real(*args))


@breaks("modify", "modifying the ended order")
def modifies_an_ended_order(venue, patch):
    wrap(patch, trading, "modify", lambda real, *args: real(*args[:3], True))


@breaks("modify-asset", "moving an order to SOL")
def modifies_across_markets(venue, patch):
    def modify(real, state, account, change, always):
        return real(state, account, msgspec.structs.replace(change, oid=0), True)

    wrap(patch, trading, "modify", modify)


@breaks("reduce-only", "left -")
def lets_one_exit_flip(venue, patch):
    once = iter([True])

    def place(real, state, account, action):
        if action.orders[0].r and next(once, False):
            action.orders[0].r = False
        return real(state, account, action)

    wrap(patch, trading, "place", place)


@breaks("allowance", "has not risen")
def counts_no_request(venue, patch):
    patch.setattr(allowance, "spend", lambda *_, **__: None)


@breaks("state-includes-fills", "after fills of")
def dates_an_old_state_as_new(venue, patch):
    venue.control(readLagMs={"clearinghouseState": 150})
    edit_rows(patch, "clearinghouseState", lambda row: row.update(time=row["time"] + 150))


@breaks("fills-chain", "a fill starts from")
def starts_each_fill_at_zero(venue, patch):
    edit_rows(patch, "userFillsByTime", lambda row: row.update(startPosition="0"))


@breaks("loss", "do not explain the equity")
def hides_its_fees(venue, patch):
    edit_rows(patch, "userFillsByTime", lambda row: row.update(fee="0"))


def edit_status(patch, edit):
    edit_rows(patch, "orderStatus", lambda row: "order" in row and edit(row["order"]["order"]))


@breaks("partial-cancel", "and sz is")
@breaks("partial-ioc", "with sz")
def reports_the_whole_size_as_left(venue, patch):
    venue.control(depth={"ETH": "0.02"})
    edit_status(patch, lambda order: order.update(sz=order["origSz"]))


@breaks("backstop-pair", "One stop is enough")
@breaks("stop-moves", "One stop is enough")
def takes_one_stop_for_a_position(venue, patch):
    def place(real, state, account, action):
        if action.grouping == "positionTpsl" and not next(once, False):
            raise Refused("One stop is enough.")
        return real(state, account, action)

    once = iter([True])
    wrap(patch, trading, "place", place)


@breaks("backstop-flat", "after an opening, the stops that rest are: none")
@breaks("backstop-flip", "the stops that rest are: none")
def drops_the_stops_at_each_fill(venue, patch):
    def fit(state, account, market, before):
        for order in [order for order in account.open.values() if order.awaits_trigger]:
            book.end(state, account, order, "canceled")

    patch.setattr(book, "_fit_exits", fit)


@breaks("backstop-size", "fired on 0.0076, and left 0.0038")
def fixes_a_stops_size_when_it_is_placed(venue, patch):
    def activate(real, state, account, order):
        order.size = order.size or book.closable(account, order)
        return real(state, account, order)

    wrap(patch, book, "activate", activate)


@breaks("backstop-modify", "and left the stops")
def keeps_the_old_stop_at_a_modify(venue, patch):
    def move(state, account, old, new):
        new.follows_position = True
        return trading._submit(state, account, new)

    patch.setattr(trading, "_move_trigger", move)


@breaks("whole-stop", "have the cloids [null]")
@breaks("stop-cloid", "have the cloids [null]")
def drops_the_cloid_of_a_fill(venue, patch):
    edit_rows(patch, "userFillsByTime", lambda row: row.pop("cloid", None))


@breaks("agent-approves", 'its approval got {"type":"default"}')
def takes_an_agent_for_its_owner(venue, patch):
    def owner(real, state, signer):
        return real(state, state.agent_owners.get(signer) or signer)

    wrap(patch, access, "owner_signing", owner)


@breaks("longest-term", "already expired")
def allows_ninety_days(venue, patch):
    wrap(patch, access, "_require_room", lambda real, *args: real(*args[:4], args[4] * 2))


@breaks("rotation", "an order by the old key got")
@breaks("revocation", "an order by the old key got")
def only_unlists_a_key(venue, patch):
    def remove(real, state, agent):
        owner = state.agent_owners[agent]
        real(state, agent)
        state.agent_owners[agent] = owner

    wrap(patch, access, "remove_agent", remove)


@breaks("audit", "order-differs")
def records_another_price(venue, patch):
    def edit(row):
        row["order"]["limitPx"] = str(Decimal(row["order"]["limitPx"]) + 1)

    edit_rows(patch, "historicalOrders", edit)


@breaks("flatten", "long")
@breaks("flatten-alone", "long")
@breaks("loss-limit", "still open")
def takes_exits_only_from_the_owner(venue, patch):
    def authorise(real, state, envelope, signer):
        orders = getattr(envelope.action, "orders", [])
        if signer in state.agent_owners and orders and orders[0].r:
            raise Refused("Exits are paused.")
        return real(state, envelope, signer)

    wrap(patch, exchange, "_authorise", authorise)
