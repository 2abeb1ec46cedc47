"""Lets the workers of several labs each take the next test that is left.

stestr would deal the tests out beforehand, with no idea of their lengths on a
new machine. So tools/lab_workers.yaml gives every worker all of them.
"""

import contextlib
import os
import unittest
from pathlib import Path

import testtools


class _Unclaimed(unittest.TestSuite):
    _cleanup = False

    def __init__(self, tests, claims):
        super().__init__(testtools.iterate_tests(tests))
        self._claims = claims

    def __iter__(self):
        self._claims.mkdir(exist_ok=True)
        for test in super().__iter__():
            with contextlib.suppress(FileExistsError):
                (self._claims / test.id()).touch(exist_ok=False)
                yield test


class _Shared(unittest.TestSuite):
    def run(self, result):
        claims = Path(os.environ["BAYPLAN_TEST_RESULTS"], "claims")
        return _Unclaimed(self, claims).run(result)


def tests_of(package_file, loader, pattern):
    """What a package's `load_tests` is to return."""
    found = loader.discover(os.path.dirname(package_file), pattern)
    return _Shared([found]) if "BAYPLAN_TEST_LABS" in os.environ else found
