"""Compare the planner's fit with Nova's, and exit with 1 if they differ."""

import argparse
import collections
import json
import os
import sys
from pathlib import Path

from tests.differential.hardware import cases, comparison


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="of hosts")
    parser.add_argument(
        "--answered",
        type=Path,
        metavar="FILE",
        help="cases with Nova's answers, one to a line, in place of new ones",
    )
    args = parser.parse_args()
    if args.answered:
        found = list(map(json.loads, args.answered.read_text().splitlines()))
    elif "LAB_BIN" in os.environ:
        python = Path(os.environ["LAB_BIN"], "python")
        found = comparison.judged(cases.cases(args.seed, args.count), python)
    else:
        parser.error('set LAB_BIN, as eval "$(tools/lab/lab env)" does')
    different = [each for c in found for each in comparison.differences(c)]
    results = collections.Counter(
        boot["nova"]["result"] for case in found for boot in case["boots"]
    )
    print(*different, f"Nova: {dict(results)}", sep="\n")
    print(f"{results.total()} boots, {len(different)} different")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
