"""python -m tests.simulation 7, or 1-2000, or 3 5 8."""

import argparse
import json
import os
import sys
from contextlib import closing


def seed_range(text):
    first, _, last = text.partition("-")
    seeds = range(int(first), int(last or first) + 1)
    if not seeds:
        raise ValueError(text)
    return seeds


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seed_range, help="a seed, or FIRST-LAST")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="seeds at a time")
    parser.add_argument("--history", action="store_true", help="print all that happened")
    parser.add_argument("--counters", action="store_true", help="print what was reached")
    parser.add_argument("--short", action="store_true", help="skip seeds of over ten minutes")
    parser.add_argument("--under", metavar="FAULT", help="only seeds that have this fault")
    parser.add_argument("--most", type=int, metavar="N", help="run this many seeds at most")
    parser.add_argument("--first", action="store_true", help="stop at the first violation")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    options = parser.parse_args()
    if os.environ.get("PYTHONHASHSEED") != "0":  # The order of a set of strings depends on it.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    from tests.simulation.many_seeds import is_short, run_seeds, summarise, with_most_of

    seeds, outcomes = [seed for seeds in options.seeds for seed in seeds], []
    seeds = list(filter(is_short, seeds)) if options.short else seeds
    seeds = with_most_of(options.under, seeds) if options.under else seeds
    if not (seeds := seeds[: options.most]):
        parser.error("none of these seeds fits the options")
    report = sys.stderr if options.json else sys.stdout
    with closing(run_seeds(seeds, max(1, options.jobs), whole_history=options.history)) as results:
        for outcome in results:
            outcomes.append(outcome)
            print(_story(outcome), end="", file=report, flush=True)
            if outcome.violation and options.first:
                break
    summary = summarise(outcomes)
    print(json.dumps(summary) if options.json else _as_text(summary, options.counters))
    return 1 if summary["violations"] else 0


def _story(outcome):
    lines = list(outcome.history)
    if found := outcome.violation:
        lines.append(f"SEED {outcome.seed} at {found.at:.3f} s, {found.kind}: {found.text}")
        lines.append(f"Replay it with: make simulate SEED={outcome.seed}\n")
    return "".join(f"{line}\n" for line in lines)


def _as_text(summary, with_counters):
    lines = []
    if with_counters:
        lines += [f"{count:9}  {name}" for name, count in summary["counters"].items()]
        lines += [f"{0:9}  {name}" for name in summary["never_reached"]]
    if summary["seeds"] == 1:
        lines += [f"Journal head: {head}" for head in summary["heads"].values()]
    share = "Excused: {excused_percent}% of the {excusable_checks} checks that can be."
    lines.append(share.format(**summary))
    lines += [f"{each:7.2f}%  {why}" for why, each in summary["excused_by_reason"].items()]
    if with_counters:
        lines.append("Excused of each check:")
        lines += [f"{each:7.2f}%  {name}" for name, each in summary["excused_by_check"].items()]
    totals = "Seeds: {seeds}. Simulated hours: {hours}, at {times_real_time} times real time."
    lines.append(f"{totals.format(**summary)} Violations: {len(summary['violations'])}.")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
