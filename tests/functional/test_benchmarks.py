"""The benchmarks that need no lab still run, and check their answers."""

import importlib

import fixtures
import testtools

from benchmarks import rig


class SmokeTest(testtools.TestCase):
    def report(self, name, forked=True, **sizes):
        self.useFixture(fixtures.FakeLogger())
        self.patch(rig.Engine, "forked", forked)
        benchmark = importlib.import_module(f"benchmarks.{name}")
        return "\n".join(map(str, benchmark.run(**sizes)))

    def test_plan(self):
        report = self.report(
            "plan", forked=False, hosts=200, servers=10, rounds=2
        )
        self.assertEqual(2, report.count("an echo RPC"))

    def test_http(self):
        report = self.report("http", hosts=200, sizes=[10], rounds=4)
        self.assertIn("plan 10 servers on 200 hosts over HTTP", report)

    def test_notifications(self):
        report = self.report("notifications", hosts=20, stories=2, rounds=2)
        self.assertIn("apply 708 notifications to 20 hosts", report)

    def test_scaling(self):
        report = self.report("scaling", hosts=700, servers=10, rounds=1)
        self.assertIn("plan 10 servers on 7,000 hosts", report)
        self.assertIn("plan 100 servers on 700 hosts", report)

    def test_hard_search(self):
        report = self.report(
            "hard_search", hosts=200, servers=10, rounds=1, seconds=1
        )
        self.assertIn("2 hard searches", report)

    def test_update(self):
        report = self.report("update", hosts=700, servers=10, rounds=1)
        self.assertEqual(2, report.count("replacement of 100 servers"))

    def test_reshaping(self):
        report = self.report("reshaping", hosts=200, servers=20, rounds=1)
        self.assertEqual(3, report.count("200 servers on 2,000 hosts"))

    def test_crowded(self):
        report = self.report("crowded", hosts=100, cases=[(0.9, 1)], seeds=1)
        self.assertIn("in no more moves: met", report)

    def test_hardware(self):
        report = self.report("hardware", hosts=200, servers=10, rounds=1)
        self.assertIn("plan 10 pinned servers with GPUs on 200", report)

    def test_filtering(self):
        report = self.report("filtering", hosts=200, candidates=50, rounds=2)
        self.assertEqual(2, report.count("filter 50 of 200 hosts"))

    def test_drain(self):
        report = self.report("drain", rounds=1)
        self.assertIn("drain a rack of 20 hosts", report)

    def test_maintenance(self):
        drawn_from = [(4, 8192), (8, 32768), (32, 65536)]
        report = self.report(
            "maintenance",
            hosts=20,
            seeds=[1],
            sizes=(10, 20),
            drawn_from=drawn_from,
        )
        self.assertEqual(3, report.count("lightest first"))

    def test_consolidation(self):
        report = self.report(
            "consolidation",
            fills=[0.5],
            seeds=[1],
            hosts=10,
            cp_sat_seconds=1,
            with_watcher=False,
            drawn_from=[(4, 8192), (8, 32768), (32, 65536)],
        )
        self.assertRegex(report, r"Bayplan +[1-9] hosts.* 0 groups broken")

    def test_soak(self):
        report = self.report("soak", minutes=0.05, hosts=20)
        self.assertEqual(2, report.count("in the last fifth"))
