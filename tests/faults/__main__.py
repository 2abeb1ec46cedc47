"""Run a trial of faults on the lab, or judge the history of one."""

import argparse
import sys
import unittest
from pathlib import Path

from tests.faults import checker, faults, history, planted, report
from tests.faults.rig import QUEUES
from tests.faults.trial import RESULTS, Trial


def run(args):
    trial = Trial(args.seed, args.faults, args.queues, tuple(args.kinds))
    return _judge(trial.run(args.folder))


def check(args):
    return _judge(history.read(args.history))


def plant(args):
    missed = 0
    for name in args.bugs:
        bug = planted.BUGS[name]
        # A bug may leave callers waiting, and they need not wait long.
        trial = Trial(
            args.seed,
            len(bug.faults),
            kinds=bug.faults,
            stories=bug.stories,
            patience=120,
            bug=name,
        )
        records = trial.run(args.folder / name)
        found = [
            violation.text
            for violation in checker.check(records)
            if violation.invariant == bug.breaks
        ]
        missed += not found
        verdict = (
            f"caught {len(found)} times: {found[-1]}" if found else "MISSED"
        )
        print(f"{name} ({bug.breaks}): {verdict}", flush=True)
    return 1 if missed else 0


def _judge(records):
    print(report.text(records))
    return 1 if checker.check(records) else 0


def _parser():
    parser = argparse.ArgumentParser("tests.faults", description=__doc__)
    verbs = parser.add_subparsers(required=True, metavar="VERB")

    def verb(action, summary):
        sub = verbs.add_parser(action.__name__, help=summary)
        sub.set_defaults(action=action)
        return sub

    running = verb(run, "run a trial, and judge it")
    running.add_argument("--faults", type=int, default=Trial.count)
    running.add_argument("--queues", choices=QUEUES, default=Trial.queues)
    running.add_argument(
        "--kinds", nargs="+", choices=faults.FAULTS, default=Trial.kinds
    )
    planting = verb(plant, "see that the checker catches planted bugs")
    planting.add_argument(
        "--bugs", nargs="+", choices=planted.BUGS, default=list(planted.BUGS)
    )
    for sub in (running, planting):
        sub.add_argument("--seed", type=int, default=Trial.seed)
        sub.add_argument("--folder", type=Path, default=RESULTS)
    verb(check, "judge a history again").add_argument("history", type=Path)
    return parser


def main():
    args = _parser().parse_args()
    try:
        return args.action(args)
    except unittest.SkipTest as reason:
        return str(reason)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
