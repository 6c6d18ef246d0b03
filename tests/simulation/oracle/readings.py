"""What clients read: no older than is stated, and never older than their own answered action."""

from decimal import Decimal

from tests.simulation.oracle import assumptions


def judge_answer(record, client, query, answer, asked_at, acted_at):
    """`acted_at` is when the venue acted on the last action that was answered before the query."""
    now = record.now()
    if record.most("info-failing", asked_at, now):  # It may have joined a request that was stuck.
        return
    since = asked_at - assumptions.LAG_IS_NOTICED_WITHIN
    trips = assumptions.EXIT_NETWORK_TRIPS * record.most("latency", since, now)
    venues_lag = max(record.most(name, since, now) for name in ("read-lag", "position-lag"))
    if query["type"] == "allMids":
        lag = max(venues_lag, record.most("mids-lag", since, now))
        fault = _old_mids(record, answer, asked_at - assumptions.MIDS_AGE - trips - lag)
    elif query["type"] == "clearinghouseState":
        dated_at = (answer["time"] - record.epoch_ms) / 1000
        fault = None
        if dated_at < asked_at - assumptions.STATE_AGE - trips - venues_lag:
            fault = "read-too-old", f"positions of {dated_at:.3f}"
        elif dated_at < acted_at - venues_lag - 0.001:
            fault = "own-action-unread", f"positions of {dated_at:.3f}, not of {acted_at:.3f}"
    else:
        return
    is_local = now - asked_at < min(record.conditions["latency"].during(asked_at, now))
    record.count("checked", f"{query['type']} from the {'guardian' if is_local else 'venue'}")
    if fault:
        record.violate(fault[0], f"{client} asked at {asked_at:.3f}, and got {fault[1]}")


def _old_mids(record, mids, since):
    for coin in mids.keys() & record.marks.keys():
        if Decimal(mids[coin]) not in record.marks[coin].during(since, record.now()):
            return "read-too-old", f"a mid of {mids[coin]} for {coin}"
    return None
