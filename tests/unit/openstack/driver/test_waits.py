"""Stories of steps that Nova keeps waiting, and of how each one ends."""

import json

import fixtures

from bayplan.formats import run as run_format
from bayplan.formats.text import runs
from bayplan.model.errors import Unavailable
from bayplan.model.moves import DEFAULT_MOVE_OPTIONS
from tests.support.slow_nova import GIB, SlowNova
from tests.unit import builders as b
from tests.unit.executor.rig import LIMITS, Crash
from tests.unit.service.maintenance.story import DayTwoCase
from tests.unit.service.maintenance.test_moves import unmanaged
from tests.unit.service.runs.test_runs import ABSENT, app

MIGRATION = "os-migrateLive"
# In simulated seconds: what a user would call "at once".
SOON = 20


class SlowCase(DayTwoCase):
    def setUp(self):
        super().setUp()
        self.useFixture(
            fixtures.MonkeyPatch("tests.unit.executor.rig.FakeNova", SlowNova)
        )

    def script(self, *happenings):
        """Have things happen so many seconds from now, while steps wait."""
        self.began, todo = self.rig.time, list(happenings)

        def on_pause():
            while todo and self.seconds() >= todo[0][0]:
                todo.pop(0)[1]()

        self.rig.on_pause = on_pause

    def seconds(self):
        return (self.rig.time - self.began).total_seconds()

    def cancel(self):
        self.rig.run_actions.cancel(self.rig.keyed_call(), self.rig.id)

    def look(self):
        self.seen = self.rig.state.summary(self.rig.region.run(self.rig.id))

    def awaited(self):
        return [step["awaits"] for step in self.seen["waiting_steps"]]


class LiveMigrationTest(SlowCase):
    def setUp(self):
        super().setUp()
        self.start(servers=unmanaged("h1"))
        self.nova.stalled.add(MIGRATION)
        self.migration = self.nova.migration
        self.rig.begin_drain("h1")

    def copy(self):
        self.migration.copied += GIB // 10

    def test_one_that_progresses_is_followed_far_beyond_the_time_limit(self):
        copying = ((n * 500, self.copy) for n in range(1, 5))
        self.script(
            *copying, (2100, self.look), (2500, self.nova.stalled.clear)
        )

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual(0, self.migration.aborts)
        self.assertNotEqual("h1", self.machine("s0").host)
        self.assertRegex(self.awaited()[0], r"migration \([67]0% left to copy")

    def test_so_is_one_that_is_queued_even_by_the_next_engine(self):
        def crash():
            raise Crash

        self.migration.status = "queued"
        self.script(
            (100, crash), (1000, self.look), (2000, self.nova.stalled.clear)
        )

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual(["its live migration (queued)"], self.awaited())

    def test_one_that_stalls_is_aborted_and_seen_to_end(self):
        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertRegex(run["remaining"][0], "no progress for 600 s.*aborted")
        server = self.machine("s0")
        self.assertEqual(
            ("h1", None, 1), (server.host, server.task, self.migration.aborts)
        )

    def test_one_that_arrives_though_it_was_aborted_has_been_moved(self):
        self.migration.abortable = False
        self.script((LIMITS.step_timeout + 60, self.nova.stalled.clear))

        self.assert_ends("completed", self.rig.finish())

        self.assertEqual(1, self.migration.aborts)

    def test_one_that_ignores_the_abort_is_said_to_be_unfinished(self):
        self.migration.abortable = False

        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("it may yet arrive", run["remaining"][0])

    def test_a_cancel_aborts_it(self):
        self.script((60, self.cancel))

        run = self.rig.finish()

        self.assert_ends("cancelled", run)
        self.assertLess(self.seconds(), 60 + SOON)
        self.assertRegex(run["remaining"][0], "^s0: it was cancelled.*aborted")
        self.assertIsNone(self.machine("s0").task)

    def test_a_cancel_aborts_one_that_is_queued(self):
        self.migration.status = "queued"
        self.script((60, self.cancel))

        self.assert_ends("cancelled", self.rig.finish())

        self.assertEqual(1, self.migration.aborts)

    def test_but_not_on_ussuri_where_that_would_leave_it_migrating(self):
        self.nova.microversion = lambda: (2, 87)
        self.migration.status = "queued"
        self.script((60, self.cancel))

        run = self.rig.finish()

        self.assert_ends("cancelled", run)
        self.assertEqual(0, self.migration.aborts)
        self.assertIn("it may yet arrive", run["remaining"][0])

    def test_a_cancel_ends_the_run_even_if_it_is_too_late_to_abort(self):
        self.migration.status = "post-migrating"
        self.script((60, self.cancel))

        run = self.rig.finish()

        self.assert_ends("cancelled", run)
        self.assertLess(self.seconds(), 60 + SOON)
        self.assertIn("could not abort it", run["remaining"][0])

    def test_its_drained_host_dies(self):
        self.migration.abortable = False
        self.script((10, lambda: self.nova.set_service("h1", alive=False)))

        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("a host is down", run["remaining"][0])
        self.assertLess(self.seconds(), 120)


class StuckResizeTest(SlowCase):
    def setUp(self):
        super().setUp()
        self.start(app(1))
        self.server = self.machine("w-0")
        self.nova.stalled.add("resize")
        self.rig.begin(app(1, flavor="c3"))

    def kill_host(self, **how):
        return lambda: self.nova.set_service(self.server.host, **how)

    def test_its_host_dies_and_a_tenant_is_told_all_but_which(self):
        self.script((10, self.kill_host(alive=False)), (30, self.look))

        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertLess(self.seconds(), 120)
        self.assertEqual(f"Down: {self.server.host}", run["failure"]["detail"])
        self.assertIn("a host is down", run["not_undone"][0])
        self.assertIn("a host that is not answering", self.awaited()[0])
        for doc in (self.seen, run):
            shown = json.dumps(run_format.for_tenant(doc))
            self.assertNotIn(self.server.host, shown)
        self.assertEqual({}, self.rig.state.ledger.held)

    def test_a_host_that_is_soon_back_fails_nothing(self):
        self.script(
            (10, self.kill_host(alive=False)),
            (25, self.kill_host(alive=True)),
            (100, self.nova.stalled.clear),
        )

        self.assert_ends("completed", self.rig.finish())

    def test_nova_leaves_it_in_error_with_its_task_unfinished(self):
        self.script((10, lambda: setattr(self.server, "state", "error")))

        run = self.rig.finish()

        self.assert_ends("failed", run)
        self.assertLess(self.seconds(), 60)
        self.assertIn("an admin must reset", run["failure"]["message"])
        self.assert_ends("completed", self.rig.apply(ABSENT, force=True))

    def test_a_cancel_says_what_it_left_unfinished(self):
        self.script((30, self.look), (60, self.cancel))

        run = self.rig.finish()

        self.assert_ends("cancelled", run)
        self.assertLess(self.seconds(), 60 + SOON)
        self.assertIn(
            "for Nova to finish with it (resize_migrating)",
            " ".join(" ".join(runs.run(self.seen)).split()),
        )
        self.assertRegex(run["remaining"][0], "^resize app/w-0: it was cancel")
        self.assertEqual([], run["waiting_steps"])

    def test_what_nova_finishes_after_a_cancel_can_be_rolled_back(self):
        home = self.server.host
        self.script((60, self.cancel))
        self.rig.finish()
        self.nova.stalled.clear()

        run = self.rig.roll_back()

        self.assert_ends("rolled-back", run)
        self.assertEqual([], run["remaining"])
        self.assertEqual((home, "c2"), (self.server.host, self.server.flavor))

    def test_a_cancel_ends_a_rollback_that_is_stuck_too(self):
        when = LIMITS.step_timeout + 60
        self.script((when, self.look), (when, self.cancel))

        run = self.rig.finish()

        self.assertEqual("rolling-back", self.seen["status"])
        self.assert_ends("cancelled", run)
        self.assertLess(self.seconds(), when + SOON)
        self.assertIn("the resize was not undone", run["not_undone"][0])

    def test_a_forced_removal_does_not_wait_behind_it(self):
        stuck = self.rig.id

        def remove(**options):
            self.rig.begin(ABSENT, **options)
            self.look()
            self.rig.conductor.advance()

        self.script((30, remove), (60, lambda: remove(force=True)))

        self.assert_ends("completed", self.rig.finish())

        self.assertLess(self.seconds(), 60 + SOON)
        self.assertEqual(stuck, self.seen["queued_behind"])
        self.assertEqual("cancelled", self.rig.region.run(stuck).status)
        self.assertEqual({}, self.nova.machines)

    def test_a_cancel_does_not_wait_for_nova_to_answer(self):
        def silent(*call):
            raise Unavailable("cannot reach Nova")

        def lose_nova():
            self.nova.get = self.nova.server = self.nova.allocations = silent

        self.script((10, lose_nova), (30, self.look), (30, self.cancel))

        self.assertEqual("cancelled", self.rig.finish()["status"])

        self.assertLess(self.seconds(), 30 + SOON)
        self.assertEqual(["the cloud's APIs to answer"], self.awaited())


class OtherWaitsTest(SlowCase):
    def test_a_cancelled_build_leaves_no_server(self):
        rig = self.start()
        self.nova.stalled.add("spawning")
        rig.begin(app(1))
        self.script((60, self.cancel))

        self.assert_ends("cancelled", rig.finish())

        self.assertEqual({}, self.nova.machines)

    def test_a_forced_rollback_does_not_wait_for_a_build(self):
        rig = self.start()
        self.nova.stalled.add("spawning")
        rig.begin(app(1))
        forced = rig.request(app(1), force=True)

        def roll_back():
            rig.run_actions.rollback(rig.keyed_call(), rig.id, *forced[1:3])

        self.script((60, roll_back))

        self.assert_ends("rolled-back", rig.finish())

        self.assertLess(self.seconds(), 60 + SOON)

    def test_a_resize_is_not_reverted_to_a_host_that_is_down(self):
        rig = self.start(app(1))
        server = self.machine("w-0")
        home = server.host
        rig.begin(app(1, flavor="c3"))
        rig.finish(until=lambda: "resize w-0" in rig.done())
        self.nova.set_service(home, alive=False)

        run = rig.roll_back()

        self.assert_ends("failed", run)
        self.assertIn("cannot be reverted", run["not_undone"][0])
        self.assertEqual("resized", server.state)

    def test_a_cell_that_is_down_for_a_moment_is_waited_for(self):
        rig = self.start()
        rig.begin(app(1))
        self.nova.unreachable.add("w-0")
        self.script((20, self.look), (20, self.nova.unreachable.clear))

        self.assert_ends("completed", rig.finish())

        self.assertEqual(["its cell, which is down"], self.awaited())
        self.assertEqual(1, len(self.nova.machines))

    def test_one_that_stays_down_is_named_as_the_cause(self):
        rig = self.start(app(1))
        rig.begin(ABSENT)
        self.nova.unreachable.add("w-0")

        run = rig.finish()

        self.assert_ends("failed", run)
        self.assertIn("its cell is down", run["failure"]["message"])

    def test_a_drain_notice_says_for_how_long_it_is_awaited(self):
        rig = self.start(app(1))

        self.seen = rig.apply(
            app(1, update={"drain_timeout": 60}), restart={"w"}
        )

        self.assertEqual(
            ["its notice to be acknowledged, for up to 60 s"], self.awaited()
        )

    def test_only_a_second_cancel_leaves_a_group_shelved(self):
        members = {"project": "other", "members": ["s0", "s1"]}
        rig = self.start(
            servers=unmanaged("h1", "h1"),
            server_groups=[{"name": "pair", "policy": "affinity"} | members],
        )
        self.nova.stalled.add("unshelve")
        rig.begin_drain("h1", allow_downtime=True)
        self.script((30, self.cancel), (200, self.look), (200, self.cancel))

        run = rig.finish()

        self.assertEqual("running", self.seen["status"])
        self.assert_ends("cancelled", run)
        self.assertLess(self.seconds(), 200 + SOON)
        self.assertEqual(
            ["s0", "s1"], sorted(line[:2] for line in run["remaining"])
        )

    def test_a_tenant_learns_nothing_of_a_server_that_makes_room(self):
        rig = self.start(hosts=b.hosts(4, 4), servers=unmanaged("h1", "h2"))
        self.nova.stalled.add(MIGRATION)
        rig.begin(app(1, flavor="c4"), make_room=DEFAULT_MOVE_OPTIONS)
        self.script((30, self.look), (30, self.cancel))

        run = rig.finish()

        shown = json.dumps(list(map(run_format.for_tenant, [self.seen, run])))
        self.assertIn("its move to end", shown)
        self.assertNotRegex(shown, r"\b(s0|s1|h1|h2)\b|left to copy")
