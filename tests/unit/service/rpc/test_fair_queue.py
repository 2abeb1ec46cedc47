"""How threads and search workers are shared out, on a clock that is moved."""

import queue
import threading
from concurrent import futures

import fixtures
import testtools

from bayplan.model.move_request import NO_PROJECT
from bayplan.service.rpc.fair_queue import Bounds, FairQueue, Full, QueuedCall
from bayplan.service.workers import fair_share
from tests.unit.service.story import eventually

BOUNDS = Bounds(2, waiting=3, size=100, all_waiting=5, all_size=150, seconds=9)


class LaneTest(testtools.TestCase):
    def start(self, threads):
        self.now, self.refused = 0, {}
        self.begun, self.host_filter = (
            queue.SimpleQueue(),
            threading.Semaphore(0),
        )
        self.queue = FairQueue("test", threads, lambda: self.now)
        self.addCleanup(self.queue.close)
        self.addCleanup(self.host_filter.release, 100)

    def add(self, names, size=0, bounds=BOUNDS):
        """A name's first letter is its party."""
        for name in names.split():
            job = QueuedCall(
                lambda n=name: (self.begun.put(n), self.host_filter.acquire()),
                lambda full, n=name: self.refused.update({n: full}),
                size,
            )
            self.queue.add(name[0], job, bounds)

    def next(self):
        return self.begun.get(timeout=60)

    def test_parties_take_turns_however_much_one_has_queued(self):
        self.start(threads=1)
        self.add("a1 a2 a3 a4 b1 b2")

        self.host_filter.release(6)

        order = " ".join(self.next() for _ in range(6))
        self.assertEqual("a1 a2 b1 a3 b2 a4", order)

    def test_a_party_leaves_threads_and_places_to_the_others(self):
        self.start(threads=3)
        self.add("a1 a2 a3 a4 a5 a6 b1")

        self.assertEqual({"a1", "a2", "b1"}, {self.next() for _ in range(3)})
        self.assertEqual({"a6": Full.PROJECT}, self.refused)

    def test_a_party_that_overflows_is_slowed_until_it_stops(self):
        self.start(threads=9)
        self.add("a1 a2 a3 a4 a5 a6", bounds=BOUNDS._replace(penalty=1))
        self.host_filter.release(2)
        eventually(lambda: not self.queue._running)
        waiting = [len(self.queue)]

        for self.now in 0, 0.5, 1:
            self.queue.sweep()
            waiting.append(len(self.queue))

        self.assertEqual([3, 2, 2, 1], waiting)

    def test_all_parties_together_are_bounded(self):
        self.start(threads=1)
        self.add("a b c d e f g")

        self.assertEqual(
            ({"g": Full.QUEUE}, 5), (self.refused, len(self.queue))
        )

    def test_so_is_the_memory_that_they_take(self):
        self.start(threads=1)
        self.add("a1 a2 a3 b1 c1", size=60)

        self.assertEqual({"a3": Full.PROJECT, "c1": Full.QUEUE}, self.refused)

    def test_a_job_waits_only_so_long_and_then_never_runs(self):
        self.start(threads=1)
        self.add("a1 a2")
        self.now = 5
        self.add("a3")
        self.now = 10

        self.queue.sweep()
        self.host_filter.release(2)
        self.queue.close()

        self.assertEqual({"a2": Full.OVERDUE}, self.refused)
        self.assertEqual(["a1", "a3"], [self.next(), self.next()])

    def test_a_job_that_fails_costs_no_thread(self):
        log = self.useFixture(fixtures.FakeLogger())
        self.start(threads=1)
        self.queue.add("a", QueuedCall(lambda: 1 / 0, print), BOUNDS)
        self.add("a2")

        self.assertEqual("a2", self.next())
        self.assertIn("ZeroDivisionError", log.output)


class TurnsTest(testtools.TestCase):
    def start(self, size):
        self.patch(fair_share, "_CHECK_INTERVAL", 0.005)
        self.now = 0
        self.turns = fair_share.FairShare(size, 5, lambda: self.now)
        self.threads = self.enterContext(futures.ThreadPoolExecutor(4))
        self.addCleanup(setattr, self, "now", 10**6)

    def take(self, project):
        """Return a turn, if there is one without waiting."""
        return self.turns.take(project, self.now)

    def wait(self, project, seconds=1000):
        before = len(self.turns._waiting)
        turn = self.threads.submit(
            self.turns.take, project, self.now + seconds
        )
        eventually(lambda: len(self.turns._waiting) > before)
        return turn

    def test_no_project_has_every_worker(self):
        self.start(size=3)

        taken = [bool(self.take(project)) for project in "aaabc"]

        self.assertEqual([True, True, False, True, False], taken)

    def test_the_project_that_has_had_least_goes_first(self):
        self.start(size=1)
        first = self.take("a")
        self.now = 3
        again, other = self.wait("a"), self.wait("b")

        self.turns.give_back(first)

        self.assertEqual("b", other.result(60).project)
        self.assertFalse(again.done())

    def test_a_long_search_gives_way_once_it_is_far_ahead(self):
        self.start(size=1)
        long, stopped = self.take("a"), threading.Event()
        long.stop = stopped.set
        other = self.wait("b")
        self.assertFalse(long.cut)

        self.now = 6

        self.assertTrue(stopped.wait(60))
        self.turns.give_back(long)
        self.assertFalse(other.result(60).cut)

    def test_but_not_to_its_own_project_nor_if_it_is_an_operators(self):
        for running, waiting in ("a", "a"), (NO_PROJECT, "b"):
            self.start(size=1)
            long = self.take(running)
            self.now = 100
            other = self.wait(waiting, seconds=1)

            self.now = 101

            self.assertEqual((None, False), (other.result(60), long.cut))

    def test_what_was_used_long_ago_is_forgiven(self):
        self.start(size=1)
        old = self.take("a")
        self.now = 100
        self.turns.give_back(old)
        self.now = 1000
        lately = self.take("b")
        self.now = 1001
        recent, forgiven = self.wait("b"), self.wait("a")

        self.turns.give_back(lately)

        self.assertEqual("a", forgiven.result(60).project)
        self.assertFalse(recent.done())
