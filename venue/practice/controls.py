"""`POST /practice`: the settings by which a person or a test steers the venue."""

from decimal import Decimal
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from mandate.errors import MandateError, printable
from venue.practice import access, book, info
from venue.practice.feeds import HISTORY_FEEDS, STATE_FEEDS
from venue.practice.markets import BY_DEX, BY_NAME, FIRST_DEXES, MAX_DEXES
from venue.practice.prices import Bps, PricePath
from venue.practice.sockets import FeedFault, SocketLimits
from venue.practice.state import Order, State, StopFacts
from venue.practice.traffic import Fault
from venue.practice.twap import Twap
from venue.practice.wire import DAY_MS, Amount, Cloid, Delay, HexAddress, Setting, Uint, address

Rate = Annotated[str, Meta(pattern=r"^-?0(\.[0-9]{1,8})?\Z")]
MAX_JUMP_MS = 3650 * DAY_MS
LAGGING_QUERIES = {"*", *info.ANSWERS, *info.SAME_FOR_EVERY_USER}
REPLY_CHANNELS = ("subscriptionResponse", "post", "pong", "error")
CHANNELS = {None, "orderUpdates", *STATE_FEEDS, *HISTORY_FEEDS, *REPLY_CHANNELS}


class PartialFill(Setting):
    user: HexAddress
    oid: Uint | Cloid
    size: Amount


class Allowance(Setting):
    cap: Uint
    used: Uint = 0


class Controls(Struct, forbid_unknown_fields=True, rename="camel"):
    marks: dict[str, Amount] = {}
    advance_ms: Annotated[int, Meta(ge=-MAX_JUMP_MS, le=MAX_JUMP_MS)] = 0
    balances: dict[HexAddress, Amount] = {}
    sub_accounts: dict[HexAddress, HexAddress] = {}
    prune_agents: list[HexAddress] = []
    cooldown_ms: Uint | None = None
    budget: Uint | UnsetType | None = UNSET
    feeds: bool | None = None
    freeze_info: bool | None = None
    faults: list[Fault] | None = None
    depth: dict[str, Amount | None] = {}
    fill: list[PartialFill] = []
    price_path: PricePath | UnsetType | None = UNSET
    twaps: list[Twap] = []
    funding: dict[str, Rate] | None = None
    liquidation: bool | None = None
    allowances: dict[HexAddress, Allowance] = {}
    open_order_limit: Uint | UnsetType | None = UNSET
    oracles: dict[str, Amount | None] = {}
    oracle_band_bps: Bps | None = None
    post_only_ms: Delay | None = None
    stop_facts: StopFacts | None = None
    unified: dict[HexAddress, bool] = {}
    dexes: Annotated[int, Meta(ge=len(FIRST_DEXES), le=MAX_DEXES)] | None = None
    read_lag_ms: dict[str, Delay] | None = None
    feed_faults: list[FeedFault] | None = None
    seed: Uint | None = None
    socket_limits: SocketLimits | UnsetType | None = UNSET
    real_pace: bool | None = None
    latency_ms: Delay | None = None


def bad_control(message: str) -> MandateError:
    names = ", ".join(Controls.__struct_encode_fields__)
    return MandateError(
        "bad-control", printable(message), f"send a JSON object with any of {names}"
    )


def check(state: State, controls: Controls) -> None:
    """Runs before anything is applied, so that a refused request changes nothing."""
    _check_markets(state, controls)
    _check_sizes(state, controls)
    for kind in controls.read_lag_ms or ():
        if kind not in LAGGING_QUERIES:
            raise bad_control(f"there is no query of type {kind}")
    for fault in controls.feed_faults or ():
        if fault.channel not in CHANNELS:
            raise bad_control(f"there is no channel named {fault.channel}")
    for user in (
        *controls.balances,
        *controls.sub_accounts,
        *controls.sub_accounts.values(),
        *controls.allowances,
        *controls.unified,
        *(twap.user for twap in controls.twaps),
    ):
        if address(user) in state.agent_owners:
            raise bad_control(f"{user} is or was an agent, so it cannot have an account")
    if state.now_ms() + controls.advance_ms < MAX_JUMP_MS:
        raise bad_control("the clock cannot go back that far")


def _check_markets(state: State, controls: Controls) -> None:
    if controls.dexes and controls.dexes < len(state.dexes):
        raise bad_control(f"the venue has {len(state.dexes)} dexes, and none can be removed")
    dexes = list(BY_DEX)[: controls.dexes] if controls.dexes else state.dexes
    for coin in (
        *controls.marks,
        *controls.depth,
        *controls.oracles,
        *(controls.funding or ()),
        *(controls.price_path.coins if controls.price_path else ()),
        *(twap.coin for twap in controls.twaps),
    ):
        if coin not in BY_NAME or BY_NAME[coin].dex not in dexes:
            raise bad_control(f"there is no market named {coin}")
    for name, prices in (("mark", controls.marks), ("oracle price", controls.oracles)):
        for coin, price in prices.items():
            if price and not Decimal(price):
                raise bad_control(f"the {name} of {coin} must be above zero")


def _check_sizes(state: State, controls: Controls) -> None:
    sizes = [(coin, depth) for coin, depth in controls.depth.items() if depth]
    sizes += [(twap.coin, twap.size) for twap in controls.twaps]
    for fill in controls.fill:
        order = _resting_order(state, fill)
        if order is None:
            raise bad_control(f"{fill.user} has no order {fill.oid} resting on the book")
        sizes.append((order.market.name, fill.size))
    for coin, size in sizes:
        if Decimal(size) % BY_NAME[coin].lot:
            raise bad_control(f"a size of {coin} must be a multiple of {BY_NAME[coin].lot}")


def _resting_order(state: State, fill: PartialFill) -> Order | None:
    oid = fill.oid.lower() if isinstance(fill.oid, str) else fill.oid
    order = state.peek(address(fill.user)).find_open(oid)
    return order if order and not order.awaits_trigger else None


def apply(state: State, controls: Controls) -> None:
    """Applies the controls that change the venue's state. The server applies the others."""
    _apply_rules(state, controls)
    _apply_to_accounts(state, controls)
    for fill in controls.fill:
        if order := _resting_order(state, fill):  # An earlier fill may have ended it.
            account = state.accounts[address(fill.user)]
            book.fill(state, account, order, Decimal(fill.size), is_taker=False)
    for coin, mark in controls.marks.items():
        book.move_mark(state, coin, Decimal(mark))


def _apply_rules(state: State, controls: Controls) -> None:
    if controls.dexes:
        state.dexes = tuple(BY_DEX)[: controls.dexes]
        for market in (market for dex in state.dexes for market in BY_DEX[dex]):
            state.marks.setdefault(market.name, Decimal(market.first_mark))
    if controls.cooldown_ms is not None:
        state.cooldown_ms = controls.cooldown_ms
    if controls.advance_ms < 0:
        state.mark_history.rewind(state.now_ms())
    for held, asked in ((state.depths, controls.depth), (state.oracles, controls.oracles)):
        for coin, amount in asked.items():
            if amount is None:
                held.pop(coin, None)
            else:
                held[coin] = Decimal(amount)
    if controls.oracle_band_bps is not None:
        state.oracle_band_bps = controls.oracle_band_bps
    if controls.post_only_ms is not None:
        state.post_only_until_ms = controls.post_only_ms and state.now_ms() + controls.post_only_ms
    if controls.stop_facts is not None:
        state.stop_facts = controls.stop_facts
    if controls.funding is not None:
        state.funding_rates = {coin: Decimal(rate) for coin, rate in controls.funding.items()}
    if controls.liquidation is not None:
        state.liquidates = controls.liquidation
    if controls.open_order_limit is not UNSET:
        state.open_order_limit = controls.open_order_limit


def _apply_to_accounts(state: State, controls: Controls) -> None:
    for user, master in controls.sub_accounts.items():
        sub = state.open_account(address(user))
        sub.master, sub.name = state.open_account(address(master)).address, sub.address[:10]
    for user, balance in controls.balances.items():
        account = state.open_account(address(user))
        account.cash = Decimal(balance)
        account.has_deposited = account.cash > 0
    for agent in controls.prune_agents:
        access.remove_agent(state, address(agent))
    for user, is_unified in controls.unified.items():
        state.open_account(address(user)).is_unified = is_unified
    for user, allowance in controls.allowances.items():
        account = state.open_account(address(user))
        account.free_actions = allowance.cap - int(account.volume)
        account.actions_used = allowance.used
