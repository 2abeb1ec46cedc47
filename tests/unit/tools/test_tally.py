"""The closing line of tools/test tells the truth about a run."""

import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests.support import paths

MIXED_SUITE = """
import unittest

class Test(unittest.TestCase):
    def test_good(self): pass
    def test_also_good(self): pass
    def test_wrong(self): self.fail()
    def test_broken(self): raise KeyError
    def test_absent(self): self.skipTest("no corpus")
"""


class TallyTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def python(self, *words):
        python = Path(sys.executable)
        return subprocess.run(
            [python, *words],
            cwd=self.folder,
            # stestr does not quote its Python's path, so give it a bare name.
            env={"PATH": python.parent, "PYTHON": python.name},
            capture_output=True,
            text=True,
        ).stdout

    def tally(self, suite):
        (self.folder / "test_it.py").write_text(suite)
        self.python("-m", "stestr", "--test-path=.", "run", "--serial")
        return self.python(paths.ROOT / "tools/tally.py", ".").splitlines()

    def test_each_outcome_is_counted_and_explained(self):
        self.assertEqual(
            [
                "failed: test_it.Test.test_broken",
                "failed: test_it.Test.test_wrong",
                "skipped 1: no corpus",
                "2 passed, 2 failed, 1 skipped",
            ],
            self.tally(MIXED_SUITE),
        )

    def test_a_suite_that_cannot_be_imported_is_a_failure(self):
        self.assertEqual(
            "0 passed, 1 failed, 0 skipped",
            self.tally("import no_such_module")[-1],
        )
