"""After a freeze, and at the term's end, the guardian's own openings do not stay at the venue."""

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.asks import GUARDIANS_CLOID_PREFIX


def resting_openings(record, client=None):
    """The oids of the guardian's open openings, except those that a lost ledger has forgotten."""
    return [
        oid
        for oid, order in record.account.open.items()
        if not order.spec.r
        and (ask := record.own_orders.get(oid))
        and client in (None, ask.client)
        and not record.most("ledger-lost", ask.at, record.now())
    ]


def may_be_forgotten(record, order):
    """Once the ledger is lost, any older opening with a guardian's cloid may be this home's."""
    placed_at = (order.placed_ms - record.epoch_ms) / 1000
    is_a_guardians = (order.spec.c or "").startswith(GUARDIANS_CLOID_PREFIX) and not order.spec.r
    return is_a_guardians and record.most("ledger-lost", placed_at, record.now())


def check_pulled(record, expires_at, client=None):
    """Call it at any time. It judges only when the guardian has been undisturbed."""
    now = record.now()
    since = now - assumptions.PULL_WITHIN
    if not (
        record.always(f"{client} frozen" if client else "frozen", since, now) or since > expires_at
    ):
        return
    is_calm = not record.most("disturbed", since - assumptions.CALM_BEFORE_PULL, now)
    if is_calm and record.is_one_run(since, now):
        record.count("checked", "that openings were pulled")
        if left := resting_openings(record, client):
            record.violate("not-pulled", f"these openings still rest: {left[:5]}")
