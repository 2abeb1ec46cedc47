"""How much of the cloud one project may hold, and for how long."""

from bayplan.model.errors import Conflict, TooLarge
from bayplan.service.planning import project_limits
from tests.unit.service import story
from tests.unit.service.deployments import test_applying
from tests.unit.service.heat import test_stacks
from tests.unit.service.heat.test_stacks import scaling, template
from tests.unit.service.story import ADMIN, ALPHA, BETA, eventually, manifest

HOUR = 3600


class Holding:
    """The cloud has room for eight servers."""

    def setUp(self):
        super().setUp()
        # The tests run the periodic check themselves.
        self.patch(project_limits, "INTERVAL", HOUR)

    def limit(self, **limits):
        for name, value in limits.items():
            self.embedded.conf.set_override(name, value, "limits")

    def refused(self, kind, doc, **arguments):
        before = self.history()
        error = self.assertRaises(kind, self.reserve, doc, ALPHA, **arguments)
        self.assertEqual(before, self.history())
        return str(error)

    def pass_hours(self, hours, until=lambda: False):
        for _ in range(hours * 12):
            if until():
                return
            self.wait(HOUR / 12)
            self.engine.reconciler.settle()
            self.engine.project_limits.check()


class ReservingTest(Holding, test_stacks.StackCase):
    def test_a_project_has_only_so_many_holds(self):
        self.start(limits={"project_holds": 2})
        first = self.reserve(manifest("a"), ALPHA)
        self.reserve(manifest("b"), ALPHA)

        self.assertIn("has 2 holds", self.refused(Conflict, manifest("c")))
        self.assertRaises(Conflict, self.begin, template(a=scaling(1)))
        self.assertTrue(self.reserve(manifest("c"), BETA)["hold"])

        self.client.release(ALPHA, first["hold"]["id"], key="end")
        self.assertTrue(self.reserve(manifest("c"), ALPHA)["hold"])
        self.assertTrue(self.reserve(manifest("d"), ADMIN)["hold"])

    def test_calls_that_race_cannot_pass_the_limit_together(self):
        self.start(limits={"project_holds": 2})

        def reserve(number):
            try:
                return bool(self.reserve(manifest(f"d{number}"), ALPHA))
            except Conflict:
                return False

        self.assertEqual(2, sum(story.at_once(6, reserve)))

    def test_a_project_holds_only_its_share_but_of_a_small_cloud(self):
        self.start(limits={"project_slots": 2})

        self.assertIn("50%", self.refused(TooLarge, manifest(count=5)))
        self.assertRaises(TooLarge, self.begin, template(a=scaling(5)))
        self.reserve(manifest("a", 3), ALPHA)
        self.assertIn("other holds", self.refused(Conflict, manifest(count=2)))

        self.limit(project_slots=5)
        self.assertTrue(self.reserve(manifest(count=2), ALPHA)["hold"])

    def test_what_heat_insists_on_is_recorded_all_the_same(self):
        self.start(limits={"project_slots": 0})

        plan = self.begin(template(a=scaling(5)), insist=True)

        self.assertEqual(5, len(self.hold(plan)["slots"]))

    def test_hosts_that_a_hold_keeps_to_itself_count_in_full(self):
        self.start(limits={"project_slots": 0, "project_share": 0.4})

        self.refused(TooLarge, manifest(rule="exclusive", level="rack"))
        self.assertTrue(
            self.reserve(manifest(rule="exclusive"), ALPHA)["hold"]
        )

    def test_to_reserve_again_and_again_works_only_for_a_modest_share(self):
        self.start()
        for _ in range(11):
            for context, count in (ALPHA, 6), (BETA, 2):
                self.reserve(manifest(count=count), context, ttl=HOUR)
            self.pass_hours(1)

        self.assertTrue(self.reserve(manifest(count=2), BETA)["hold"])
        self.assertIn("too much room", self.refused(Conflict, manifest()))

        self.pass_hours(1)
        self.assertTrue(self.reserve(manifest(), ALPHA)["hold"])

    def test_a_project_has_only_so_many_waiting(self):
        self.start(limits={"project_waiting": 1})
        self.reserve(manifest("all", 8), BETA)
        for count in 1, 2:
            self.reserve(manifest("a", count), ALPHA, wait_for_room=60)

        told = self.refused(Conflict, manifest("b"), wait_for_room=60)

        self.assertIn("1 requests waiting", told)

    def test_waiting_is_no_way_past_the_limits(self):
        self.start(limits={"project_slots": 0})
        full = self.reserve(manifest("all", 8), ADMIN, project="beta")
        waits = self.reserve(manifest(count=5), ALPHA, wait_for_room=600)

        self.client.release(ADMIN, full["hold"]["id"], key="end")

        def failure():
            self.wait(1)
            return self.client.get_run(ALPHA, waits["id"])["failure"]

        self.assertIn("no more than 50%", eventually(failure)["message"])


class ApplyingTest(Holding, test_applying.ApplyingCase):
    def pause(self):
        """Leave a plan paused, with most of its servers still to build."""
        self.start_acting()
        doc = manifest(image="bad")
        web = {"count": 6, "image": "one", "depends_on": ["db"]}
        doc["groups"]["web"] = doc["groups"]["db"] | web
        self.paused = self.client.apply(
            ALPHA, doc, key="k", on_failure="pause"
        )
        self.assertEqual("paused", self.ended(self.paused)["status"])

    def status(self):
        self.engine.project_limits.check()
        run = self.client.get_run(ALPHA, self.paused["id"])
        return " ".join([run["status"], *run["remaining"]])

    def test_a_paused_plan_keeps_its_room_only_so_long(self):
        self.pause()
        self.wait(7 * 24 * HOUR)
        self.assertEqual("paused", self.status())
        self.assertIsNone(self.reserve(manifest(count=7), BETA)["hold"])

        self.wait(1)

        self.assertRegex(self.status(), "^cancelled .* paused for too long")
        self.assertTrue(self.reserve(manifest(count=7), BETA)["hold"])

    def test_and_less_long_if_that_is_much_of_the_cloud(self):
        self.pause()
        self.pass_hours(6)
        self.assertEqual("paused", self.status())

        self.pass_hours(9)

        self.assertRegex(self.status(), "^cancelled .* too much room")

    def test_a_plan_that_runs_for_ever_is_no_way_to_keep_room(self):
        self.start_acting()
        doc = manifest(image="one", update={"drain_timeout": 24 * HOUR})
        self.ended(self.client.apply(ALPHA, doc, key="first"))
        doc["groups"]["web"] = {"flavor": "large", "image": "one", "count": 6}
        doc["groups"]["web"]["depends_on"] = ["db"]
        slow = self.client.apply(ALPHA, doc, key="slow", restart=["db"])
        eventually(lambda: "step.drain" in self.history())

        def cancelled():
            run = self.engine.region.run(slow["id"])
            return run.stopping or run.ended

        # No longer: the project's average falls once the room is free.
        self.pass_hours(11, until=cancelled)

        self.assertEqual("cancelled", self.ended(slow)["status"])
        self.assertRaises(Conflict, self.client.apply, ALPHA, doc, key="again")
        gone = {"version": 1, "name": "shop", "state": "absent"}
        self.assertTrue(self.client.apply(ALPHA, gone, key="gone")["run"])

    def test_a_project_has_only_so_many_deployments(self):
        self.start_acting()
        self.limit(project_deployments=1)
        self.ended(self.apply())

        self.assertIn("1 deployments", self.refused(Conflict, manifest("b")))
        self.assertRaises(Conflict, self.apply, "new", name="b")
        self.ended(self.apply("more", count=3))
        gone = {"version": 1, "name": "shop", "state": "absent"}
        self.ended(self.client.apply(ALPHA, gone, key="gone"))

        self.assertTrue(self.apply("new", name="b")["run"])
