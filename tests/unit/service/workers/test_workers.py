"""Hard searches run in other processes, and hold up nothing else."""

import os
import pathlib
import signal
import subprocess
import sys
import time
from concurrent import futures

import fixtures
import testtools

from bayplan.messaging import transports
from bayplan.planner.budget import Budget, OutOfTime
from bayplan.service.workers.pool import CutShort, Workers
from tests.support import paths, processes, puzzle
from tests.unit.service import story
from tests.unit.service.story import ALPHA, eventually, manifest
from tests.unit.service.workers import searches

ENGINE = """
import pathlib, sys, time
from bayplan.planner.budget import Budget
from bayplan.service.workers.pool import Workers
from tests.unit.service.workers import searches
budget = Budget(600, time.monotonic)
Workers(1, 1).run(searches.until_removed, pathlib.Path(sys.argv[1]), budget)
"""


class WorkersTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger())
        folder = self.useFixture(fixtures.TempDir()).path
        self.host_filter = pathlib.Path(folder, "gate")
        self.threads = self.enterContext(futures.ThreadPoolExecutor())

    def start(self, size=1, most_callers=8, grace=600, lead=600):
        self.workers = Workers(size, most_callers, grace, lead)
        self.addCleanup(self.workers.close)

    def search(self, search, problem=None, seconds=600, project="alpha"):
        budget = Budget(seconds, time.monotonic)
        return self.workers.run(search, problem, budget, project)

    def pid(self):
        return self.search(searches.whereabouts)[1]

    def occupy(self):
        call = self.threads.submit(
            self.search, searches.until_removed, self.host_filter
        )
        eventually(self.host_filter.exists)
        return call

    def test_a_search_runs_elsewhere_at_a_lower_priority(self):
        self.start(size=2)
        self.assertEqual([], processes.workers_of(os.getpid()))
        large = bytes(10**7)
        problem, pid, nice, left = self.search(searches.whereabouts, large)
        self.assertTrue(problem == large)
        self.assertEqual(min(os.nice(0) + 10, 19), nice)
        self.assertTrue(0 < left < 600)
        self.assertEqual(pid, self.pid())
        self.assertEqual([pid], processes.workers_of(os.getpid()))

    def test_a_worker_that_keeps_the_time_limit_is_kept(self):
        self.start()
        pid = self.pid()
        self.assertRaises(OutOfTime, self.search, searches.endless, None, 0.1)
        self.assertEqual(pid, self.pid())

    def test_an_overdue_worker_is_replaced(self):
        self.start(grace=0.1)
        pid = self.pid()
        self.assertRaises(
            OutOfTime, self.search, searches.until_removed, self.host_filter, 1
        )
        self.assertNotEqual(pid, self.pid())
        self.assertFalse(processes.is_running(pid))

    def test_a_worker_that_crashes_is_replaced(self):
        self.start()
        pid = self.pid()
        cut = self.assertRaises(CutShort, self.search, searches.crash)
        self.assertEqual("search-failed", cut.undecided.code)
        self.assertIn("exit status -9", self.log.output)
        self.assertNotEqual(pid, self.pid())

    def test_the_death_of_an_idle_worker_costs_no_search(self):
        self.start()
        os.kill(pid := self.pid(), signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        self.assertNotEqual(pid, self.pid())

    def test_a_fault_in_a_search_is_not_taken_for_lack_of_time(self):
        self.start()
        error = self.assertRaises(RuntimeError, self.search, searches.mistake)
        self.assertIn("KeyError: 'no such domain'", str(error))

    def test_waiting_for_a_worker_counts_against_the_time_limit(self):
        self.start()
        first = self.occupy()
        cut = self.assertRaises(
            CutShort, self.search, searches.crash, None, 0.1
        )
        self.assertEqual("busy", cut.undecided.code)
        pid = int(self.host_filter.read_text())
        self.host_filter.unlink()
        first.result()
        self.assertEqual(pid, self.pid())

    def test_a_search_that_has_had_its_share_gives_its_worker_up(self):
        self.start(lead=0.1)
        first = self.occupy()

        pid = self.search(searches.whereabouts, project="beta")[1]

        self.assertEqual("busy", first.exception().undecided.code)
        self.assertEqual([pid], processes.workers_of(os.getpid()))

    def test_only_so_many_callers_wait(self):
        self.start(most_callers=1)
        first = self.occupy()
        cut = self.assertRaises(CutShort, self.pid)
        self.assertEqual("busy", cut.undecided.code)
        self.host_filter.unlink()
        first.result()
        self.assertTrue(processes.is_running(self.pid()))

    def test_closing_ends_the_searches_under_way(self):
        self.start()
        first = self.occupy()
        self.workers.close()
        self.assertRaises(OutOfTime, first.result)
        self.assertEqual([], processes.workers_of(os.getpid()))

    def test_a_busy_worker_dies_with_an_engine_that_is_killed(self):
        argv = [sys.executable, "-c", ENGINE, self.host_filter]
        with subprocess.Popen(argv, cwd=paths.ROOT) as engine:
            try:
                eventually(self.host_filter.exists)
            finally:
                engine.kill()
        pid = int(self.host_filter.read_text())
        eventually(lambda: not processes.is_running(pid))


class HardRequestTest(story.EngineTest):
    def test_easy_requests_are_answered_while_hard_ones_wait(self):
        cloud = story.cloud_doc()
        hard = puzzle.add_to(cloud)
        threads = self.enterContext(futures.ThreadPoolExecutor())
        self.patch(transports, "rpc_threads", lambda conf: 2)
        self.start(cloud)
        self.addCleanup(self.engine.workers.close)
        first = threads.submit(self.client.plan, ALPHA, hard, time_limit=120)
        (worker,) = eventually(lambda: processes.workers_of(os.getpid()))

        second = self.client.plan(ALPHA, hard, time_limit=120)
        self.assertEqual("busy", second["undecided"]["code"])
        easy = self.client.plan(ALPHA, manifest())
        self.assertEqual("planned", easy["outcome"])
        self.assertFalse(first.done())

        os.kill(worker, signal.SIGKILL)
        self.assertEqual("search-failed", first.result()["undecided"]["code"])
        third = self.client.plan(ALPHA, hard, time_limit=0.5)
        self.assertEqual("time-limit", third["undecided"]["code"])
