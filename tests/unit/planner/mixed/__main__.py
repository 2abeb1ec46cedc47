"""Checks many mixed cases, and exits 1 if any answer is wrong."""

import argparse
import json
import sys
from collections import Counter

from tests.unit.planner.mixed import cases, checks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print each case")
    args = parser.parse_args()
    outcomes, wrong = Counter(), 0
    for seed in range(args.seed, args.seed + args.cases):
        case = cases.of(seed)
        if args.show:
            print(json.dumps(case))
        try:
            outcomes[checks.check(case)] += 1
        except Exception as error:
            wrong += 1
            cause = error.__cause__ or ""
            print(f"seed {seed}: {error!r} {cause}", flush=True)
        if (done := seed + 1 - args.seed) % 1000 == 0:
            print(f"{done:,} cases", file=sys.stderr)
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind:10} {outcome:10} {count:7,}")
    print(f"{args.cases:,} cases, {wrong:,} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
