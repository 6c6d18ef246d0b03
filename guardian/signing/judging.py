"""Gets the verdict on a request, after fetching whatever the account lacks for it."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from account import events
from account.events import Kind
from account.lacks import lacks_for, names_unlisted_market
from account.situation import Question, closed_out_dexes, situation_of
from guardian.outside.watch import OutsideTrades
from guardian.readings.sync import AccountSync
from guardian.request import Request
from guardian.supervisor import Supervisor
from journal.entries import RequestEntry, anchor_cloid
from journal.writer import Ledger
from mandate.actions import Action, orders_of, targets_of, with_orders, without_free_builder
from mandate.errors import MandateError
from mandate.markets import dex_of
from mandate.narrowing import describe_limits
from mandate.refusal import Refused
from mandate.situation import Leverage, Situation
from mandate.terms import DAY_MS
from mandate.verdict import RULES_VERSION, Approved, judge

_LOOK_UPS_AT_ONCE, _LOOK_UP_SECONDS = 10, 1


class Hearing:
    """One request on its way to a verdict."""

    def __init__(
        self,
        request: Request,
        sync: AccountSync,
        ledger: Ledger,
        outside: OutsideTrades,
        supervisor: Supervisor,
    ) -> None:
        self._request, self._sync, self._live = request, sync, sync.live
        self._ledger, self._outside, self._supervisor = ledger, outside, supervisor
        self.cuts: dict[str, int] = {}  # By market: the leverage that the last verdict assumed.
        clock = self._live.account.clock
        self._since_ms = clock.now_ms() + clock.lag_ms()
        self._looked_up: set[int | str] = set()
        # Each cloid whose last order has ended unfilled, with the entry that sent that order.
        self._freed: dict[str, tuple[int, str] | None] = {}

    async def verdict(self) -> RequestEntry:
        """Judges as if each leverage that is too high had been lowered. `cuts` names those."""
        entry, asked = self.judge(assumes_cuts=True)
        account = self._live.account
        if dexes := closed_out_dexes(account, asked):
            await self._sync.fetch_positions(dexes[0], self._live.elapsed(), _LOOK_UP_SECONDS)
        elif entry.obstacle and names_unlisted_market(account, asked):
            await self._sync.fetch([(Kind.CATALOG, "")])
            asked = self._question()
        elif not (entry.obstacle and any(lacks_for(account, asked))):
            return entry
        if entry.obstacle:
            coins, targets, cloids = lacks_for(self._live.account, asked)
            await asyncio.gather(self._refresh(coins, cloids), self._name(targets, asked.action))
        return self.judge(assumes_cuts=True)[0]

    def judge(self, *, assumes_cuts: bool = False) -> tuple[RequestEntry, Question]:
        request, asked = self._request, self._question()
        account = self._live.account
        mandate, limits = account.settings.mandate, account.settings.limits(request.client)
        situation = situation_of(account, asked)
        if assumes_cuts:
            situation = self._after_cuts(
                asked.action, situation, limits.narrowest["max_leverage"][0]
            )
        verdict = judge(asked.action, request.vault_address, mandate, situation)
        approved = verdict if isinstance(verdict, Approved) else None
        entry = RequestEntry(
            at_ms=situation.now_ms,
            client=request.client,
            account=account.address,
            key=request.idempotency_key,
            request=msgspec.Raw(request.asked),
            action=approved.action if approved else asked.action,
            original=asked.action if approved and approved.action != asked.action else None,
            vault_address=request.vault_address,
            mandate=mandate.terms.nonce,
            limits=msgspec.Raw(msgspec.json.encode(describe_limits(limits))),
            situation=situation,
            approved=approved,
            refused=verdict if isinstance(verdict, Refused) else None,
            nonce=self._next_nonce(situation) if approved else None,
            expires_after_ms=approved.expires_ms if approved else None,
            rules=RULES_VERSION,
        )
        return entry, asked

    def _question(self) -> Question:
        """The request's action, with a cloid on every order."""
        request, ledger = self._request, self._ledger
        action = without_free_builder(request.build())
        orders = list(orders_of(action))
        opens = not all(order.reduce_only for order in orders)
        # These can append to the journal, and a cloid must anchor the newest entry.
        self._live.current(recount=opens)
        self._live.apply(events.Asked(request.client, action))
        self._sync.subscribe()
        is_disputed = opens and self._outside.holds_openings()
        names = (*targets_of(action), *(order.cloid for order in orders))
        senders = {name: ledger.sender_of(name) for name in names if isinstance(name, str)}
        generated = set()
        for index, order in enumerate(orders):
            if order.cloid is None:
                cloid = anchor_cloid(ledger.head, request.asked, request.client, index)
                orders[index] = replace(order, cloid=cloid)
                generated.add(cloid)
        return Question(
            client=request.client,
            action=with_orders(action, tuple(orders)),
            nonce=request.nonce,
            expires_ms=request.expires_ms,
            generated=frozenset(generated),
            senders={cloid: sender[1] for cloid, sender in senders.items() if sender},
            freed=frozenset(c for c, sender in self._freed.items() if senders.get(c) == sender),
            looked_up=frozenset(self._looked_up),
            since_ms=self._since_ms,
            is_disputed=is_disputed,
        )

    def _after_cuts(self, action: Action, situation: Situation, most: int) -> Situation:
        markets, self.cuts = dict(situation.markets), {}
        for asset in {order.asset for order in orders_of(action) if not order.reduce_only}:
            if (market := markets.get(asset)) and market.leverage and market.leverage.value > most:
                lowered = Leverage(most, market.leverage.is_cross)
                markets[asset], self.cuts[market.name] = replace(market, leverage=lowered), most
        return replace(situation, markets=markets) if self.cuts else situation

    def _next_nonce(self, situation: Situation) -> int:
        last: int = self._ledger.fact("nonce") or 0
        # The last nonce is a day or more ahead, as after a start with a wrong local clock.
        # The venue would reject every later one, even for exits.
        if situation.clock_error_ms is not None and last >= situation.now_ms + DAY_MS:
            return situation.now_ms
        return max(situation.now_ms, last + 1)

    async def _refresh(self, coins: list[str], cloids: list[str]) -> None:
        async def free(cloid: str) -> None:
            sender = self._ledger.sender_of(cloid)
            with suppress(MandateError):
                update = await self._sync.reader.look_up(cloid)
                if update is None or not (update.is_live or update.status == "filled"):
                    self._freed[cloid] = sender

        if coins or cloids:
            start = partial(self._supervisor.start, "looking up a cloid", once=True)
            await self._sync.refresh_missing(coins, *(start(partial(free, c)) for c in cloids))
            await self._outside.attribute()

    async def _name(self, targets: list[int | str], action: Action) -> None:
        async def learn(name: int | str) -> None:
            with suppress(MandateError):
                if update := await self._sync.reader.look_up(name, is_exit=True):
                    self._live.apply(events.OrderChanged(update))

        self._looked_up.update(targets)
        start = partial(self._supervisor.start, "looking up an order", once=True)
        reads = [start(partial(learn, name)) for name in targets[:_LOOK_UPS_AT_ONCE]]
        if len(targets) > _LOOK_UPS_AT_ONCE:
            dexes = {dex_of(perp.name) for perp in self._live.account.perps_of(action)}
            reads += (self._sync.reader.read(Kind.ORDERS, dex) for dex in sorted(dexes))
        if reads:
            await asyncio.wait(reads, timeout=_LOOK_UP_SECONDS)
