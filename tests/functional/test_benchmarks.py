"""The benchmarks that need no lab still run, and check their answers."""

import subprocess
import sys

import testtools

from tests.support import paths, services

# In a process of its own, as under tools/test bench.
SCRIPT = """
from benchmarks import {name}
for row in {name}.run({sizes}):
    print(row)
"""


class SmokeTest(testtools.TestCase):
    def report(self, name, sizes):
        # Skips the test if there are no servers.
        self.useFixture(services.MariaDB())
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT.format(name=name, sizes=sizes)],
            cwd=paths.ROOT,
            capture_output=True,
            text=True,
        )
        self.assertEqual(0, done.returncode, done.stderr)
        return done.stdout

    def test_plan(self):
        report = self.report("plan", "hosts=200, servers=10, rounds=2")
        self.assertEqual(2, report.count("an echo RPC"))

    def test_notifications(self):
        report = self.report("notifications", "hosts=20, stories=2, rounds=2")
        self.assertIn("apply 708 notifications to 20 hosts", report)

    def test_scaling(self):
        report = self.report("scaling", "hosts=700, servers=10, rounds=1")
        self.assertIn("plan 10 servers on 7,000 hosts", report)
        self.assertIn("plan 100 servers on 700 hosts", report)

    def test_hard_search(self):
        sizes = "hosts=200, servers=10, rounds=1, seconds=1"
        self.assertIn("2 hard searches", self.report("hard_search", sizes))

    def test_update(self):
        report = self.report("update", "hosts=700, servers=10, rounds=1")
        self.assertEqual(2, report.count("replacement of 100 servers"))

    def test_filtering(self):
        report = self.report("filtering", "hosts=200, candidates=50, rounds=2")
        self.assertEqual(2, report.count("filter 50 of 200 hosts"))

    def test_drain(self):
        report = self.report("drain", "rounds=1")
        self.assertIn("drain a rack of 20 hosts", report)

    def test_soak(self):
        report = self.report("soak", "minutes=0.05, hosts=20")
        self.assertEqual(2, report.count("in the last fifth"))
