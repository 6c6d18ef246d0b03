"""Which markets count: the mandate's, and each earlier one until the agent has left it."""

from account.events import Kind
from account.state import State
from mandate.markets import Markets


def markets_to_count(account: State, allowed: Markets) -> Markets:
    """A market joins or leaves at a recent reading of its dex, so one dex holds up no other."""
    counted, catalog = account.profit.markets, account.catalog
    if counted == allowed:
        return counted

    def is_unlisted(dex: str) -> bool:
        return catalog is not None and dex not in catalog.dexes

    def is_known(dex: str) -> bool:
        is_read = account.is_fresh(Kind.POSITIONS, dex) and account.is_fresh(Kind.ORDERS, dex)
        return is_unlisted(dex) or (is_read and account.is_whole(_dexes({dex}) & counted))

    read = {dex for dex in allowed.dexes() if account.was_just_read(dex) or is_unlisted(dex)}
    unknown = {dex for dex in counted.dexes() if not is_known(dex)}
    in_use = {*account.fills.markets, *(o.coin for o in account.orders.counted if o.client)}
    kept = counted & Markets(frozenset(in_use), frozenset(unknown))
    return (allowed & _dexes(read)) | (counted & allowed) | kept


def _dexes(names: set[str]) -> Markets:
    return Markets(whole_dexes=frozenset(names))
