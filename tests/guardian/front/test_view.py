"""A handler cannot change the account through anything that it is given."""

import gc
import inspect
from types import FunctionType, ModuleType

from account.account import Account
from account.clock import VenueClock
from account.counted_order import CountedOrder
from account.events import Kind
from account.open_orders import OpenOrders
from account.shapes import VenueOrder
from guardian.view import View
from tests.support.trading import LONG, eventually, oid_of, place


def reachable(value):
    found, waiting = {}, [value]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not isinstance(each, type | FunctionType | ModuleType):
            found[id(each)] = each
            waiting += gc.get_referents(each)
    return found


def test_no_answer_of_the_view_holds_a_part_of_the_account(account, monkeypatch):
    given = []
    monkeypatch.setattr("guardian.service.View", lambda get: given.append(get) or View(get))
    bot = account().start()
    bot.send(LONG)
    oid = oid_of(bot.send(place()))
    eventually(lambda: bot.api("/v1/state")["positions"])
    bot.stop()

    live = given[0]()
    row = VenueOrder("BTC", "B", 1, 1, oid, 0)
    values = {"market": "BTC", "client": "bot", "kind": Kind.MARK, "of": "BTC", "dex": ""}
    values |= {"oid": oid, "name": oid, "rows": [row], "row": row}
    parts = (live, live.orders, live.fills, live.profit)
    kept = {id(v) for part in parts for v in gc.get_referents(part) if isinstance(v, dict | list)}
    methods = inspect.getmembers(View(lambda: live), inspect.ismethod)
    assert len(methods) > 15
    for name, method in (each for each in methods if not each[0].startswith("_")):
        answer = method(*(values[each] for each in inspect.signature(method).parameters))
        held = reachable(answer)
        assert not isinstance(answer, list | dict | set) and not kept & held.keys(), name
        mutable = Account | CountedOrder | OpenOrders | VenueClock
        assert not any(isinstance(each, mutable) for each in held.values()), name
