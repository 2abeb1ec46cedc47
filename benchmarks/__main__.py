"""Run benchmarks, and exit with 1 if any misses its target.

Each is a module here, with `run() -> Iterable[Row]`.
"""

import argparse
import importlib
import os
import platform
import sys
import time
import traceback
import unittest

NAMES = (
    "plan",
    "http",
    "notifications",
    "scaling",
    "hardware",
    "update",
    "reshaping",
    "drain",
    "crowded",
    "maintenance",
    "consolidation",
    "filtering",
    "hard_search",
    "overload",
    "packing",
    "roadef",
    "traces",
    "reserve",
    "sync",
    "heat",
    "failover",
    "soak",
)
# It takes a quarter of an hour.
USUAL = tuple(name for name in NAMES if name != "soak")


def run(name: str) -> str:
    """Print a benchmark's rows as they come, and return how it went."""
    missed = 0
    try:
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(row, end="\n\n", flush=True)
            missed += not row.met
    except unittest.SkipTest as reason:
        return f"skipped: {reason}"
    except Exception as error:
        traceback.print_exc()
        return f"FAILED: {type(error).__name__}"
    return f"MISSED {missed} of its targets" if missed else "ok"


def main() -> int:
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(NAMES)} (default: all but soak)",
    )
    names = parser.parse_args().names or USUAL
    for name in set(names).difference(NAMES):
        parser.error(f"no benchmark {name!r}; choose from {', '.join(NAMES)}")
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f}\n"
    )
    outcomes, report = [], []
    for name in names:
        began = time.monotonic()
        outcomes.append(run(name))
        took = time.monotonic() - began
        report.append(f"{name:<14}{took:5.0f} s  {outcomes[-1]}")
    print(*report, sep="\n")
    ran = {outcome for outcome in outcomes if not outcome.startswith("skip")}
    return 0 if ran == {"ok"} else 1


if __name__ == "__main__":
    sys.exit(main())
