"""Runs seeds side by side, each in a fresh fork, and adds up what they reached."""

import gc
import multiprocessing
import signal
import traceback
from collections import Counter
from multiprocessing.connection import wait

from mandate.refusal import Rule
from tests.simulation.actors.faults import FAULTS
from tests.simulation.one_seed import Outcome, run_seed
from tests.simulation.oracle.record import Violation
from tests.simulation.plan import SHORT_SECONDS, choose_plan

_REAL_SECONDS_PER_SEED = 300
_RULES = [str(rule) for rule in Rule]
MOST_EXCUSED_PERCENT = 5
_EXCUSABLE = (
    "that an exit left in time",
    "that a close reduced the position",
    "that a resting opening was allowed",
    "that a loss past the limit brought a close",
    "a read before an exit",
    "a websocket beside a hog",
)
MUST_BE_REACHED = (
    *(("fault", name) for name in FAULTS),
    *(("refused", code) for code in (*_RULES, "action-not-allowed", "rate-limited")),
    ("reached", "a liquidation"),
    ("reached", "a power cut loses a commit"),
    ("checked", "an opening"),
    ("checked", "that an exit left in time"),
    ("checked", "that a close reduced the position"),
    ("checked", "the price of an exit"),
    ("checked", "the size of a close"),
    ("checked", "that a refused request was not sent"),
    ("checked", "a read before an exit"),
    ("checked", "a websocket beside a hog"),
    ("checked", "a cancel by the guardian itself"),
    ("checked", "that a resting opening was allowed"),
    ("checked", "that a clean stop left no opening"),
    ("checked", "that an outside trade froze the home"),
    ("checked", "that a freeze had its outside trade"),
    ("checked", "an action in the journal"),
    ("checked", "that an opening's entry was on disk as it left"),
    ("checked", "a whole audit"),
    ("checked", "recovery"),
    ("checked", "the first opening after a start"),
    ("checked", "the profit to the cent"),
    ("checked", "an opening against the loss limit"),
    ("checked", "an opening against the day's fall in profit"),
    ("checked", "an opening against the total position"),
    ("checked", "an opening against what is filled or open"),
    ("checked", "that a loss past the limit brought a close"),
    ("checked", "that the guardian's own close was called for"),
    ("checked", "that flatten left nothing"),
    ("checked", "that stops covered an opening as it left"),
    ("checked", "the loss after a kill"),
    ("checked", "the loss in a slide"),
    ("reached", "a backstop fires"),
    ("reached", "flatten reports what remains"),
    *(
        ("checked", f"{query} from the {source}")
        for query in ("allMids", "clearinghouseState")
        for source in ("guardian", "venue")
    ),
    ("reached", "a post over a websocket"),
    ("checked", "that a confined client's order was its own"),
    ("checked", "that a moved stop left its position covered"),
    ("checked", "that an opening carried its stop"),
)


def is_short(seed):
    return choose_plan(seed, list(FAULTS)).seconds <= SHORT_SECONDS


def with_most_of(event, seeds):
    """Those whose plan has this fault or feature. The fewer other faults, the earlier."""
    plans = {seed: choose_plan(seed, list(FAULTS)) for seed in seeds}
    chosen = (seed for seed, plan in plans.items() if event in (*plan.faults, *plan.features))
    return sorted(chosen, key=lambda seed: len(plans[seed].faults))


def run_seeds(seeds, jobs, *, whole_history=False):
    """Yields each outcome as it comes. Closing the generator ends the seeds that are running."""
    forking, waiting, running = multiprocessing.get_context("fork"), list(reversed(seeds)), {}
    gc.freeze()  # Or each fork's collector would touch, and so copy, every imported module.
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                seed, (receiver, sender) = waiting.pop(), forking.Pipe(duplex=False)
                child = forking.Process(target=_child, args=(seed, whole_history, sender))
                child.start()
                sender.close()
                running[receiver] = seed, child
            for receiver in wait(list(running)):
                seed, child = running.pop(receiver)
                try:
                    outcome = receiver.recv()
                except EOFError:
                    outcome = _failure(seed, "its process died, or ran out of time")
                receiver.close()
                child.join()
                yield outcome
    finally:
        for _, child in running.values():
            child.kill()
            child.join()


def _child(seed, whole_history, sender):
    signal.alarm(_REAL_SECONDS_PER_SEED)
    gc.set_threshold(50_000)
    try:
        sender.send(run_seed(seed, whole_history=whole_history))
    except Exception:
        sender.send(_failure(seed, traceback.format_exc()))


def _failure(seed, text):
    violation = Violation(0, "simulation-failed", text)
    return Outcome(seed=seed, violation=violation, history=[], counters=Counter())


def _excused(counters):
    """In percent of the checks that can be excused. The many that cannot would dilute it."""
    due, by_check, by_reason = Counter(), Counter(), Counter()
    for (group, check, *reason), count in counters.items():
        if group == "excused" or (group == "checked" and check in _EXCUSABLE):
            due[check] += count
        if group == "excused":
            by_check[check] += count
            by_reason[reason[0]] += count

    def percent(count, of):
        return round(100 * count / (of or 1), 2)

    return {
        "excusable_checks": due.total(),
        "excused_percent": percent(by_check.total(), due.total()),
        "excused_by_reason": {why: percent(n, due.total()) for why, n in by_reason.most_common()},
        "excused_by_check": {check: percent(by_check[check], due[check]) for check in sorted(due)},
    }


def summarise(outcomes):
    counters = sum((outcome.counters for outcome in outcomes), Counter())
    seconds = sum(outcome.guarded_seconds for outcome in outcomes)
    return {
        "seeds": len(outcomes),
        "hours": round(seconds / 3600, 2),
        "times_real_time": round(seconds / (sum(each.cpu_seconds for each in outcomes) or 1)),
        "slowest_recovery_seconds": round(max(each.recovery_seconds for each in outcomes)),
        "violations": {each.seed: each.violation.kind for each in outcomes if each.violation},
        "never_reached": [": ".join(name) for name in MUST_BE_REACHED if not counters[name]],
        **_excused(counters),
        "counters": {": ".join(name): count for name, count in sorted(counters.items())},
        "heads": {outcome.seed: outcome.head for outcome in outcomes},
    }
