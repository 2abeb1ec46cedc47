"""Snapshots, transactions, and the loop that plans and commits."""

import threading
import time
from concurrent import futures

import testtools

from bayplan.model.errors import Conflict, Unavailable
from bayplan.planner.budget import Budget
from bayplan.service.state import region
from bayplan.service.state.region import Outdated
from tests.support import lock_guard
from tests.unit.executor.rig import Rig
from tests.unit.service import story

FINDING = ("host", ("h1",))


class RegionTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.rig = Rig(story.cloud_doc())
        self.region = self.rig.region

    def note(self, tx):
        tx.change.findings[FINDING] = {"since": 1}

    def test_a_snapshot_stays_as_it_was_after_later_commits(self):
        before = self.region.snapshot()
        with self.region.transaction() as tx:
            self.note(tx)
        self.assertEqual({}, dict(before.found("host")))
        self.assertIn(("h1",), self.region.snapshot().found("host"))

    def test_a_transaction_that_raises_commits_nothing(self):
        before = self.region.snapshot()
        with (
            testtools.ExpectedException(ValueError),
            self.region.transaction() as tx,
        ):
            self.note(tx)
            raise ValueError
        self.assertIs(before, self.region.snapshot())
        self.rig.restart()
        self.assertEqual({}, dict(self.rig.state.found("host")))

    def test_a_reader_does_not_wait_for_a_writer(self):
        seen = []
        reader = threading.Thread(
            target=lambda: seen.append(self.region.snapshot())
        )
        with self.region.transaction() as tx:
            self.note(tx)
            reader.start()
            reader.join(60)
            self.assertEqual([tx.state], seen)

    def test_a_reader_does_not_wait_to_learn_that_it_is_deposed(self):
        with (
            futures.ThreadPoolExecutor(1) as pool,
            self.region.transaction(),
        ):
            self.region.store.deposed.set()
            reading = pool.submit(self.region.snapshot)
            self.assertRaises(Unavailable, reading.result, 10)

    def test_a_plan_that_is_outdated_is_made_again_from_the_last(self):
        def commit(tx, plan):
            if plan < 3:
                raise Outdated
            return plan

        self.assertEqual(
            3, self.region.plan_and_commit(lambda n: (n or 0) + 1, commit)
        )

    def test_a_plan_that_never_holds_ends_as_a_conflict(self):
        def commit(tx, plan):
            self.note(tx)
            raise Outdated

        self.assertRaises(
            Conflict, self.region.plan_and_commit, lambda _: 1, commit
        )
        self.assertEqual({}, dict(self.rig.state.found("host")))

    def test_an_urgent_call_does_not_wait_for_a_plan_with_priority(self):
        self.patch(region, "_PRIORITY_WAIT", 600)
        done = []
        urgent = threading.Thread(
            target=self.region.plan_and_commit,
            args=(lambda _: 1, lambda tx, plan: done.append(plan), True),
        )

        def plan(before):
            if before == region._RACES_BEFORE_PRIORITY:
                urgent.start()
                urgent.join(60)
                self.assertEqual([1], done)
            return (before or 0) + 1

        def commit(tx, plan):
            if not done:
                raise Outdated

        self.region.plan_and_commit(plan, commit)

    def test_every_engine_test_fails_on_slow_work_under_the_lock(self):
        self.addCleanup(lock_guard.offences.clear)
        for work in (
            lambda: Budget(1, time.monotonic),
            lambda: self.rig.store.plan("p1"),
            self.rig.nova.servers,
        ):
            with self.region.transaction():
                self.assertRaises(lock_guard.UnderTheLock, work)
            work()
