"""The least loss that a guardian can have seen, on readings whose fills explain the positions."""

from tests.simulation.oracle import assumptions
from tests.simulation.oracle.record import ZERO


def least_daily_loss(record, judged_from):
    """Of the whole account: today's fees, less today's closed profit, plus open losses."""
    return sum((_least_in(record, coin, judged_from) for coin in list(record.fills)), ZERO)


def _least_in(record, coin, judged_from):
    now = record.now()
    positions_from = now - assumptions.POSITION_HORIZON
    marks_from = min(positions_from, record.oldest_reading(judged_from, assumptions.MARK_AGE))
    marks = record.marks[coin].during(marks_from, now)
    recent = record.fills_since(coin, record.oldest_reading(judged_from, assumptions.FILLS_AGE))
    settled = record.fills[coin][: len(record.fills[coin]) - len(recent)]

    def loss_today(fill):
        return fill.loss if record.day(fill.at) == record.day(now) else ZERO

    # Recent fills that lead back to the same size can be missed without leaving a gap. So this
    # keeps, for each size, the least realised loss of any unbroken chain of fills that ends there.
    size, entry = (settled[-1].after, settled[-1].entry) if settled else (ZERO, ZERO)
    realised = {size: sum(map(loss_today, settled), ZERO)}
    candidates = []
    for index, fill in enumerate([*recent, None]):
        if fill is None or fill.at >= positions_from:  # The positions may have been read here.
            open_loss = max(ZERO, min(size * (entry - mark) for mark in (min(marks), max(marks))))
            later_gains = sum(min(ZERO, loss_today(later)) for later in recent[index:])
            candidates.append(realised[size] + open_loss + later_gains)
        if fill:
            size, entry, chained = fill.after, fill.entry, realised[fill.before] + loss_today(fill)
            realised[size] = min(chained, realised.get(size, chained))
    return min(candidates)
