"""Count the tests of the last run in each of the given stestr folders."""

import collections
import sys

import testtools
from stestr.repository import abstract, util

OUTCOMES = {"success": "passed", "xfail": "passed", "skip": "skipped"}


def last_run(folder):
    """The tests of a run. One that never got to a test is one failure."""
    tests = []
    try:
        run = util.get_repo_open(repo_url=folder).get_latest_run()
    except (abstract.RepositoryNotFound, KeyError):
        return [{"id": f"loading the tests of {folder}", "status": "fail"}]
    result = testtools.StreamToDict(tests.append)
    result.startTestRun()
    run.get_test().run(result)
    result.stopTestRun()
    return [test for test in tests if test["status"] != "exists"]


def main(folders):
    counts, reasons = collections.Counter(), collections.Counter()
    for folder in folders:
        for test in last_run(folder):
            outcome = OUTCOMES.get(test["status"], "failed")
            counts[outcome] += 1
            if outcome == "failed":
                print(f"failed: {test['id']}")
            elif outcome == "skipped" and "reason" in test["details"]:
                reasons[test["details"]["reason"].as_text()] += 1
    for reason, count in reasons.most_common():
        print(f"skipped {count}: {reason}")
    kinds = ("passed", "failed", "skipped")
    print(", ".join(f"{counts[kind]} {kind}" for kind in kinds))


if __name__ == "__main__":
    main(sys.argv[1:])
