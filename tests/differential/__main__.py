"""Compare Bayplan's verdicts with Nova's, and exit 1 if any differ."""

import argparse
import logging
import sys
import unittest
from collections import Counter

from tests.differential import trial
from tests.differential.configurations import CONFIGURATIONS
from tests.support.lab import Lab


def _parser():
    parser = argparse.ArgumentParser("tests.differential", description=__doc__)
    parser.add_argument(
        "--count", type=int, default=64, help="for each configuration"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--configurations",
        nargs="+",
        choices=CONFIGURATIONS,
        default=list(CONFIGURATIONS),
    )
    return parser


def run(args):
    counts = Counter()
    with Lab() as lab:
        for name in args.configurations:
            for each in trial.compare(lab, name, args.count, args.seed):
                agreed = "refused" if each.nova else "done"
                verdict = agreed if each.agrees else "DIFFERENT"
                counts[each.kind, verdict] += 1
                print(f"{verdict} ({name}) {each}", flush=True)
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind:<8}{verdict:<10}{count:4}")
    different = sum(n for key, n in counts.items() if "DIFFERENT" in key)
    print(f"{counts.total()} comparisons, {different} different")
    return 1 if different else 0


def main():
    logging.disable(logging.WARNING)
    try:
        return run(_parser().parse_args())
    except unittest.SkipTest as reason:
        return str(reason)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
