"""Gathers what the verdict reads, and fetches missing readings after a refusal."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from account.catalog import Perp
from account.open_orders import filled_or_open_usd
from account.state import Kind
from guardian.budget import Demand
from guardian.losses import LossCount, Losses
from guardian.outside.watch import OutsideTrades
from guardian.readings.sync import AccountSync
from guardian.request import Request
from guardian.settings import OwnerSettings
from guardian.signing.holdings import Holdings
from guardian.signing.ownership import foreign_orders
from guardian.supervisor import Supervisor
from journal.entries import NO_USAGE, anchor_cloid
from journal.usage import account_usage
from journal.writer import Ledger
from mandate.actions import (
    Action,
    UpdateLeverage,
    assets_of,
    changes_of,
    orders_of,
    targets_of,
    with_orders,
    without_free_builder,
)
from mandate.errors import MandateError
from mandate.headroom import Headroom, headroom
from mandate.markets import Markets, dex_of
from mandate.refusal import Rule
from mandate.situation import MarketReading, Situation
from mandate.terms import DAY_MS
from mandate.verdict import Approved

_OVER_ALL_MARKETS = (Rule.STALE_DATA, Rule.TOTAL_POSITION_TOO_LARGE, Rule.DAILY_NOTIONAL_SPENT)
_LOOK_UPS_AT_ONCE, _LOOK_UP_SECONDS = 10, 1
# The orders that the venue was asked about for one request. A cloid that is free again has the last
# sender that it had then.
FreedCloids = dict[int | str, tuple[int, str] | None]


class SituationBuilder:
    def __init__(
        self,
        settings: OwnerSettings,
        ledger: Ledger,
        sync: AccountSync,
        losses: LossCount,
        outside: OutsideTrades,
        supervisor: Supervisor,
    ) -> None:
        self.settings, self.sync, self.account = settings, sync, sync.account
        self.losses, self._ledger, self._supervisor = losses, ledger, supervisor
        self._outside = outside
        self.holdings = Holdings(
            self.account,
            ledger,
            lambda: losses.markets,
            settings.shared_markets,
            is_imported=bool(settings.imported_since_ms),
        )

    def of_client(self, client: str, *, opens: bool = True) -> Situation:
        """What holds for any request of this client. An exit needs no count of losses or fills."""
        settings, now_ms = self.settings, self.account.clock.now_ms()
        self.holdings.update()
        by_client = self._ledger.usage(self.account.address, now_ms // DAY_MS)
        spent_at_ms = self._ledger.fact("spent_at_ms")
        each, terms = settings.limits(client).each, settings.mandate.terms
        is_limited = opens and (each["max_daily_loss_usd"] or each["max_loss_usd"])
        losses = self.losses.to_refuse() if is_limited else Losses(None, None)
        filled, client_filled = (
            self._filled_or_open_usd(client) if opens and terms.format >= 2 else (None, None)
        )
        return Situation(
            now_ms=now_ms,
            frozen=settings.frozen,
            frozen_because=self._outside.reason_for_freeze() if opens else None,
            client_frozen=client in settings.frozen_clients,
            policy=settings.policy.account,
            walls=settings.policy.walls_of(client),
            client_policy=settings.policy.of_client(client),
            usage=account_usage(by_client, settings.mandate.terms, now_ms, spent_at_ms),
            client_usage=by_client.get(client, NO_USAGE),
            loss_usd=losses.today_usd if each["max_daily_loss_usd"] else None,
            term_loss_usd=losses.term_usd if each["max_loss_usd"] else None,
            count_is_lost=bool(each["max_loss_usd"]) and self.losses.is_lost(),
            filled_or_open_usd=filled,
            client_filled_or_open_usd=client_filled,
            taken_cloids=frozenset(),
            exit_markets=self._exit_markets(),
            markets={},
            clock_error_ms=self.account.clock.error_ms(),
            request_nonce=None,
            request_expires_ms=None,
            own_cloids=frozenset(),
            foreign_orders=(),
            own_markets=Markets(),
            # This comes last, because reading the rest may find damage.
            unreadable=settings.problem() or self._ledger.problem() or self._supervisor.problem,
        )

    def of_request(self, request: Request, freed: FreedCloids) -> tuple[Action, Situation]:
        """The request's action, with a cloid on every order, and the situation to judge it in."""
        action, own = without_free_builder(request.build()), set()
        taken = frozenset(cloid for cloid in _cloids(action) if self._may_be_taken(cloid, freed))
        orders = list(orders_of(action))
        opens = not all(order.reduce_only for order in orders)
        # This can append a baseline to the journal, and a cloid must anchor the newest entry.
        situation = self.of_client(request.client, opens=opens)
        for index, order in enumerate(orders):
            if order.cloid is None:
                cloid = anchor_cloid(self._ledger.head, request.asked, request.client, index)
                own.add(cloid)
                orders[index] = replace(order, cloid=cloid)
            elif changes_of(action) and self._may_be_taken(order.cloid, {}):
                own.add(order.cloid)  # ccxt's modify resends the cloid of the live order.
        elsewhere_usd = self._other_positions_usd(request.client, action) if opens else None
        if opens:
            self._note_openings(request.client, action)
        if situation.walls.own_exits:
            situation = replace(
                situation,
                foreign_orders=self._foreign_orders(request.client, action, freed),
                own_markets=self._own_markets(request.client, action),
            )
        return with_orders(action, tuple(orders)), replace(
            situation,
            taken_cloids=taken,
            markets=self._markets(action, opens),
            other_positions_usd=elsewhere_usd,
            request_nonce=request.nonce,
            request_expires_ms=request.expires_ms,
            own_cloids=frozenset(own),
        )

    def demand(self, approved: Approved, client: str) -> Demand:
        """What an action would take of the limits that the venue sets for all clients together."""
        action, orders, catalog = approved.action, self.account.orders, self.account.catalog
        assets, unended, cancelled = assets_of(action), orders.unended(), set()
        if catalog and not orders_of(action):
            named = zip(assets, map(orders.find, targets_of(action)), strict=False)
            cancelled = {o for asset, o in named if o and catalog.perps[asset].name == o.coin}
        return Demand(
            client=client,
            is_exit=approved.is_exit,
            items=len(assets),
            resting=sum(order.may_rest for order in orders_of(action)),
            known_cancels=len(cancelled),
            own_open_orders=sum(order.client == client for order in unended),
            open_orders=len(unended),
        )

    def headroom(self, client: str) -> Headroom:
        return headroom(self.settings.limits(client), self.of_client(client))

    def stoppages(self, client: str) -> dict[str, str]:
        """Each reason why no opening of this client could pass now, by its code."""
        settings, fresh = self.settings, self.account.is_fresh
        settings.refresh()
        now, room = self.of_client(client), self.headroom(client)
        unlisted = settings.mandate.terms.agent.lower() not in self.account.agents
        each = settings.limits(client).each
        rooms = {"max_daily_loss_usd": room.loss_usd, "max_loss_usd": room.term_loss_usd}
        no_loss = any(each[name] and left is None for name, left in rooms.items())
        stale = no_loss or not fresh(Kind.POSITIONS) or not fresh(Kind.CATALOG)
        expired = not settings.mandate.in_force(now.now_ms)
        found = {
            Rule.MANDATE_EXPIRED: expired and "the mandate is not in force",
            Rule.FROZEN: (now.frozen and (now.frozen_because or "the owner has frozen trading"))
            or (now.client_frozen and "this client is frozen until the owner lifts that"),
            Rule.LOSS_LIMIT_REACHED: room.term_loss_usd == 0 and "the loss limit is reached",
            "key-not-listed": unlisted
            and fresh(Kind.AGENTS)
            and "the venue does not list this guardian's key",
            Rule.DAILY_ORDERS_SPENT: not room.orders and "today's orders are spent",
            Rule.DAILY_NOTIONAL_SPENT: not room.notional_usd and "today's total is spent",
            Rule.DAILY_LOSS_REACHED: room.loss_usd == 0 and "the daily loss limit is reached",
            Rule.STALE_DATA: stale and "no fresh readings from the venue",
            Rule.STATE_UNREADABLE: now.unreadable,
        }
        return {str(code): why for code, why in found.items() if isinstance(why, str)}

    async def fetch_for_refusal(self, action: Action, rule: Rule, freed: FreedCloids) -> bool:
        """Fetches missing readings. Returns whether the request should be judged again."""
        coins = [p.name for p in self._perps(action) if p.name in self.settings.exit_markets]
        reads: list[asyncio.Task[None]] = []
        if rule is Rule.NOT_OWN_EXIT:
            return await self._name_targets(action, freed)
        if rule is Rule.DUPLICATE_ORDER:
            unsure = (c for c in _cloids(action) if not self.account.orders.is_taken(c))
            frees = (partial(self._free, c, freed) for c in unsure if self._ledger.sender_of(c))
            reads = [
                self._supervisor.start("looking up a cloid", free, once=True) for free in frees
            ]
        elif rule is Rule.LEVERAGE_TOO_HIGH and not isinstance(action, UpdateLeverage):
            # A reading may have repeated the old setting just after we changed it.
            leverages, sent = self.account.leverages, self.account.leverage_in_doubt
            changed = [coin for coin in coins if sent(coin) not in (None, leverages.get(coin))]
            if not changed:
                return False
            reads = [self.sync.reader.read(Kind.LEVERAGE, coin) for coin in changed]
        elif isinstance(action, UpdateLeverage) and coins:
            if coins[0] in self.account.leverages:  # Else it may be a repeat, and so an exit.
                return False
        elif rule is Rule.MARKET_NOT_ALLOWED:
            if self.settings.exit_markets.dexes() <= self.sync.reader.catalog_dexes:
                return False
            reads = [self.sync.reader.read(Kind.CATALOG, "")]
        elif rule in _OVER_ALL_MARKETS:
            if rule is Rule.DAILY_NOTIONAL_SPENT and self.settings.mandate.terms.format == 1:
                return False
            # An order that has ended, in any market, may count for more than it filled.
            held = self.account.coins_held(self.settings.mandate.terms.limits.markets)
            unshown = {order.coin for order in self.account.orders.counted if order.is_unshown}
            coins += [coin for coin in held if coin in unshown or not self.account.position(coin)]
        elif rule not in (
            Rule.POSITION_TOO_LARGE,
            Rule.DAILY_LOSS_REACHED,
            Rule.LOSS_LIMIT_REACHED,
        ):
            return False
        await self.sync.refresh_missing(coins, *reads)
        await self._outside.attribute()
        return True

    async def _name_targets(self, action: Action, looked_up: FreedCloids) -> bool:
        """Asks about unknown orders, if one can be the caller's. The answer gives a stop no oid."""
        orders, dexes = self.account.orders, {dex_of(perp.name) for perp in self._perps(action)}
        is_listed = all(self.account.is_fresh(Kind.ORDERS, dex) for dex in dexes)
        if is_listed and all(order.oid is not None for order in orders.unended()):
            return False

        async def learn(name: int | str) -> None:
            with suppress(MandateError):
                if update := await self.sync.reader.look_up(name, is_exit=True):
                    orders.take_update(update)

        known = {name for order in orders.unended() for name in (order.oid, order.cloid)}
        unknown = [n for n in targets_of(action) if n not in known and not orders.client_of(n)]
        looked_up.update(dict.fromkeys(unknown))
        start = partial(self._supervisor.start, "looking up an order", once=True)
        reads = [start(partial(learn, name)) for name in unknown[:_LOOK_UPS_AT_ONCE]]
        if len(unknown) > _LOOK_UPS_AT_ONCE:
            reads += (self.sync.reader.read(Kind.ORDERS, dex) for dex in dexes)
        if reads:
            await asyncio.wait(reads, timeout=_LOOK_UP_SECONDS)
        return bool(reads)

    def _filled_or_open_usd(self, client: str) -> tuple[Decimal, Decimal]:
        """Of the account, and of this client. The day on which a ledger was lost is spent."""
        account, day = self.account, self.account.clock.now_ms() // DAY_MS
        orders = account.orders
        by_client = filled_or_open_usd(orders.counted, orders.filled_usd, day, account.last_mark)
        total = sum(by_client.values(), Decimal(0))
        if day <= (self._ledger.fact("spent_at_ms") or 0) // DAY_MS:
            total = self.settings.mandate.terms.limits.max_daily_notional_usd
        return total, by_client.get(client, Decimal(0))

    def _other_positions_usd(self, client: str, action: Action) -> Decimal | None:
        if not self.settings.limits(client).each["max_position_total_usd"]:
            return None
        markets = self.settings.mandate.terms.limits.markets
        return self.account.total_usd(markets, without=[perp.name for perp in self._perps(action)])

    def _perps(self, action: Action) -> list[Perp]:
        perps = self.account.catalog.perps if self.account.catalog else {}
        return [perps[asset] for asset in dict.fromkeys(assets_of(action)) if asset in perps]

    def _markets(self, action: Action, opens: bool) -> dict[int, MarketReading | None]:
        if self.account.catalog is None:
            return dict.fromkeys(assets_of(action))
        targets, markets = [change.oid for change in changes_of(action)], self._perps(action)
        for perp in markets:
            if perp.name in self.settings.exit_markets:
                self.sync.use(perp.name)
        readings = [self.account.market(perp, targets) for perp in markets]
        if opens and self._outside.holds_openings():  # Someone else may have changed a position.
            readings = [replace(read, exposure=None) for read in readings]
        return {
            perp.asset: replace(
                read,
                mark=read.mark if opens else self._exit_mark(perp.name),
                size_decimals=perp.size_decimals,
                mark_age_ms=self._mark_age_ms(perp.name),
            )
            for perp, read in zip(markets, readings, strict=True)
        }

    def _exit_mark(self, coin: str) -> Decimal | None:
        """A fresh position's value implies a mark, also in a market that has been quiet."""
        account, held = self.account, self.account.position(coin)
        is_fresh = account.is_fresh(Kind.POSITIONS, dex_of(coin))
        return account.exit_mark(coin) or (held.mark or None if held and is_fresh else None)

    def _mark_age_ms(self, coin: str) -> int:
        """Only the positions carry the venue's time, so they date the mark."""
        account, clock = self.account, self.account.clock
        age_ms = clock.now_ms() - account.positions_ms.get(dex_of(coin), 0)
        if not account.position(coin) and account.mark(coin):
            age_ms = max(age_ms, int(account.age(Kind.MARK, coin) * 1000))
        return age_ms + clock.lag_ms()

    def _exit_markets(self) -> Markets:
        """An imported home counts markets that only the other home's mandates listed."""
        listed, counted = self.settings.exit_markets, self.losses.markets
        return listed if counted <= listed else listed | counted

    def _note_openings(self, client: str, action: Action) -> None:
        allowed = self.settings.limits(client).narrowest["markets"][0]
        assets = {order.asset for order in orders_of(action) if not order.reduce_only}
        for perp in self._perps(action):
            if perp.asset in assets and perp.name in allowed:
                self.holdings.allow(client, perp.name)

    def _own_markets(self, client: str, action: Action) -> Markets:
        """Of the action's markets: where the client may open, or may still hold something."""
        allowed, counted = self.settings.limits(client).narrowest["markets"][0], self.losses.markets
        own = (
            coin
            for coin in (perp.name for perp in self._perps(action))
            if coin in allowed or (coin in counted and self.holdings.may_hold(client, coin))
        )
        return Markets(frozenset(own))

    def _foreign_orders(
        self, client: str, action: Action, looked_up: FreedCloids
    ) -> tuple[int | str, ...]:
        if self.account.catalog is None:  # The verdict refuses it, and the list is fetched.
            return ()
        markets = self._exit_markets()
        return foreign_orders(
            self.account.orders,
            self._ledger,
            client,
            action,
            coins={perp.asset: perp.name for perp in self._perps(action) if perp.name in markets},
            since_ms=self.holdings.since_ms,
            looked_up=looked_up,
        )

    def _may_be_taken(self, cloid: str, freed: FreedCloids) -> bool:
        sender = self._ledger.sender_of(cloid)
        return self.account.orders.is_taken(cloid) or sender not in (None, freed.get(cloid))

    async def _free(self, cloid: str, freed: FreedCloids) -> None:
        """The ledger knows that a cloid was sent. Only the venue knows how that order ended."""
        sender = self._ledger.sender_of(cloid)
        try:
            update = await self.sync.reader.look_up(cloid)
        except MandateError:
            return
        if update is None or not (update.is_live or update.status == "filled"):
            freed[cloid] = sender


def _cloids(action: Action) -> list[str]:
    return [order.cloid for order in orders_of(action) if order.cloid and not order.reduce_only]
